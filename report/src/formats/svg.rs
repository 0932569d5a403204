//! A flame graph in SVG, drawn by inferno. Its licence is CDDL, so it is behind a feature.

use std::io::{self, Write};

use stackspy_model::internals::MetricInternals;
use stackspy_model::{Recording, Unit};

pub(super) fn write(recording: &Recording, out: &mut dyn Write) -> io::Result<()> {
    let mut folded = Vec::new();
    // inferno drops decimals.
    super::folded::write_with(recording, &mut folded, |weight| weight)?;
    if folded.is_empty() {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "the profile is empty"));
    }
    let mut options = inferno::flamegraph::Options::default();
    options.title = crate::text::escape(&format!(
        "{}: {}",
        recording.facts.name,
        recording.facts.title_of(recording.metric())
    ));
    options.deterministic = true;
    options.count_name = match recording.metric().unit() {
        Unit::Count => "times",
        Unit::Millionths => "millionths",
        Unit::Bytes => "bytes",
        Unit::Nanoseconds => "ns",
    }
    .to_owned();
    inferno::flamegraph::from_reader(&mut options, &folded[..], out)
}
