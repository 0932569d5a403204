//! Keeps the pages of mapped files from piling up in memory while names are read from them.

use std::cell::Cell;

use stackspy_process::os;

use super::file::ElfFile;

/// How far the resident pages of files may grow before those of our mappings are dropped.
const MOST_BYTES: u64 = 4 << 20;

/// Drops the pages of some mapped files whenever too many have become resident.
///
/// One fault maps from one page to 2 MiB, as the kernel and the file system choose. So the growth
/// is measured, and not counted.
pub(super) struct PageLimit<'a> {
    files: Vec<&'a ElfFile>,
    /// The process's resident bytes of files after the last drop. `None` if our files are too small
    /// to matter, or if the system does not tell.
    resident: Cell<Option<u64>>,
}

impl<'a> PageLimit<'a> {
    pub(super) fn new(files: Vec<&'a ElfFile>) -> Self {
        let bytes: u64 = files.iter().map(|file| file.bytes()).sum();
        files.iter().for_each(|file| file.drop_pages());
        let resident = (bytes > 2 * MOST_BYTES).then(os::resident_file_bytes).flatten();
        Self { files, resident: Cell::new(resident) }
    }

    /// Call this after each small piece of reading.
    pub(super) fn enforce(&self) {
        let Some(before) = self.resident.get() else { return };
        if os::resident_file_bytes().is_some_and(|now| now > before + MOST_BYTES) {
            self.files.iter().for_each(|file| file.drop_pages());
            self.resident.set(os::resident_file_bytes());
        }
    }
}
