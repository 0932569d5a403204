//! Why a file could not be written or read.

use std::fmt;
use std::io;
use std::path::{Path, PathBuf};

use stackspy_process::{Unrecorded, write_unrecorded};

use crate::text;

/// The error for a format whose code was left out of the build.
pub fn needs_feature(format: &str, feature: &str) -> io::Error {
    let mut cause = format!("{format} needs stackspy's `{feature}` feature");
    if cfg!(feature = "json") && !matches!(feature, "json" | "csv") {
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
