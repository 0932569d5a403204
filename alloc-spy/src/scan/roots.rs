//! Lists the memory that a scan starts from, and the memory that it must not read.

use std::io;
use std::ops::Range;

use stackspy_model::scan::HolderKind;
use stackspy_process::threads::{self, Activity, BlockedCall, ThreadId};
use stackspy_process::{thread_stack, wait_until};
use stackspy_stacks::RawFrame;
use stackspy_stacks::unwind::variables::{self, FrameFinder, Variables};

use crate::live::{KnownThread, LiveHeap};
use crate::scope::own_memory;
use crate::scope::scans::CallersStack;

/// How many registers a call keeps, and how many there are for integers.
const KEPT_REGISTERS: usize = if cfg!(target_arch = "x86_64") { 6 } else { 11 };
const ALL_REGISTERS: usize = if cfg!(target_arch = "x86_64") { 15 } else { 31 };
/// A function may use this much below its stack pointer.
const RED_ZONE: usize = 128;
/// Two frames that lie further apart are not taken to be on one stack, unless its bounds are known.
const LARGEST_FRAME: usize = 1 << 20;

/// The registers that callers may have pointers in.
#[inline(always)]
pub(super) fn saved_registers() -> [usize; KEPT_REGISTERS] {
    let mut saved = [0; KEPT_REGISTERS];
    // SAFETY: The instructions only fill the array.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!(
            "mov [rax], rbx", "mov [rax + 8], rbp", "mov [rax + 16], r12",
            "mov [rax + 24], r13", "mov [rax + 32], r14", "mov [rax + 40], r15",
            in("rax") saved.as_mut_ptr(), options(nostack, preserves_flags),
        );
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!(
            "stp x19, x20, [x0]", "stp x21, x22, [x0, #16]", "stp x23, x24, [x0, #32]",
            "stp x25, x26, [x0, #48]", "stp x27, x28, [x0, #64]", "str x29, [x0, #80]",
            in("x0") saved.as_mut_ptr(), options(nostack, preserves_flags),
        );
    }
    saved
}

/// What a root is. Its numbers are indices into the lists of [`Roots`].
#[derive(Clone, Copy, PartialEq)]
pub(super) enum RootKind {
    Static {
        module: usize,
    },
    ThreadLocal {
        module: usize,
    },
    Frame {
        thread: usize,
        depth: usize,
    },
    /// A part of a thread's stack that is in use, and whose frames are not known.
    Stack {
        thread: usize,
    },
    /// The part of a stack below its thread's frames.
    DeadFrames {
        thread: usize,
    },
    /// The stack of a thread that has ended, with the place of its control block.
    EndedStack {
        control_block: usize,
    },
    /// Memory of ours.
    Own,
}

pub(super) struct Root {
    pub(super) addresses: Range<usize>,
    pub(super) kind: RootKind,
}

/// A thread of the host's.
pub(super) struct HostThread {
    pub(super) id: ThreadId,
    /// What its stack may hold, if the thread is the one that has asked.
    pub(super) callers_stack: Option<CallersStack>,
    /// Whether the thread has run between the walk of its stack and the making of the copy.
    pub(super) has_moved: bool,
    cpu_time: Option<u64>,
    frames: Vec<(RawFrame, usize)>,
}

impl HostThread {
    pub(super) fn raw_frames(&self) -> Vec<RawFrame> {
        self.frames.iter().map(|&(frame, _)| frame).collect()
    }

    /// How many pointers the thread may have that no memory has.
    pub(super) fn unknown_registers(&self) -> usize {
        match self.has_moved {
            _ if self.callers_stack.is_some() => 0,
            true => ALL_REGISTERS,
            false => KEPT_REGISTERS,
        }
    }
}

pub(super) struct Roots {
    /// The roots. A thread's frames come outermost first, since an outer one more likely owns a block.
    pub(super) all: Vec<Root>,
    pub(super) threads: Vec<HostThread>,
    statics: Vec<Variables>,
    thread_locals: Vec<Variables>,
}

impl Roots {
    /// Notes which threads have run since their stacks were walked.
    pub(super) fn note_moves(&mut self) {
        for thread in &mut self.threads {
            thread.has_moved |= threads::cpu_time(thread.id) != thread.cpu_time;
        }
    }

    /// The kind of a root, the frames that name the place at this distance from its start, and its thread.
    pub(super) fn describe(
        &self,
        index: usize,
        distance: usize,
    ) -> (HolderKind, Vec<RawFrame>, ThreadId) {
        match self.all[index].kind {
            RootKind::Static { module } => {
                (HolderKind::Static, vec![self.statics[module].frame_at(distance)], 0)
            }
            RootKind::ThreadLocal { module } => {
                (HolderKind::ThreadLocal, vec![self.thread_locals[module].frame_at(distance)], 0)
            }
            RootKind::Frame { thread, depth } if !self.threads[thread].has_moved => {
                (HolderKind::Frame, self.threads[thread].raw_frames().split_off(depth), 0)
            }
            RootKind::Frame { thread, .. }
            | RootKind::Stack { thread }
            | RootKind::DeadFrames { thread } => {
                (HolderKind::Thread, Vec::new(), self.threads[thread].id)
            }
            RootKind::EndedStack { .. } | RootKind::Own => (HolderKind::Unrecorded, Vec::new(), 0),
        }
    }

