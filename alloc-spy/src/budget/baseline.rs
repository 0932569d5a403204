//! Compares a report with a baseline file that is checked in beside the test.

use std::io::ErrorKind;
use std::panic::Location;
use std::path::{Path, PathBuf};

use stackspy_report::delivery;
use stackspy_report::model::Build;
use stackspy_report::settings::startup::environment;
use stackspy_report::text::escape;

use super::failure::{self, Bound, Excess};
use super::record::Record;
use crate::AllocReport;

/// The compiler gives source paths from the workspace's root, and tests run in their package.
fn folder_of(source: &Path) -> PathBuf {
    let here = std::env::current_dir().unwrap_or_default();
    let found = here.ancestors().map(|folder| folder.join(source)).find(|path| path.is_file());
    found.unwrap_or_else(|| source.to_owned()).with_file_name("baselines")
}

pub(super) fn check(
    name: &str,
    tolerance_percent: f64,
    report: &AllocReport,
    caller: &Location,
) -> Result<(), String> {
    let is_plain = |c: char| c.is_alphanumeric() || matches!(c, '-' | '_' | '.' | ' ');
    if name.is_empty() || !name.chars().all(is_plain) {
        return Err(format!(
            "the baseline name {name:?} must be letters, digits, spaces and - _ ."
        ));
    }
    if !(0.0..f64::INFINITY).contains(&tolerance_percent) {
        return Err(format!("the tolerance must be 0 or more, not {tolerance_percent}"));
    }
    let file = format!("{name}.{}.toml", Build::CURRENT.name());
    let path = folder_of(Path::new(caller.file())).join(file);
    let shown = escape(&path.to_string_lossy());
    if environment().update {
        Record::of(report).write(&path).map_err(|error| error.to_string())?;
        delivery::warn(format_args!("wrote {shown}"));
        return Ok(());
    }
    let baseline = Record::read(&path).map_err(|error| match error.kind() {
        ErrorKind::NotFound => format!(
            "there is no baseline {shown}\nTo make it, run the test with STACKSPY_UPDATE=1 and commit the file."
        ),
        _ => format!("{error}\nMend the file, or run the test with STACKSPY_UPDATE=1 to rewrite it."),
    })?;
    let excess = |(bound, total): (Bound, u64)| {
        let allowance = (total as f64 * tolerance_percent / 100.0) as u64;
        Excess::of(bound, total.saturating_add(allowance), report)
    };
    let totals = [(Bound::MaxAllocations, baseline.allocations), (Bound::MaxBytes, baseline.bytes)];
    let broken: Vec<Excess> = totals.into_iter().filter_map(excess).collect();
    if broken.is_empty() {
        return Ok(());
    }
    let title = format!("allocation baseline \"{name}\" exceeded (tolerance {tolerance_percent}%)");
    Err(failure::over_baseline(&title, &broken, report, &baseline))
}
