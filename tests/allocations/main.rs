//! Allocation scopes, budgets and the live heap, through the public API.

#[path = "../support/mod.rs"]
pub mod support;

mod budgets;
mod builds;
mod contexts;
mod counting;
mod environment;
mod files;
mod lifetime;
mod live;
mod model;
mod sampled;
mod threads;

use std::hint::black_box;

use stackspy::{AllocReport, StackTraceEntry};

#[global_allocator]
static ALLOC: stackspy::Allocator = stackspy::Allocator::system();

/// Whether this build has files, lines and inlined frames. Cargo's release profile has none.
const HAS_DEBUG_INFO: bool = cfg!(debug_assertions);

/// Allocates and frees `count` blocks of `size` bytes.
#[inline(never)]
fn churn(count: u64, size: usize) {
    for _ in 0..count {
        black_box(Vec::<u8>::with_capacity(size));
    }
}

fn totals(report: &AllocReport) -> (u64, u64) {
    (report.allocations(), report.bytes())
}

/// The last segment of each frame's name.
fn functions(frames: &[StackTraceEntry]) -> Vec<&str> {
    frames.iter().map(|frame| frame.name().rsplit("::").next().unwrap()).collect()
}
