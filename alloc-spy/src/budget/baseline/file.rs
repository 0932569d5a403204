//! The TOML file of a baseline.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;

use serde::Deserialize;
use stackspy_model::path;
use stackspy_report::{FileError, FileErrorInternals, SiteCounts, SiteKey, Tally, write_whole};

use super::contents::{Alive, Baseline, BaselineUser};
use crate::budget::record::Record;

const VERSION: u32 = 2;
const LARGEST_FILE: u64 = 64 << 20;

#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

#[derive(Deserialize)]
struct Counts {
    #[serde(alias = "blocks")]
    allocations: u64,
    bytes: u64,
}

/// By function, then by call.
type Sites = BTreeMap<String, BTreeMap<String, Counts>>;

/// Version 1 has only `allocations`, `bytes` and `sites`.
#[derive(Deserialize)]
struct BaselineFile {
    test: Option<String>,
    source: Option<String>,
    compiler: Option<String>,
    target: Option<String>,
    allocations: u64,
    bytes: u64,
    peak_bytes: Option<u64>,
    live_bytes: Option<u64>,
    #[serde(default)]
    sites: Sites,
    #[serde(default)]
    peak: Sites,
    #[serde(default)]
    live: Sites,
}

fn tally(sites: Sites, version: u32) -> Tally {
    let mut tally = Tally::default();
    for (function, calls) in sites {
        // Version 1 spelt closures as its build did.
        let function = if version == 1 { path::canonical(&function) } else { function };
        for (call, counts) in calls {
            let sum = tally.0.entry(SiteKey { function: function.clone(), call }).or_default();
            sum.allocations = sum.allocations.saturating_add(counts.allocations);
            sum.bytes = sum.bytes.saturating_add(counts.bytes);
        }
    }
    tally
}

fn quoted(text: &str) -> toml::Value {
    stackspy_report::text::escape(text).into()
}

/// Writes one site to a line, in a fixed order, so that diffs and merges stay small.
fn write_sites(out: &mut dyn Write, table: &str, noun: &str, tally: &Tally) -> io::Result<()> {
    writeln!(out, "\n[{table}]")?;
    tally.0.iter().try_for_each(|(key, SiteCounts { allocations, bytes, .. })| {
        let (function, call) = (quoted(&key.function), quoted(&key.call));
        writeln!(out, "{function}.{call} = {{ {noun} = {allocations}, bytes = {bytes} }}")
    })
}

impl Baseline {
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
        if !(1..=VERSION).contains(&version) {
            return Err(format!(
                "it has version {version}, and this stackspy reads 1 to {VERSION}"
            ));
        }
        let file: BaselineFile = toml::from_str(text).map_err(explain)?;
        let alive =
            |bytes: Option<u64>, sites| Some(Alive { bytes: bytes?, tally: tally(sites, version) });
        Ok(Self {
            record: Record {
                allocations: file.allocations,
                bytes: file.bytes,
                tally: tally(file.sites, version),
            },
            peak: alive(file.peak_bytes, file.peak),
            left: alive(file.live_bytes, file.live),
            user: file
                .test
                .zip(file.source)
                .map(|(function, file)| BaselineUser { function, file }),
            toolchain: file.compiler.zip(file.target).map(<[String; 2]>::from),
        })
    }

    pub(super) fn write(&self, path: &Path) -> Result<(), FileError> {
        let folder = path.parent().unwrap_or(Path::new("."));
        std::fs::create_dir_all(folder).map_err(|cause| FileError::writing(path, cause))?;
        write_whole(path, |out| self.write_to(out))
    }

    fn write_to(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(
            out,
            "# Allocations as stackspy counted them. STACKSPY_UPDATE=1 rewrites a baseline."
        )?;
        writeln!(out, "version = {VERSION}")?;
        if let Some(BaselineUser { function, file }) = &self.user {
            writeln!(out, "test = {}\nsource = {}", quoted(function), quoted(file))?;
        }
        if let Some([compiler, target]) = &self.toolchain {
            writeln!(out, "compiler = {}\ntarget = {}", quoted(compiler), quoted(target))?;
        }
        writeln!(out, "allocations = {}\nbytes = {}", self.record.allocations, self.record.bytes)?;
        let alive = [("peak", &self.peak), ("live", &self.left)];
        let mut alive = alive.into_iter().filter_map(|(name, alive)| Some((name, alive.as_ref()?)));
        alive
            .clone()
            .try_for_each(|(name, alive)| writeln!(out, "{name}_bytes = {}", alive.bytes))?;
        write_sites(out, "sites", "allocations", &self.record.tally)?;
        alive.try_for_each(|(name, alive)| write_sites(out, name, "blocks", &alive.tally))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A baseline as the first release wrote it, which must always load.
    const VERSION_1: &str = "version = 1\nallocations = 3\nbytes = 40\n\n[sites]\n\
        \"app::parse\".\"Vec::push\" = { allocations = 3, bytes = 40 }\n";

    #[test]
    fn line_ends_blank_lines_trailing_spaces_and_a_byte_order_mark_read_the_same() {
        let clean = Baseline::parse(VERSION_1).unwrap().record;
        assert_eq!((clean.allocations, clean.bytes, clean.tally.0.len()), (3, 40, 1));
        let saved = format!("\u{feff}{}", VERSION_1.replace('\n', " \t\r\n\r\n"));
        let saved = Baseline::parse(&saved).unwrap().record;
        assert_eq!((saved.allocations, saved.bytes, saved.tally), (3, 40, clean.tally));
    }

    #[test]
    fn version_1_files_of_either_mangling_have_the_same_sites() {
        let sites =
            |closure| Baseline::parse(&VERSION_1.replace("parse", closure)).unwrap().record.tally;
        assert_eq!(sites("f::{closure#0}"), sites("f::{{closure}}"));
    }

    #[test]
    fn a_conflict_a_typo_and_a_newer_version_are_explained() {
        let error = |from, to| Baseline::parse(&VERSION_1.replace(from, to)).err().unwrap();
        assert_eq!(
            error("\nbytes", "\n<<<<<<< HEAD\nbytes"),
            "line 3 starts an unresolved merge conflict"
        );
        assert!(error("allocations = 3\n", "allocations = \"x\"\n").starts_with("line 2: "));
        assert_eq!(
            error("version = 1", "version = 7"),
            "it has version 7, and this stackspy reads 1 to 2"
        );
    }
}
