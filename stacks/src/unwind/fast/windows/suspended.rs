//! Suspends another thread, and walks its stack.
//!
//! Hazard: the thread may hold any lock, the heap's and the loader's among them. So all that a walk
//! needs is locked or allocated before, and nothing may panic meanwhile.

use std::ops::Range;

use stackspy_process::threads::{HostThread, Suspended, SuspensionPermit};

use super::modules;
use crate::guest::outside::{Copied, GuestStates};
use crate::guest::{Position, PushedFrameMerger};
use crate::labels::ActiveLabels;
use crate::ranges::RangeReader;
use crate::unwind::fast::registers::Registers;
use crate::unwind::fast::rule_cache::Rules;
use crate::unwind::fast::rules::{Code, Standing};
use crate::unwind::fast::walk::{self, KnownStack, WalkEnd, Walker};
use crate::{Mark, RawFrame};

/// What a thread was doing when it was suspended.
pub struct SuspendedStack {
    /// Native and pushed guest frames, innermost first.
    pub frames: Vec<RawFrame>,
    /// The labels that the thread was inside.
    pub labels: ActiveLabels,
    /// The address of the function by which the thread had entered the kernel, if it had.
    pub system_call: Option<usize>,
    /// Whether the program itself keeps the thread suspended.
    pub is_held_by_host: bool,
}

/// Walks the host's threads. Only our own threads may use it.
pub struct SuspendedWalker {
    rules: Rules,
    frames: Vec<RawFrame>,
    guest: Copied,
    limit: usize,
}

impl SuspendedWalker {
    /// A walker that keeps `limit` frames.
    pub fn new(limit: usize) -> Self {
        modules::prepare();
        let (frames, guest) = (Vec::with_capacity(limit + 1), Copied::with_room_for(limit + 1));
        Self { rules: Rules::fixed(7000), frames, guest, limit }
    }

    /// The stack of a thread; `None` if it has ended, or is ending.
    pub fn walk(&mut self, thread: &HostThread) -> Option<SuspendedStack> {
        self.frames.clear();
        let (system_call, is_held_by_host) = {
            let states = GuestStates::lock();
            let permit = SuspensionPermit::take()?;
            let suspended = thread.suspend(&permit)?;
            let _keeps_modules = RangeReader::new();
            states.copy(thread.id(), &mut self.guest);
            self.walk_suspended(&suspended);
            (system_call_at(suspended.pc), suspended.is_held_by_host)
        };
        let mut frames = self.frames.clone();
        if let Some(beyond_limit) = frames.get_mut(self.limit) {
            *beyond_limit = RawFrame::mark(Mark::Cut);
        }
        // Only its own thread may ask a deferred runtime for its frames.
        if self.guest.has_deferred_runtime {
            frames.insert(0, RawFrame::mark(Mark::GuestUnknown));
        }
        Some(SuspendedStack { frames, labels: self.guest.labels, system_call, is_held_by_host })
    }

    fn walk_suspended(&mut self, thread: &Suspended) {
        let mut walker = SuspendedWalk {
            thread,
            stack: None,
            rules: &mut self.rules,
            guest: PushedFrameMerger(&self.guest.pushed),
            frames: Frames { list: &mut self.frames, limit: self.limit },
        };
        walker.change_stack(thread.sp, None);
        let registers = Registers { pc: thread.pc, sp: thread.sp, fp: thread.fp };
        if walk::walk(registers, None, &mut walker) == WalkEnd::Lost {
            walker.frames.push(RawFrame::mark(Mark::Gap));
        }
        walker.guest.rest(|frame| walker.frames.push(frame));
    }
}

/// The start of the system's stub around `pc`, if that has just made its call. The module must be held.
fn system_call_at(pc: usize) -> Option<usize> {
    /// `mov r10, rcx; mov eax, …`, with which each stub begins.
    const STUB_START: [u8; 4] = [0x4c, 0x8b, 0xd1, 0xb8];
    const LONGEST_STUB: usize = 32;
    const RET: u8 = 0xc3;
    let image = modules::locate(pc)?.image;
    let offset = Some(pc - image.range.start).filter(|offset| image.code.contains(offset))?;
    let first = offset.saturating_sub(LONGEST_STUB - 1).max(image.code.start);
    // SAFETY: The caller holds the module.
    let [before @ .., RET] = unsafe { image.bytes() }.get(first..=offset)? else { return None };
    let start = before.windows(STUB_START.len()).rposition(|bytes| bytes == STUB_START)?;
    Some(image.range.start + first + start)
}

/// A list that has room for one frame beyond its limit, and never grows.
struct Frames<'a> {
    list: &'a mut Vec<RawFrame>,
    limit: usize,
}

impl Frames<'_> {
    /// Says whether there is room for more.
    fn push(&mut self, frame: RawFrame) -> bool {
        if self.list.len() <= self.limit {
            self.list.push(frame);
        }
        self.list.len() <= self.limit
    }
}

struct SuspendedWalk<'a> {
    thread: &'a Suspended<'a>,
    /// The stack that the walk is on; `None` if its bounds are not known.
    stack: Option<KnownStack>,
    rules: &'a mut Rules,
    guest: PushedFrameMerger<'a>,
    frames: Frames<'a>,
}

impl Walker for SuspendedWalk<'_> {
    fn read(&mut self, slot: usize) -> Option<usize> {
        self.stack.as_ref()?.read_word(slot)
    }

    fn code_at(&mut self, address: usize, standing: Standing) -> Code {
        self.rules.code_at(address, standing)
    }

    fn frame(&mut self, code: Code, at: Position) -> bool {
        // On a foreign stack, addresses say nothing about the order.
        if self.stack.is_some() {
            self.guest.inside(at, |frame| self.frames.push(frame));
        }
        self.frames.push(code.frame)
    }

    fn change_stack(&mut self, sp: usize, fiber: Option<Range<usize>>) {
        // Reading a fiber's guard page from here would keep its stack from growing.
        let fiber = fiber.map(|fiber| sp..fiber.end);
        // SAFETY: A fiber is readable until the walk ends, and the thread's stack while it is suspended.
        self.stack = self.thread.stack_from(sp).or(fiber).map(|it| unsafe { KnownStack::new(it) });
    }
}
