//! What reports call the program and its threads.

use crate::os;

/// The program's file name without the hash that Cargo gives test binaries.
pub fn program_name() -> String {
    let path = std::env::current_exe().unwrap_or_default();
    let name = path.file_stem().unwrap_or_default().to_string_lossy();
    let is_hash = |text: &str| text.len() == 16 && u64::from_str_radix(text, 16).is_ok();
    let hashed = name.rsplit_once('-').filter(|&(_, hash)| is_hash(hash));
    hashed.map_or(&*name, |(stem, _)| stem).to_owned()
}

/// The name of this thread, which under `cargo test` is the test's. Not for a thread that is
/// past its thread-local destructors.
pub fn thread_name() -> String {
    let thread = std::thread::current();
    // Before `main`, the standard library does not know yet which thread is the main one.
    thread.name().unwrap_or(if os::is_main_thread() { "main" } else { "unnamed" }).to_owned()
}
