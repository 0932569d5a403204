//! Picks a format by a file's extension, and writes files whole or not at all.

mod error;
mod folded;
mod format;
#[cfg(feature = "html")]
mod html;
#[cfg(feature = "json")]
mod json;
#[cfg(feature = "json")]
mod json_services;
#[cfg(feature = "json")]
mod json_settings;
mod lcov;
mod loaded;
mod merge;
#[cfg(feature = "pprof")]
mod pprof;
#[cfg(feature = "pprof")]
mod pprof_messages;
#[cfg(feature = "pprof")]
mod pprof_places;
#[cfg(all(test, feature = "pprof"))]
mod pprof_tests;
#[cfg(feature = "json")]
mod read;
mod sample_types;
#[cfg(feature = "svg")]
mod svg;
#[cfg(all(test, feature = "html", feature = "pprof"))]
mod tests;
#[cfg(any(feature = "json", feature = "pprof"))]
mod time;
mod whole;

use std::io::{self, Write};
use std::path::Path;

use stackspy_model::Recording;

use crate::views::holders;
use crate::{Coverage, text};

pub use error::{FileError, FileErrorInternals, needs_feature};
pub use format::Format;
pub use loaded::Loaded;
pub use merge::{Merger, side_by_side};
pub use sample_types::{has_sample_type, metric_of_sample_type};
pub use whole::{is_stream, write_output, write_whole};

impl Format {
    /// Writes a recording in this format, which must suit it.
    pub fn write(self, recording: &Recording, out: &mut dyn Write) -> io::Result<()> {
        let has_only_stacks = matches!(self, Self::Folded | Self::Pprof | Self::Svg);
        let tree = has_only_stacks.then(|| holders::as_stacks(recording)).flatten();
        let recording = tree.as_ref().unwrap_or(recording);
        match self {
            Self::Text => out.write_all(text::render(recording, false).as_bytes()),
            Self::Folded => folded::write(recording, out),
            Self::Lcov => out.write_all(Coverage::of(recording).to_lcov().as_bytes()),
            #[cfg(feature = "json")]
            Self::Json => json::write(recording, out),
            #[cfg(not(feature = "json"))]
            Self::Json => Err(needs_feature("JSON", "json")),
            #[cfg(feature = "pprof")]
            Self::Pprof => pprof::write(recording, out),
            #[cfg(not(feature = "pprof"))]
            Self::Pprof => Err(needs_feature("pprof", "pprof")),
            #[cfg(feature = "html")]
            Self::Html => html::write(recording, None, out),
            #[cfg(not(feature = "html"))]
            Self::Html => Err(needs_feature("HTML", "html")),
            #[cfg(feature = "svg")]
            Self::Svg => svg::write(recording, out),
            #[cfg(not(feature = "svg"))]
            Self::Svg => Err(needs_feature("SVG", "svg")),
            Self::Csv => Err(io::ErrorKind::InvalidInput.into()),
        }
    }
}

pub(crate) fn save(recording: &Recording, path: &Path) -> Result<(), FileError> {
    let kind = recording.facts.kind;
    let cause = match Format::of(path) {
        Some(format) if format.suits(kind) => {
            return write_whole(path, |out| format.write(recording, out));
        }
        Some(_) => format!("that format cannot hold a profile of kind {}", kind.name()),
        None => format!("the name must end in one of {}", Format::extensions()),
    };
    Err(FileError::writing(path, io::Error::new(io::ErrorKind::InvalidInput, cause)))
}

/// Writes a page of what has changed between two recordings of one kind.
#[cfg(feature = "html")]
pub fn save_difference(old: &Recording, new: &Recording, path: &Path) -> Result<(), FileError> {
    write_whole(path, |out| html::write(new, Some(old), out))
}

/// Reads a recording from the text that [`Format::Json`] writes.
#[cfg(feature = "json")]
pub fn read_json(text: &str) -> Result<Recording, String> {
    json::read(text)
}

/// Reads a file of any format that can be read.
pub fn load(path: &Path) -> Result<Loaded, FileError> {
    #[cfg(feature = "json")]
    let loaded = read::file(path);
    #[cfg(not(feature = "json"))]
    let loaded = Err(needs_feature("reading a file", "json"));
    loaded.map_err(|cause| FileError::reading(path, cause))
}
