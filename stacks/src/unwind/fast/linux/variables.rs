//! Where the host's variables lie: statics, thread-locals and the locals of each frame.

use std::ops::{ControlFlow, Range};

use stackspy_model::CodeAddress;
use stackspy_process::threads::BlockedCall;
use stackspy_process::{os, thread_stack};

use super::blocked::{BlockedWalker, Stopped};
use super::{ProcessMemory, modules};
use crate::RawFrame;

/// The variables of one module, of one kind.
#[derive(Clone, Debug)]
pub struct Variables {
    /// The addresses. For thread-locals, they count from the thread's control block, and wrap.
    pub addresses: Range<usize>,
    module: u16,
    first_offset: u64,
}

impl Variables {
    /// A frame that gets the name of the variable at this distance from the first address.
    pub fn frame_at(&self, distance: usize) -> RawFrame {
        RawFrame::in_module(self.module, self.first_offset + distance as u64)
    }
}

/// All of each module. Its statics are the parts that can be written to.
pub fn statics() -> Vec<Variables> {
    let mut loaded = modules::loaded();
    loaded.sort_by_key(|module| module.range.start);
    loaded.dedup_by_key(|module| module.range.start);
    let of_module = |module: modules::Module| Variables {
        first_offset: CodeAddress::STATIC | module.range.start.wrapping_sub(module.bias) as u64,
        addresses: module.range,
        module: module.index,
    };
    loaded.into_iter().map(of_module).collect()
}

/// The thread-locals that lie at the same place in every thread. Call it on a thread of ours.
pub fn thread_locals() -> Vec<Variables> {
    let (loaded, stack, mut all) = (modules::loaded(), thread_stack::bounds(), Vec::new());
    os::visit_modules(&mut |module| {
        // The C library puts those beside the stack of each thread that it starts.
        if stack.contains(&module.thread_locals)
            && let Some(segment) = module.segments(libc::PT_TLS).next()
            && let Some(known) = loaded.iter().find(|known| known.bias == module.bias)
        {
            let start = module.thread_locals.wrapping_sub(thread_stack::control_block());
            let addresses = start..start.wrapping_add(segment.addresses.len());
            all.push(Variables {
                addresses,
                module: known.index,
                first_offset: CodeAddress::THREAD_LOCAL,
            });
        }
        ControlFlow::Continue(())
    });
    all
}

/// Finds the frames of blocked threads. Only our own threads may use it.
#[derive(Default)]
pub struct FrameFinder(Option<BlockedWalker>);

impl FrameFinder {
    /// Each frame with its stack pointer, innermost first. They hold if the thread stands still.
    pub fn frames(&mut self, call: BlockedCall) -> Vec<(RawFrame, usize)> {
        const MOST_FRAMES: usize = 2048;
        let Ok(mut memory) = ProcessMemory::open() else { return Vec::new() };
        let walker = self.0.get_or_insert_with(|| BlockedWalker::of_native_frames(MOST_FRAMES));
        walker.positions(Stopped { pc: call.pc, sp: call.sp }, &mut memory)
    }
}
