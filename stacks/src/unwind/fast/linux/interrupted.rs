//! Walks the stack of the thread that a signal has interrupted. Runs in the signal handler.
//!
//! Hazard: the stack pointer may be a coroutine's, whose bounds nobody knows, so only the thread's
//! own stack, its alternate stack and registered fibers are read.

use std::ops::Range;

use stackspy_process::thread_stack;

use super::{abi, modules};
pub use crate::guest::interrupted::interrupted_labels;
use crate::guest::{Position, PushedFrameMerger, ReadStack, Unwinding, interrupted};
use crate::unwind::fast::rule_cache::Rules;
use crate::unwind::fast::rules::{Code, Rule, Standing};
use crate::unwind::fast::walk::{self, KnownStack, WalkEnd, Walker};
use crate::{Mark, RawFrame};

/// What one handler at a time needs for a walk. The walker never allocates once it is made.
pub struct InterruptedWalker {
    recent: Box<Recent>,
    rules: Rules,
    has_met_generated_code: bool,
    guest: ReadStack,
}

const RECENT: usize = 1024;

/// A cache of recently met code. It holds only code that cannot be unloaded, so that a hit needs no
/// module. A handler starts with cold caches, so entries are filled in turn, and those of one stack
/// lie side by side.
struct Recent {
    next: usize,
    /// Indices into the entries, by a hash of the address.
    places: [u16; 2 * RECENT],
    entries: [(usize, Code); RECENT],
}

impl Default for InterruptedWalker {
    fn default() -> Self {
        modules::prepare();
        thread_stack::prepare_for_handlers();
        let (places, entries) = ([0; _], [(0, Code::unknown(0)); _]);
        let recent = Box::new(Recent { next: 0, places, entries });
        let (rules, guest) = (Rules::fixed(7000), ReadStack::default());
        Self { recent, rules, has_met_generated_code: false, guest }
    }
}

impl InterruptedWalker {
    /// Emits native and pushed guest frames, innermost first, for as long as `emit` has room.
    /// It changes `errno`.
    ///
    /// # Safety
    /// `context` must be that of the signal which this thread is handling, and `emit` must push no
    /// guest frames.
    #[inline]
    pub unsafe fn walk(&mut self, context: &libc::ucontext_t, emit: impl FnMut(RawFrame) -> bool) {
        let (registers, link) = abi::interrupted(context);
        self.has_met_generated_code = false;
        // SAFETY: The caller vouches for the context, and neither result outlives this call.
        let (stack, guest) =
            unsafe { (own_stack_around(registers.sp), interrupted::interrupted_frames()) };
        let mut walker = InterruptedWalk {
            context,
            pc: registers.pc,
            stack,
            alternate_stack: None,
            caches: self,
            guest,
            emit,
        };
        let start = context.uc_stack.ss_sp.addr();
        let alternate = start..start.wrapping_add(context.uc_stack.ss_size);
        if stack.is_none() && alternate.contains(&registers.sp) {
            let used = registers.sp.saturating_sub(abi::RED_ZONE).max(start)..alternate.end;
            // SAFETY: The kernel began a handler's frame at that end, and the thread is inside it.
            walker.alternate_stack = Some(unsafe { KnownStack::new(used) });
        }
        if walk::walk(registers, link, &mut walker) == WalkEnd::Lost {
            (walker.emit)(RawFrame::mark(Mark::Gap));
        }
        walker.guest.rest(walker.emit);
    }

    /// After a walk: the stack of this thread's deferred runtimes with a ticket for it, if they can
    /// tell it at once.
    #[inline]
    pub fn read_guest_stack(&mut self) -> Option<(u32, &[RawFrame])> {
        let ticket = interrupted::read_stack(&mut self.guest, self.has_met_generated_code)?;
        Some((ticket, self.guest.frames()))
    }
}

/// The stack pointer of the interrupted code.
#[inline]
pub fn stack_pointer_of(context: &libc::ucontext_t) -> usize {
    abi::interrupted(context).0.sp
}

/// Asks this thread's deferred runtimes for their stack. Returns the ticket that it will be
/// supplied under, or 0 if there is no such runtime.
#[inline]
pub fn ask_for_guest_stack() -> u32 {
    interrupted::ask_for_stack()
}

/// This thread's stack from `sp` on; `None` if `sp` is on some other stack.
///
/// # Safety
/// `sp` must be where a signal has interrupted this thread, or where the thread has resumed a
/// fiber. The result may be used only in the handler of that signal.
unsafe fn own_stack_around(sp: usize) -> Option<KnownStack> {
    // A function that has just restored registers may still need the slots of the red zone.
    let readable = thread_stack::around_interrupted(sp, abi::RED_ZONE)?;
    // SAFETY: The range is readable, and belongs to this running thread.
    Some(unsafe { KnownStack::new(readable) })
}

struct InterruptedWalk<'a, Emit> {
    context: &'a libc::ucontext_t,
    pc: usize,
    /// The stack that the walk is on; `None` if its bounds are not known.
    stack: Option<KnownStack>,
    /// The part of the alternate stack that is in use, while the walk is there.
    alternate_stack: Option<KnownStack>,
    caches: &'a mut InterruptedWalker,
    guest: PushedFrameMerger<'a>,
    emit: Emit,
}

impl<Emit: FnMut(RawFrame) -> bool> Walker for InterruptedWalk<'_, Emit> {
    #[inline(always)]
    fn read(&mut self, slot: usize) -> Option<usize> {
        self.stack.as_ref().or(self.alternate_stack.as_ref())?.read_word(slot)
    }

    #[inline(always)]
    fn code_at(&mut self, address: usize, standing: Standing) -> Code {
        let Recent { next, places, entries } = &mut *self.caches.recent;
        let place = &mut places[(address ^ address >> 11) % (2 * RECENT)];
        let (known_address, known) = entries[*place as usize % RECENT];
        if known_address == address {
            return known;
        }
        let mut code = self.caches.rules.code_at(address, standing);
        let may_be_stub = code.rule == Rule::WithoutTables && address == self.pc;
        // SAFETY: The thread is running this code, which is a module's.
        if may_be_stub && unsafe { abi::is_plt_stub(address) } {
            code.rule = Rule::of_generated(Unwinding::NoFrame);
        }
        if code.is_permanent {
            *next = (*next + 1) % RECENT;
            (*place, entries[*next]) = (*next as u16, (address, code));
        }
        code
    }

    #[inline(always)]
    fn frame(&mut self, code: Code, at: Position) -> bool {
        // On a foreign stack, addresses say nothing about the order.
        if self.stack.is_some() {
            self.guest.inside(at, &mut self.emit);
        }
        self.caches.has_met_generated_code |= code.frame.is_generated();
        (self.emit)(code.frame)
    }

    fn leave_alternate_stack(&mut self, sp: usize) -> bool {
        let leaves = self.alternate_stack.take_if(|stack| !stack.has_word(sp)).is_some();
        if leaves {
            self.change_stack(sp, None);
        }
        leaves
    }

    fn register(&self, number: u16) -> Option<usize> {
        abi::register(self.context, number)
    }

    fn change_stack(&mut self, sp: usize, fiber: Option<Range<usize>>) {
        // SAFETY: A fiber is readable until the walk ends, and this is the thread's handler.
        self.stack = unsafe {
            match fiber {
                Some(fiber) => Some(KnownStack::new(fiber)),
                None => own_stack_around(sp),
            }
        };
    }
}
