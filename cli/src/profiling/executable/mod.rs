//! Reads from an executable's file whether its heap can be seen, and where its test harness lies.

mod allocators;
mod file;
mod harness;
mod heap;

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, Mutex};

use stackspy_process::lock;
use stackspy_run::handover::Harness;

use self::file::ProgramFile;
pub use self::file::{is_loader, obstacle};
pub use self::harness::Framework;
pub use self::heap::Heap;

/// What has been read from one executable.
#[derive(Default)]
pub struct Executable {
    /// Whether a sanitizer's runtime serves the program, which takes over `malloc` and the signals.
    pub has_sanitizer: bool,
    pub heap: Heap,
    pub framework: Option<Framework>,
    pub harness: Harness,
}

/// A file's device and inode, and the time of its last change.
type FileId = (u64, u64, i64, i64);

/// The executables that have been read.
#[derive(Default)]
pub struct Executables {
    known: Mutex<HashMap<FileId, Arc<Executable>>>,
    /// Whether the executables are tests and benchmarks.
    finds_harnesses: bool,
}

impl Executables {
    pub fn of_tests() -> Self {
        Self { finds_harnesses: true, ..Self::default() }
    }

    /// The executable at this path; `None` if it cannot be read.
    pub fn get(&self, path: &Path) -> Option<Arc<Executable>> {
        let file = File::open(path).ok()?;
        let found = file.metadata().ok()?;
        let id = (found.dev(), found.ino(), found.ctime(), found.ctime_nsec());
        if let Some(known) = lock(&self.known).get(&id) {
            return Some(known.clone());
        }
        // SAFETY: Nothing can write to a file that a process runs, and linkers replace theirs whole.
        let bytes = unsafe { memmap2::Mmap::map(&file) }.ok()?;
        let program = ProgramFile::parse(&bytes)?;
        let mut executable = Executable {
            has_sanitizer: program.has_sanitizer(),
            heap: Heap::of(&program),
            ..Executable::default()
        };
        if self.finds_harnesses {
            (executable.framework, executable.harness) =
                (Framework::of(&program), harness::of(&program));
        }
        Some(lock(&self.known).entry(id).or_insert(Arc::new(executable)).clone())
    }
}
