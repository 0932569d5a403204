//! Finds files of this process on Linux, where `/proc/self/exe` and relative paths may mislead.

use super::auxiliary::auxiliary;
use std::ffi::{CStr, OsStr};
use std::ops::ControlFlow;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// Whether the program was run as `ld.so program`. The kernel then takes the loader for the
/// executable.
pub fn was_started_by_loader() -> bool {
    auxiliary(libc::AT_BASE) == 0 && !cfg!(target_feature = "crt-static")
}

/// The file that is mapped at an address.
pub fn mapped_file(address: usize) -> Option<PathBuf> {
    let maps = std::fs::read("/proc/thread-self/maps").ok()?;
    maps.split(|&byte| byte == b'\n').find_map(|line| {
        let (start, end) =
            str::from_utf8(line.split(|&byte| byte == b' ').next()?).ok()?.split_once('-')?;
        let range = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
        let path = &line[line.iter().position(|&byte| byte == b'/')?..];
        range.contains(&address).then(|| OsStr::from_bytes(path).into())
    })
}

/// The program's file. Without `/proc`, the path may be relative to the first working directory.
pub(crate) fn program_path() -> Option<PathBuf> {
    let as_started = || {
        let name = auxiliary(libc::AT_EXECFN) as *const libc::c_char;
        // SAFETY: `name` is null, or a C string that lives as long as the process.
        (!name.is_null())
            .then(|| OsStr::from_bytes(unsafe { CStr::from_ptr(name) }.to_bytes()).into())
    };
    // Once the main thread has ended, only the others have the link.
    let linked =
        || std::env::current_exe().or_else(|_| std::fs::read_link("/proc/thread-self/exe")).ok();
    let known =
        if was_started_by_loader() { mapped_file(auxiliary(libc::AT_PHDR)) } else { linked() };
    known.or_else(as_started)
}

/// Whether Rust's standard library is loaded as a shared one. It allocates nothing.
pub(crate) fn has_shared_standard_library() -> bool {
    let mut is_found = false;
    super::visit_modules_at_start(&mut |module| {
        let name = module.path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        is_found |= name.starts_with(b"libstd-");
        ControlFlow::Continue(())
    });
    is_found
}
