//! Puts the library that the command carries where the loader can read it.
//!
//! The file stays, since a daemon may start other programs long after the command has ended. It lies
//! where all users can read it, since a program may change its user first.

use std::fs::{DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crate::output::Outcome;

/// The library's bytes, and a hash of them.
const LIBRARY: (&[u8], u64) = stackspy_embed::preloaded_library!();

/// The library's file. Only this user can write to its folder, whose path has no space or colon.
pub fn install() -> Outcome<PathBuf> {
    let of_user =
        ["XDG_RUNTIME_DIR", "XDG_CACHE_HOME"].map(|name| std::env::var_os(name).map(PathBuf::from));
    let cache = std::env::home_dir().map(|home| home.join(".cache"));
    let shared = [std::env::temp_dir(), "/tmp".into(), "/var/tmp".into()];
    let mut first_failure = None;
    for parent in shared.into_iter().chain(of_user.into_iter().chain([cache]).flatten()) {
        match install_in(&parent) {
            Ok(path) => return Ok(path),
            Err(cause) => _ = first_failure.get_or_insert(format!("{}: {cause}", parent.display())),
        }
    }
    Err(format!(
        "no folder can hold the library that is preloaded ({}). Set TMPDIR to one whose files may be run",
        first_failure.unwrap_or_default()
    )
    .into())
}

fn install_in(parent: &Path) -> io::Result<PathBuf> {
    // SAFETY: The call takes nothing and cannot fail.
    let user = unsafe { libc::geteuid() };
    let folder = std::path::absolute(parent)?.join(format!("stackspy-{user}"));
    // The loader parts its list of libraries at these.
    if folder.to_str().is_none_or(|path| path.contains([' ', ':', '$'])) {
        return Err(io::Error::other("the loader cannot read such a path"));
    }
    if DirBuilder::new().mode(0o755).create(&folder).is_ok() {
        std::fs::set_permissions(&folder, Permissions::from_mode(0o755))?;
    }
    let found = folder.symlink_metadata()?;
    if !found.is_dir() || found.uid() != user || found.mode() & 0o022 != 0 {
        return Err(io::Error::other("another user can write to stackspy's folder there"));
    }
    let (bytes, hash) = LIBRARY;
    let path = folder.join(format!("libstackspy-{hash:016x}.so"));
    if !path.metadata().is_ok_and(|file| file.len() == bytes.len() as u64) {
        let mut draft = tempfile::NamedTempFile::new_in(&folder)?;
        draft.write_all(bytes)?;
        draft.as_file().set_permissions(Permissions::from_mode(0o755))?;
        draft.persist(&path)?;
    }
    // This fails where the file system is mounted `noexec`.
    // SAFETY: The mapping is never read.
    unsafe { memmap2::MmapOptions::new().map_exec(&File::open(&path)?) }?;
    Ok(path)
}
