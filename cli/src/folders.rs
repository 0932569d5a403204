//! Folders with a profile for each test or benchmark.

use std::path::{Path, PathBuf};

use stackspy_report::{FileError, FileErrorInternals, Format};

/// The `.json` files in a folder, in the order of their names.
pub fn profiles_in(folder: &Path) -> Result<Vec<PathBuf>, FileError> {
    let list =
        || folder.read_dir()?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>();
    let mut paths = list().map_err(|cause| FileError::reading(folder, cause))?;
    paths.retain(|path| Format::of(path) == Some(Format::Json));
    paths.sort();
    Ok(paths)
}
