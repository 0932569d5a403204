//! Notices two tests that use one baseline, which would each overwrite the other's.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use stackspy_process::ProcessLock;
use stackspy_report::model::path;
use stackspy_report::text::escape;

use super::Baseline;
use crate::AllocReport;
use crate::budget::Check;

/// The first check of each file in this process, in words, with its allocations and bytes.
static CLAIMS: ProcessLock<BTreeMap<PathBuf, (String, [u64; 2])>> = ProcessLock::new();

/// The test that a file belongs to.
#[derive(PartialEq)]
pub(super) struct User {
    /// The path of the function around the closure.
    pub(super) function: String,
    /// The name of its source file, which lies beside the baselines' folder.
    pub(super) file: String,
}

impl User {
    fn of(check: &Check) -> Self {
        let function = path::canonical(check.closure).trim_end_matches("::{{closure}}").to_owned();
        let file = check.caller.file().rsplit(['/', '\\']).next().unwrap_or_default();
        Self { function, file: file.to_owned() }
    }

    /// If not, it has been renamed or removed, and another may take its file over.
    fn still_exists(&self, baseline: &Path) -> bool {
        let source = baseline.parent().map(|folder| folder.with_file_name(&self.file));
        let text =
            source.and_then(|source| std::fs::read_to_string(source).ok()).unwrap_or_default();
        let name = path::last_segment(&self.function);
        text.contains(&format!("fn {name}(")) || text.contains(&format!("fn {name}<"))
    }
}

/// Fails if another test, in this process or in the file, has the baseline and allocates differently.
pub(super) fn claim(
    name: &str,
    path: &Path,
    saved: Option<&Baseline>,
    report: &AllocReport,
    check: &Check,
) -> Result<User, String> {
    let (user, totals) = (User::of(check), [report.allocations(), report.bytes()]);
    let mut this = format!("{} at {}", user.function, check.caller);
    if !check.name.is_empty() {
        this += &format!(" (budget {:?})", check.name);
    }
    // Under `cargo test`, that tells apart the tests that call one helper.
    let is_telling = |name: &Arc<str>| &**name != "main" && !user.function.ends_with(&**name);
    if let Some(thread) = crate::hook::thread_name().filter(is_telling) {
        this += &format!(" (in {thread})");
    }
    let in_file = saved.and_then(|saved| {
        let other = saved.user.as_ref().filter(|&other| *other != user)?;
        let differs = [saved.record.allocations, saved.record.bytes] != totals;
        (differs && other.still_exists(path))
            .then(|| format!("{} in {}", other.function, other.file))
    });
    let in_process = || {
        let mut claims = CLAIMS.lock();
        let (first, its_totals) = claims.entry(path.to_owned()).or_insert((this.clone(), totals));
        (*first != this && *its_totals != totals).then(|| first.clone())
    };
    match in_file.or_else(in_process) {
        None => Ok(user),
        Some(other) => Err(format!(
            "two checks that allocate differently use the baseline {name:?}:\n  {}\n  {}\n\
             Give each its own name. If the first no longer uses it, delete {}",
            escape(&other),
            escape(&this),
            escape(&path.to_string_lossy())
        )),
    }
}
