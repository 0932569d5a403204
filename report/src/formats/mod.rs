//! Picks a format by a file's extension, and writes files whole or not at all.

mod folded;
#[cfg(feature = "html")]
mod html;
#[cfg(feature = "json")]
mod json;
#[cfg(feature = "json")]
mod json_services;
#[cfg(feature = "json")]
mod json_settings;
mod merge;
#[cfg(any(feature = "json", feature = "pprof"))]
mod numbering;
#[cfg(feature = "pprof")]
mod pprof;
#[cfg(feature = "pprof")]
mod pprof_messages;
#[cfg(feature = "pprof")]
mod protobuf;
#[cfg(feature = "json")]
mod read;
#[cfg(feature = "svg")]
mod svg;
#[cfg(all(test, feature = "html", feature = "pprof"))]
mod tests;
#[cfg(any(feature = "json", feature = "pprof"))]
mod time;
mod whole;

use std::fmt;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use stackspy_process::{Unrecorded, write_unrecorded};

use crate::model::{Kind, Recording};
use crate::{Coverage, text};

pub use merge::Merger;
pub use whole::{write_unclaimed, write_whole};

/// A file format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// The report as printed.
    Text,
    /// One line per stack.
    Folded,
    /// The saved form.
    Json,
    /// pprof's protocol buffer.
    Pprof,
    /// A page with a flame graph, tables and source.
    Html,
    /// A flame graph.
    Svg,
    /// Coverage.
    Lcov,
    /// Repetitions.
    Csv,
}

const EXTENSIONS: [(&str, Format); 8] = [
    (".txt", Format::Text),
    (".folded", Format::Folded),
    (".json", Format::Json),
    (".pb.gz", Format::Pprof),
    (".html", Format::Html),
    (".svg", Format::Svg),
    (".lcov", Format::Lcov),
    (".csv", Format::Csv),
];

impl Format {
    /// The format that the path's extension names.
    pub fn of(path: &Path) -> Option<Self> {
        Self::split(path).map(|(_, _, format)| format)
    }

    /// A file name's stem, its extension with the dot, and the format.
    pub fn split(path: &Path) -> Option<(&str, &str, Self)> {
        let name = path.file_name()?.to_str()?;
        EXTENSIONS.iter().find_map(|&(known, format)| {
            let (stem, extension) = name.split_at_checked(name.len().checked_sub(known.len())?)?;
            extension.eq_ignore_ascii_case(known).then_some((stem, extension, format))
        })
    }

    pub(crate) fn extensions() -> String {
        EXTENSIONS.map(|(extension, _)| extension).join(", ")
    }

    /// Whether the format can hold a profile of this kind.
    pub fn suits(self, kind: Kind) -> bool {
        self != Self::Csv && (self != Self::Lcov || kind == Kind::Trace)
    }

    /// Writes a recording in this format, which must suit it.
    pub fn write(self, recording: &Recording, out: &mut dyn Write) -> io::Result<()> {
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

#[cfg(not(all(feature = "html", feature = "pprof", feature = "svg")))]
fn needs_feature(format: &str, feature: &str) -> io::Error {
    let mut cause = format!("{format} needs stackspy's `{feature}` feature");
    if cfg!(feature = "json") {
        cause += ". Or save .json, and convert it with `stackspy show -o`";
    }
    io::Error::new(io::ErrorKind::Unsupported, cause)
}

/// A file could not be written or read. The message names the file and the cause.
#[derive(Debug)]
pub struct FileError {
    verb: &'static str,
    path: Unrecorded<PathBuf>,
    cause: Unrecorded<io::Error>,
}

impl FileError {
    /// The file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The kind of cause: `InvalidInput` for an extension that does not suit, `InvalidData` for
    /// a damaged file, or what the system reported.
    pub fn kind(&self) -> io::ErrorKind {
        self.cause.kind()
    }
}

/// What stackspy's own crates need of the error. `stackspy` does not export it.
pub trait FileErrorInternals: Sized {
    /// A failure to write.
    fn writing(path: &Path, cause: io::Error) -> Self;

    /// A failure to read.
    fn reading(path: &Path, cause: io::Error) -> Self;
}

#[doc(hidden)]
impl FileErrorInternals for FileError {
    fn writing(path: &Path, cause: io::Error) -> Self {
        Self { verb: "write", path: path.to_owned().into(), cause: cause.into() }
    }

    fn reading(path: &Path, cause: io::Error) -> Self {
        Self { verb: "read", path: path.to_owned().into(), cause: cause.into() }
    }
}

impl fmt::Display for FileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { verb, path, cause } = self;
        write_unrecorded(f, || {
            text::escape(&format!("cannot {verb} {}: {}", path.display(), **cause))
        })
    }
}

impl std::error::Error for FileError {}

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

/// What a file holds.
#[derive(Debug)]
pub struct Loaded {
    /// The profile.
    pub recording: Recording,
    /// The one before it, if the file is the difference of two.
    pub earlier: Option<Recording>,
}

impl From<Recording> for Loaded {
    fn from(recording: Recording) -> Self {
        Self { recording, earlier: None }
    }
}

/// Reads a file of any format that can be read.
pub fn load(path: &Path) -> Result<Loaded, FileError> {
    #[cfg(feature = "json")]
    let loaded = read::file(path);
    #[cfg(not(feature = "json"))]
    let loaded = Err(needs_feature("reading a file", "json"));
    loaded.map_err(|cause| FileError::reading(path, cause))
}
