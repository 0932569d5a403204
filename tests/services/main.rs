//! Programs that are profiled while they run. Run it with `cargo test --test services`.
#![cfg(all(target_os = "linux", not(feature = "__portable")))]

#[path = "../support/by_label.rs"]
pub mod by_label;
#[path = "../support/mod.rs"]
pub mod support;

mod labels;
mod server;
mod snapshots;
mod time_axis;
mod writes;

use std::hint::black_box;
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
fn leaking_service(variables: &[(&str, &str)]) -> Running {
    while support::is_child() {
        let _entered = stackspy::Labels::new().with("route", "/leak").enter();
        leak(1024);
        support::time::burn(MS);
        std::thread::sleep(MS);
    }
    Running::start(support::this_test().envs(variables.iter().copied()))
}
