//! Programs that are profiled while they run. Run it with `cargo test --test services`.
#![cfg(all(target_os = "linux", not(feature = "__portable")))]

#[path = "../support/by_label.rs"]
pub mod by_label;
#[path = "../support/mod.rs"]
pub mod support;

#[cfg(target_arch = "x86_64")]
mod flight_recorder;
mod labels;
#[cfg(target_arch = "x86_64")]
mod memory;
#[cfg(target_arch = "x86_64")]
mod processes;
mod server;
mod snapshots;
mod time_axis;
mod writes;

use std::hint::black_box;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use support::running::Running;

#[global_allocator]
static ALLOC: stackspy::Allocator = stackspy::Allocator::system();

const MS: Duration = Duration::from_millis(1);

#[inline(never)]
fn leak(bytes: usize) {
    black_box(vec![1u8; bytes]).leak();
}

/// Starts a child of the calling test that leaks 1 KiB at a time, and computes, until it is ended.
/// Returns once the child has done both, since its instruments start long before that.
fn leaking_service(variables: &[(&str, &str)]) -> Running {
    let mut has_worked = false;
    while support::is_child() {
        let entered = stackspy::Labels::new().with("route", "/leak").enter();
        leak(1024);
        support::time::burn(MS);
        std::thread::sleep(MS);
        drop(entered);
        if !std::mem::replace(&mut has_worked, true) {
            std::fs::write("has-worked", "").unwrap();
        }
    }
    let service = Running::start(support::this_test().envs(variables.iter().copied()));
    service.wait_until(|| service.file("has-worked").exists());
    service
}

/// A command for one of the programs in `tests/hosts/programs`.
fn host(arguments: &[&str], variables: &[(&str, &str)]) -> Command {
    let mut command = support::command(env!("CARGO_BIN_EXE_host"));
    command.args(arguments).envs(variables.iter().copied());
    command
}

/// The names of the files in a folder, sorted.
fn files_in(folder: &Path) -> Vec<String> {
    let names = folder.read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string());
    let mut names: Vec<_> = names.map(Result::unwrap).collect();
    names.sort();
    names
}

/// The bytes that a function has allocated, in a saved profile.
fn bytes_of(function: &str, file: &Path) -> u64 {
    support::time::weight(&stackspy::Profile::load(file).unwrap(), function)
}