    fn add(&mut self, addresses: Range<usize>, kind: RootKind) {
        if !addresses.is_empty() {
            self.all.push(Root { addresses, kind });
        }
    }

    fn add_thread(&mut self, host: HostThread, known: Option<&KnownThread>) {
        let (thread, frames) = (self.threads.len(), &host.frames);
        let mut stack = known.map_or(0..0, |known| known.stack.clone());
        for module in 0..self.thread_locals.len() {
            let Range { start, end } = self.thread_locals[module].addresses;
            let Some(KnownThread { control_block, .. }) = known else { break };
            let addresses = control_block.wrapping_add(start)..control_block.wrapping_add(end);
            if stack.contains(&addresses.start) {
                stack.end = addresses.start;
            }
            self.add(addresses, RootKind::ThreadLocal { module });
        }
        let lowest = match (host.callers_stack, frames.first()) {
            (Some(CallersStack::From(address)), _) if stack.contains(&address) => address,
            (_, Some(&(_, sp))) => sp.saturating_sub(RED_ZONE),
            (_, None) => 0,
        };
        // A thread that is on a coroutine's stack, or on a spare one, may be anywhere on its own.
        let is_at_home = stack.contains(&lowest);
        let outermost = frames.iter().map(|&(_, sp)| sp).filter(|sp| stack.contains(sp)).max();
        let rest = outermost.filter(|_| is_at_home).map_or(stack.start, |sp| sp.max(lowest));
        for depth in (0..frames.len().saturating_sub(1)).rev() {
            let start =
                if depth == 0 { frames[0].1.saturating_sub(RED_ZONE) } else { frames[depth].1 };
            let end = frames[depth + 1].1;
            if is_at_home && stack.contains(&start) && stack.contains(&end) {
                self.add(start.max(lowest)..end, RootKind::Frame { thread, depth });
            } else if !is_at_home && end.wrapping_sub(start) <= LARGEST_FRAME {
                self.add(start..end, RootKind::Frame { thread, depth });
            }
        }
        let first_walked = frames.iter().map(|&(_, sp)| sp).find(|sp| stack.contains(sp));
        if is_at_home {
            // The walk may have begun elsewhere, or have ended early.
            self.add(lowest..first_walked.unwrap_or(rest), RootKind::Stack { thread });
            self.add(stack.start..lowest, RootKind::DeadFrames { thread });
        }
        self.add(
            if is_at_home && outermost.is_none() { lowest } else { rest }..stack.end,
            RootKind::Stack { thread },
        );
        self.threads.push(host);
    }
}

/// Finds the roots. It keeps the unwind rules that it has met.
#[derive(Default)]
pub(super) struct Finder(FrameFinder);

impl Finder {
    pub(super) fn find(
        &mut self,
        heap: &LiveHeap,
        (caller, callers_stack): (ThreadId, CallersStack),
    ) -> io::Result<Roots> {
        let (statics, thread_locals) = (variables::statics(), variables::thread_locals());
        let mut roots = Roots { all: Vec::new(), threads: Vec::new(), statics, thread_locals };
        for module in 0..roots.statics.len() {
            roots.add(roots.statics[module].addresses.clone(), RootKind::Static { module });
        }
        let (mut known, mut are_all_placed) = (heap.threads.all(), true);
        let mut stack_pointers = Vec::new();
        for id in threads::of_host()? {
            let callers_stack = (id == caller).then_some(callers_stack);
            if id == caller {
                wait_until(|| !matches!(threads::activity(id), Ok(Activity::Running)));
            }
            let (cpu_time, activity) = (threads::cpu_time(id), threads::activity(id));
            let call: Option<BlockedCall> = match activity {
                Ok(Activity::Ended) => continue,
                Ok(Activity::Blocked(call)) => Some(call),
                Ok(Activity::Running) | Err(_) => None,
            };
            let frames = call.map_or_else(Vec::new, |call| self.0.frames(call));
            let place =
                known.iter().position(|known| known.id == id).map(|at| known.swap_remove(at));
            are_all_placed &= place.is_some() || call.is_some();
            stack_pointers.extend(call.map(|call| call.sp));
            let host =
                HostThread { id, callers_stack, has_moved: frames.is_empty(), cpu_time, frames };
            roots.add_thread(host, place.as_ref());
        }
        // The C library keeps the stacks of threads that have ended, and gives them to new ones.
        for KnownThread { stack, control_block, .. } in known.into_iter().filter(|_| are_all_placed)
        {
            if stack.contains(&control_block) && !stack_pointers.iter().any(|sp| stack.contains(sp))
            {
                roots.add(stack.start..control_block, RootKind::EndedStack { control_block });
            }
        }
        for addresses in own_memory::mappings().into_iter().chain([thread_stack::bounds()]) {
            roots.add(addresses, RootKind::Own);
        }
        Ok(roots)
    }
}
