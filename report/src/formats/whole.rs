//! Writes files whole or not at all: a draft beside the file is filled and then renamed.

use std::fs::{File, TryLockError};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use stackspy_process::{lifecycle, os};

use super::error::{FileError, FileErrorInternals};

/// Replaces the file. Readers never see half of it, and a failure leaves the old one whole.
pub fn write_whole(
    path: &Path,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<(), FileError> {
    let write = || {
        if is_stream(path) {
            return fill_through_buffer(File::options().write(true).open(path)?, fill);
        }
        let draft = Draft::of(path, fill)?;
        std::fs::rename(&draft.path, &draft.target)
    };
    write().map_err(|cause| FileError::writing(path, cause))
}

/// Like [`write_whole`], for a file that the program itself has not asked for, and must not wait
/// for. Other writers are kept out of the folder while `choose` picks the final name, which is
/// returned.
pub fn write_output(
    path: &Path,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    choose: impl FnOnce(&Path) -> PathBuf,
) -> Result<PathBuf, FileError> {
    let write = || {
        if is_stream(path) {
            return fill_through_buffer(os::open_stream(path)?, fill).map(|()| path.to_owned());
        }
        let draft = Draft::of(path, fill)?;
        // The kernel's own stamp is a few milliseconds coarse, but it will do if this is refused.
        let _ = draft.file.set_modified(SystemTime::now());
        let locked_folder = draft.path.parent().and_then(lock);
        let chosen = choose(&draft.target);
        let renamed = std::fs::rename(&draft.path, &chosen);
        if let Some(folder) = locked_folder {
            // A forked child may share the descriptor, so closing it would not be enough.
            let _ = folder.unlock();
        }
        renamed.map(|()| chosen)
    };
    write().map_err(|cause| FileError::writing(path, cause))
}

/// Whether the path is that of a device or a pipe, which is written to and never replaced.
pub fn is_stream(path: &Path) -> bool {
    path.metadata().is_ok_and(|existing| !existing.is_file())
}

fn fill_through_buffer(
    file: impl Write,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    os::without_write_signals(|| {
        let mut out = BufWriter::new(file);
        let filled = fill(&mut out).and_then(|()| out.flush());
        // Dropping the buffer would try a failed write again.
        drop(out.into_parts());
        filled
    })
}

/// A new file under a random name, which is removed unless it has been renamed.
struct Draft {
    file: File,
    path: PathBuf,
    /// The file that the draft is for. A link is written through, and not replaced.
    target: PathBuf,
}

impl Draft {
    fn of(path: &Path, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<Self> {
        let target = if path.is_symlink() { path.canonicalize()? } else { path.to_owned() };
        let folder = Path::new(".").join(target.parent().unwrap_or(Path::new("")));
        // A forked child has its parent's random keys.
        let random = RandomState::new().hash_one(std::process::id());
        let path = folder.join(format!(".stackspy{random:016x}"));
        lifecycle::remove_if_abandoned(&path);
        let draft = Self { file: File::create_new(&path)?, path, target };
        fill_through_buffer(&draft.file, fill).map(|()| draft)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
    }
}

/// Locks the folder. It gives up after a while, because a stranger's lock must not hang the
/// program.
fn lock(folder: &Path) -> Option<File> {
    let folder = File::open(folder).ok()?;
    for _ in 0..2000 {
        match folder.try_lock() {
            Ok(()) => return Some(folder),
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(1)),
            Err(TryLockError::Error(_)) => break,
        }
    }
    None
}
