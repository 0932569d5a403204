//! Writes coverage as an lcov tracefile.

use std::collections::BTreeMap;
use std::fmt::Write;

use crate::text::escape;
use crate::views::coverage::{Coverage, Covered, SourceCoverage};

impl Coverage {
    /// The tracefile that `genhtml` and coverage services read.
    pub fn to_lcov(&self) -> String {
        self.sources.with(|sources| sources.iter().map(record).collect())
    }
}

fn record(source: &SourceCoverage) -> String {
    let mut record = format!("TN:\nSF:{}\n", escape(source.source()));
    // lcov knows a function by its name alone, which ends at a comma.
    let name = |name: &str, line| format!("{}:{line}", escape(name).replace(',', "，"));
    // Writing to a `String` cannot fail.
    for (function, line, calls) in source.functions() {
        let _ = writeln!(record, "FN:{line},{0}\nFNDA:{calls},{0}", name(function, line));
    }
    let Covered { ran, all } = source.covered_functions();
    let _ = writeln!(record, "FNF:{all}\nFNH:{ran}");
    let mut lines: BTreeMap<u32, u64> = source.lines().collect();
    // genhtml 2 refuses a function whose first line has no count.
    for (_, line, calls) in source.functions() {
        lines.entry(line).or_insert(calls);
    }
    for (line, count) in &lines {
        let _ = writeln!(record, "DA:{line},{count}");
    }
    let Covered { ran, all } = Covered::of(lines.into_values());
    record + &format!("LF:{all}\nLH:{ran}\nend_of_record\n")
}
