//! The TOML file of a baseline.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use serde::Deserialize;
use stackspy_report::internals::FileErrorInternals;
use stackspy_report::{FileError, SiteCounts, SiteKey, Tally, write_whole};

use super::record::Record;

const VERSION: u32 = 1;
const LARGEST_FILE: u64 = 64 << 20;

#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

#[derive(Deserialize)]
struct Counts {
    allocations: u64,
    bytes: u64,
}

#[derive(Deserialize)]
struct Version1 {
    allocations: u64,
    bytes: u64,
    /// By function, then by call.
    #[serde(default)]
    sites: BTreeMap<String, BTreeMap<String, Counts>>,
}

impl Record {
    pub(super) fn read(path: &Path) -> Result<Self, FileError> {
        let invalid = |cause: String| io::Error::new(io::ErrorKind::InvalidData, cause);
        let read = || {
            if path.metadata()?.len() > LARGEST_FILE {
                return Err(invalid("it is larger than 64 MiB".to_owned()));
            }
            Self::parse(&std::fs::read_to_string(path)?).map_err(invalid)
        };
        read().map_err(|cause| FileError::reading(path, cause))
    }

    fn parse(text: &str) -> Result<Self, String> {
        if let Some(at) = text.lines().position(|line| line.starts_with("<<<<<<<")) {
            return Err(format!("line {} starts an unresolved merge conflict", at + 1));
        }
        let explain = |error: toml::de::Error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            format!("line {}: {}", before.matches('\n').count() + 1, error.message())
        };
        let Versioned { version } = toml::from_str(text).map_err(explain)?;
        if version != VERSION {
            return Err(format!("it has version {version}, and this stackspy reads {VERSION}"));
        }
        let Version1 { allocations, bytes, sites } = toml::from_str(text).map_err(explain)?;
        let mut tally = Tally::default();
        for (function, calls) in sites {
            for (call, Counts { allocations, bytes }) in calls {
                let key = SiteKey { function: function.clone(), call };
                tally.0.insert(key, SiteCounts { allocations, bytes, contexts: Vec::new() });
            }
        }
        Ok(Self { allocations, bytes, tally })
    }

    /// One site to a line, in a fixed order, so that diffs and merges stay small.
    pub(super) fn write(&self, path: &Path) -> Result<(), FileError> {
        let folder = path.parent().unwrap_or(Path::new("."));
        std::fs::create_dir_all(folder).map_err(|cause| FileError::writing(path, cause))?;
        let quoted = |text: &str| toml::Value::from(stackspy_report::text::escape(text));
        write_whole(path, |out| {
            writeln!(
                out,
                "# Allocations as stackspy counted them. STACKSPY_UPDATE=1 rewrites a baseline."
            )?;
            writeln!(out, "version = {VERSION}")?;
            writeln!(out, "allocations = {}\nbytes = {}\n\n[sites]", self.allocations, self.bytes)?;
            self.tally.0.iter().try_for_each(|(key, SiteCounts { allocations, bytes, .. })| {
                let (function, call) = (quoted(&key.function), quoted(&key.call));
                writeln!(
                    out,
                    "{function}.{call} = {{ allocations = {allocations}, bytes = {bytes} }}"
                )
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As the first release wrote it. It must always load.
    const VERSION_1: &str = "version = 1\nallocations = 3\nbytes = 40\n\n[sites]\n\
        \"app::parse\".\"Vec::push\" = { allocations = 3, bytes = 40 }\n";

    #[test]
    fn line_ends_blank_lines_trailing_spaces_and_a_byte_order_mark_read_the_same() {
        let clean = Record::parse(VERSION_1).unwrap();
        assert_eq!((clean.allocations, clean.bytes, clean.tally.0.len()), (3, 40, 1));
        let saved = format!("\u{feff}{}", VERSION_1.replace('\n', " \t\r\n\r\n"));
        let saved = Record::parse(&saved).unwrap();
        assert_eq!((saved.allocations, saved.bytes, saved.tally), (3, 40, clean.tally));
    }

    #[test]
    fn a_conflict_a_typo_and_a_newer_version_are_explained() {
        let error = |from, to| Record::parse(&VERSION_1.replace(from, to)).err().unwrap();
        assert_eq!(
            error("\nbytes", "\n<<<<<<< HEAD\nbytes"),
            "line 3 starts an unresolved merge conflict"
        );
        assert!(error("allocations = 3\n", "allocations = \"x\"\n").starts_with("line 2: "));
        assert_eq!(
            error("version = 1", "version = 7"),
            "it has version 7, and this stackspy reads 1"
        );
    }
}
