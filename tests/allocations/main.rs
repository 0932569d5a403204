//! Allocation scopes, budgets and the live heap, through the public API.
#![cfg_attr(
    not(all(target_os = "linux", target_env = "gnu")),
    allow(unused_imports, dead_code, reason = "the tests that need glibc use them")
)]

#[path = "../support/by_label.rs"]
pub mod by_label;
#[path = "../support/mod.rs"]
pub mod support;

#[cfg(target_os = "linux")]
mod baselines;
mod budgets;
#[cfg(target_os = "linux")]
mod builds;
mod callers;
mod contexts;
mod counting;
mod environment;
#[cfg(target_os = "linux")]
mod files;
#[cfg(all(target_os = "linux", target_arch = "x86_64", not(feature = "__portable")))]
mod foreign_stacks;
#[cfg(all(target_os = "linux", not(feature = "__portable")))]
mod holders;
mod labels;
#[cfg(all(target_os = "linux", not(target_feature = "crt-static")))]
mod libraries;
#[cfg(target_os = "linux")]
mod lifetime;
mod live;
#[cfg(target_os = "linux")]
mod matrix;
mod model;
mod own_work;
mod peak;
mod sampled;
#[cfg(target_os = "linux")]
mod stack_use;
#[cfg(target_os = "linux")]
mod store;
mod threads;
mod why;

use std::hint::black_box;

use stackspy::{AllocReport, StackTraceEntry};

#[global_allocator]
static ALLOC: stackspy::Allocator = stackspy::Allocator::system();

/// Whether this build has files, lines and inlined frames. Cargo's release profile has none.
const HAS_DEBUG_INFO: bool = cfg!(debug_assertions);
/// Whether stacks are walked by our own unwinder, and heaps can be scanned.
const HAS_FAST_WALKER: bool = cfg!(all(target_os = "linux", not(feature = "__portable")));

/// Allocates and frees `count` blocks of `size` bytes.
#[inline(never)]
fn churn(count: u64, size: usize) {
    for _ in 0..count {
        black_box(Vec::<u8>::with_capacity(size));
    }
}

/// Reaches `leaf` through one of `4^depth` distinct stacks.
fn descend(path: u64, depth: u32, leaf: &dyn Fn()) {
    #[inline(never)]
    fn step<const DIGIT: u8>(path: u64, depth: u32, leaf: &dyn Fn()) {
        let steps = [step::<0>, step::<1>, step::<2>, step::<3>];
        if depth == 0 {
            leaf()
        } else {
            steps[path as usize % 4](path / 4, depth - 1, leaf)
        }
        black_box(DIGIT);
    }
    step::<0>(path, depth, leaf);
}

fn totals(report: &AllocReport) -> (u64, u64) {
    (report.allocations(), report.bytes())
}

/// The last segment of each frame's name.
fn functions(frames: &[StackTraceEntry]) -> Vec<&str> {
    frames.iter().map(|frame| frame.name().rsplit("::").next().unwrap()).collect()
}
