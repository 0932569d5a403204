//! Writes files whole or not at all: a draft beside the file is filled and then renamed.

use std::fs::{File, TryLockError};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use stackspy_process::{lifecycle, os};

use super::error::{FileError, FileErrorInternals};
use super::format::Format;

/// Replaces the file. Readers never see half of it, and a failure leaves the old one whole.
pub fn write_whole(
    path: &Path,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<(), FileError> {
    write(path, None, fill).map(drop).map_err(|cause| FileError::writing(path, cause))
}

/// Like [`write_whole`], but a file written since `run_began` is another writer's result and
/// stays. The first such name of `a.json`, `a.2.json`, `a.3.json` is used, and returned.
pub fn write_unclaimed(
    path: &Path,
    run_began: SystemTime,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<PathBuf, FileError> {
    write(path, Some(run_began), fill).map_err(|cause| FileError::writing(path, cause))
}

fn write(
    path: &Path,
    run_began: Option<SystemTime>,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<PathBuf> {
    let fill_file = |file: &File| {
        os::without_write_signals(|| {
            let mut out = BufWriter::new(file);
            fill(&mut out).and_then(|()| out.flush())
        })
    };
    // A device or pipe is written to, and a link is written through: neither is replaced.
    if path.metadata().is_ok_and(|existing| !existing.is_file()) {
        return fill_file(&File::options().write(true).open(path)?).map(|()| path.to_owned());
    }
    let mut target = if path.is_symlink() { path.canonicalize()? } else { path.to_owned() };
    let folder = Path::new(".").join(target.parent().unwrap_or(Path::new("")));
    let draft = Draft::new(&folder)?;
    fill_file(&draft.file)?;

    let mut folder_lock = None;
    if let Some(run_began) = run_began {
        // The kernel's own stamp is a few milliseconds coarse.
        draft.file.set_modified(SystemTime::now())?;
        folder_lock = lock(&folder);
        target = first_unclaimed(&target, run_began);
    }
    let placed = std::fs::rename(&draft.path, &target);
    // A forked child may share the descriptor, so closing it would not be enough.
    folder_lock.map(|folder| folder.unlock()).transpose()?;
    placed.map(|()| target)
}

/// A new file under a random name, which is removed unless it has been renamed.
struct Draft {
    file: File,
    path: PathBuf,
}

impl Draft {
    fn new(folder: &Path) -> io::Result<Self> {
        // A forked child has its parent's random keys.
        let random = RandomState::new().hash_one(std::process::id());
        let path = folder.join(format!(".stackspy{random:016x}"));
        lifecycle::remove_if_abandoned(&path);
        Ok(Self { file: File::create_new(&path)?, path })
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

fn first_unclaimed(path: &Path, run_began: SystemTime) -> PathBuf {
    let is_claimed = |path: &Path| {
        path.metadata().and_then(|file| file.modified()).is_ok_and(|at| at >= run_began)
    };
    let (stem, extension) = Format::split(path).map_or(("", ""), |(stem, ext, _)| (stem, ext));
    let numbered =
        (2..).map(|number: u64| path.with_file_name(format!("{stem}.{number}{extension}")));
    let mut candidates = [path.to_owned()].into_iter().chain(numbered);
    candidates.find(|path| !is_claimed(path)).unwrap_or_default()
}
