//! Finds a few functions of async runtimes by their symbols, so that a stack can be judged without
//! naming it.

use std::ops::Range;

use once_cell::race::OnceBox;
use stackspy_process::preloaded::is_preloaded;

use crate::RawFrame;
use crate::symbols::loaded::FunctionSearch;
use crate::unwind::modules::{self, Module};

/// Parts of the mangled names of the leaves that wake the waker which they replace. Others are
/// recognised when they do so.
const WAKERS_OF_REPLACED: [&str; 2] = ["6Source10poll_ready", "5Giver9poll_want"];
/// Unoptimised, `Waker::clone` has a frame of its own inside the leaf's.
const FRAMES_TO_LEAF: usize = 3;

/// The module that has the program's Rust code, and the means to search it.
pub(super) fn rust_module() -> Option<(Module, FunctionSearch)> {
    modules::prepare();
    let module = match is_preloaded() {
        true => modules::list_permanent().first().cloned(),
        false => modules::locate(modules::own_address()),
    }?;
    let search = FunctionSearch::open(module.index)?;
    Some((module, search))
}

/// Some functions of one module.
#[derive(Default)]
pub(super) struct Functions {
    module: u16,
    offsets: Vec<Range<u64>>,
}

impl Functions {
    /// The functions whose mangled names have any of these parts.
    pub(super) fn with(parts: &[&str], module: &Module, search: &FunctionSearch) -> Self {
        let offsets = search.find(parts).into_iter().map(|(_, offsets)| offsets).collect();
        Self { module: module.index, offsets }
    }

    pub(super) fn contain(&self, frame: RawFrame) -> bool {
        let offset = frame.offset_in(self.module);
        offset.is_some_and(|offset| self.offsets.iter().any(|range| range.contains(&offset)))
    }
}

static KNOWN_LEAVES: OnceBox<Functions> = OnceBox::new();

/// Call this before any waker is cloned.
pub(super) fn find_wakers_of_replaced() {
    KNOWN_LEAVES.get_or_init(|| {
        let find = |(module, search)| Functions::with(&WAKERS_OF_REPLACED, &module, &search);
        Box::new(rust_module().map(find).unwrap_or_default())
    });
}

/// Whether the leaf that clones a waker at these frames is known to wake the one that it had.
pub(super) fn wakes_what_it_replaces(frames: &[RawFrame]) -> bool {
    let mut innermost = frames.iter().take(FRAMES_TO_LEAF);
    KNOWN_LEAVES.get().is_some_and(|leaves| innermost.any(|&frame| leaves.contain(frame)))
}
