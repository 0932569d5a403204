//! What reports call the program and its threads. [`thread_name`] runs in the allocator hook.

use std::path::PathBuf;

use crate::os;

/// The program's file.
pub fn program_path() -> Option<PathBuf> {
    os::program_path()
}

/// The program's file name without the hash that Cargo gives test binaries.
pub fn program_name() -> String {
    let path = program_path().unwrap_or_default();
    without_cargos_hash(&path.file_stem().unwrap_or_default().to_string_lossy()).to_owned()
}

/// A file's name without the hash that Cargo gives test binaries.
pub fn without_cargos_hash(name: &str) -> &str {
    let is_hash = |text: &str| text.len() == 16 && u64::from_str_radix(text, 16).is_ok();
    let hashed = name.rsplit_once('-').filter(|&(_, hash)| is_hash(hash));
    hashed.map_or(name, |(stem, _)| stem)
}

/// What a report of the whole process is called: the program's name, with the library that holds
/// stackspy, and with the id of a forked child.
pub fn process_title() -> String {
    let mut title = program_name();
    if let Some(library) = os::own_library() {
        title = format!("{} in {title}", library.file_name().unwrap_or_default().display());
    }
    if crate::is_forked_child() {
        title += &format!(" (process {})", std::process::id());
    }
    title
}

/// Call this outside the hook, before [`thread_name`]. Otherwise that function gives only the short
/// name that the system keeps.
pub fn prepare_thread_names() {
    // A preloaded library's standard library knows none of the program's threads.
    if !crate::preloaded::is_preloaded() {
        std_thread::prepare();
    }
}

/// The name of this thread, which under `cargo test` is the test's.
pub fn thread_name() -> String {
    let name = match std_thread::current() {
        _ if os::is_main_thread() => Some("main".to_owned()),
        Some(thread) => thread.name().map(str::to_owned),
        None => os::thread_name(),
    };
    name.unwrap_or_else(|| "unnamed".to_owned())
}

/// `std::thread::current` panics once a thread has dropped its handle, and has no fallible form.
/// But the handle is dropped by the destructor of a pthread key, which holds 1 until then.
#[cfg(target_os = "linux")]
mod std_thread {
    use std::sync::atomic::AtomicU64;
    use std::sync::atomic::Ordering::Relaxed;

    /// A bit for each pthread key that may be the one that drops the handle. The standard library
    /// makes that key early.
    static CANDIDATES: AtomicU64 = AtomicU64::new(0);

    fn keys_that_hold_one(among: u64) -> u64 {
        // SAFETY: glibc and musl answer null for a key this low that does not exist.
        let holds_one = |key: &u32| unsafe { libc::pthread_getspecific(*key) }.addr() == 1;
        let keys = (0..u64::BITS).filter(|key| among & 1 << key != 0);
        keys.filter(holds_one).map(|key| 1 << key).sum()
    }

    pub(super) fn prepare() {
        if CANDIDATES.load(Relaxed).is_power_of_two() {
            return;
        }
        if crate::os::is_main_thread() {
            // The main thread gets its handle on first use.
            drop(std::thread::current());
        }
        let known = Some(CANDIDATES.load(Relaxed)).filter(|&known| known != 0);
        let found = keys_that_hold_one(known.unwrap_or(u64::MAX));
        if found != 0 {
            CANDIDATES.store(found, Relaxed);
        }
    }

    pub(super) fn current() -> Option<std::thread::Thread> {
        let candidates = CANDIDATES.load(Relaxed);
        (candidates != 0 && keys_that_hold_one(candidates) == candidates).then(std::thread::current)
    }
}

/// Other systems keep long names.
#[cfg(not(target_os = "linux"))]
mod std_thread {
    pub(super) fn prepare() {}

    pub(super) fn current() -> Option<std::thread::Thread> {
        None
    }
}
