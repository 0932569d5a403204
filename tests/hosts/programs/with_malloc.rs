//! The host programs of `main.rs`, with C's heap tracked.

#[cfg(all(target_os = "linux", target_env = "gnu"))]
stackspy::track_malloc!();

#[path = "main.rs"]
mod programs;

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
use programs::common;

fn main() {
    programs::main();
}
