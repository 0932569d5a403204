//! Remembers what each check allocated when it last passed, to explain its next failure.
//! Trouble with these files is ignored, since they never affect a verdict.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::path::PathBuf;

use stackspy_model::Metric;
use stackspy_process::ProcessLock;
use stackspy_report::text::escape;
use stackspy_report::{SiteCounts, SiteKey, Tally, write_whole};

use super::record::Record;
use crate::AllocReport;

/// A check in a loop gets a history for this many rounds.
const MOST_ROUNDS: u32 = 64;

/// How often each check has run in this process.
static ROUNDS: ProcessLock<BTreeMap<u64, u32>> = ProcessLock::new();

pub(super) struct CheckHistory(Option<PathBuf>);

impl CheckHistory {
    /// The next history of a check, known by the function around its closure, by its name and by
    /// the test that runs it.
    pub(super) fn of_check(closure: &str, name: &str) -> Self {
        let mut hasher = DefaultHasher::new();
        (closure, name, crate::hook::thread_name()).hash(&mut hasher);
        let check = hasher.finish();
        let round =
            *ROUNDS.lock().entry(check).and_modify(|n| *n = n.saturating_add(1)).or_default();
        let program = (round < MOST_ROUNDS).then(stackspy_process::program_path).flatten();
        Self(program.map(|program| {
            let file = format!("{}-{check:016x}-{round}.tsv", stackspy_process::program_name());
            program.with_file_name("stackspy-history").join(file)
        }))
    }

    pub(super) fn read(&self) -> Option<Record> {
        parse(&std::fs::read_to_string(self.0.as_ref()?).ok()?)
    }

    /// Names the sites and rewrites the file, but only if the totals have changed.
    pub(super) fn update(&self, report: &AllocReport) {
        let totals = [Metric::Allocations, Metric::Bytes].map(|metric| report.total(metric));
        if let Some(path) = &self.0
            && self.read().is_none_or(|old| [old.allocations, old.bytes] != totals)
        {
            let _ = path.parent().map(std::fs::create_dir_all);
            let _ = write_whole(path, |out| write(&Record::of(report), out));
        }
    }
}

/// Writes the totals, and then a line for each site. The format is not TOML, which would take seven
/// more crates.
fn write(record: &Record, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "{}\t{}", record.allocations, record.bytes)?;
    for (SiteKey { function, call }, SiteCounts { allocations, bytes, .. }) in &record.tally.0 {
        writeln!(out, "{allocations}\t{bytes}\t{}\t{}", escape(function), escape(call))?;
    }
    Ok(())
}

fn parse(text: &str) -> Option<Record> {
    let mut lines = text.lines();
    let (allocations, bytes) = lines.next()?.split_once('\t')?;
    let site = |line: &str| {
        let [allocations, bytes, function, call] = line.split('\t').collect::<Vec<_>>()[..] else {
            return None;
        };
        let (allocations, bytes) = (allocations.parse().ok()?, bytes.parse().ok()?);
        let key = SiteKey { function: function.to_owned(), call: call.to_owned() };
        Some((key, SiteCounts { allocations, bytes, contexts: Vec::new() }))
    };
    let tally = Tally(lines.map(site).collect::<Option<_>>()?);
    Some(Record { allocations: allocations.parse().ok()?, bytes: bytes.parse().ok()?, tally })
}
