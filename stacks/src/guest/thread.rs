//! One thread's guest state. Runs in the signal handler and the allocator hook.
//!
//! Only the thread itself and its signal handlers touch it. So compiler fences order the stores:
//! an entry is written before `top` moves past it, and a handler never sees half a frame.

use std::ptr;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, compiler_fence};

use stackspy_process::gate;
use stackspy_process::inline::Cell;
use stackspy_process::os::{ThreadExit, ThreadSlot};

use super::deferred::Runtime;
use crate::RawFrame;

#[derive(Clone, Copy, Debug)]
pub(crate) struct PushedFrame {
    pub(crate) frame: RawFrame,
    /// The stack pointer of the native function that pushed it.
    pub(crate) anchor: usize,
}

pub(super) struct Thread {
    /// `base..top` are the entries, in a boxed slice that ends at `limit`; all null at first.
    pub(super) top: Cell<*mut PushedFrame>,
    pub(super) limit: Cell<*mut PushedFrame>,
    pub(super) base: Cell<*mut PushedFrame>,
    /// While the entries move to a larger buffer: where a handler finds them.
    moving: Cell<*const &'static [PushedFrame]>,
    /// The deferred runtimes, newest first.
    pub(super) runtimes: Cell<*const Runtime>,
    /// The number under which samples wait for the next supply; 0 if none does.
    pub(super) ticket: AtomicU32,
    tickets_issued: Cell<u32>,
    /// How many frames the allocator wants from the next supply.
    pub(super) for_allocator: Cell<usize>,
}

thread_local! {
    static THREAD: Thread = const {
        Thread {
            top: Cell::new(ptr::null_mut()),
            limit: Cell::new(ptr::null_mut()),
            base: Cell::new(ptr::null_mut()),
            moving: Cell::new(ptr::null()),
            runtimes: Cell::new(ptr::null()),
            ticket: AtomicU32::new(0),
            tickets_issued: Cell::new(0),
            for_allocator: Cell::new(0),
        }
    };
}

/// The address of the thread's state, once it has any. A handler must not use the thread-local:
/// in a library that was loaded late, its first use allocates.
static FOR_HANDLER: ThreadSlot = ThreadSlot::new();
static THREAD_EXIT: ThreadExit = ThreadExit::new(|| this_thread().move_to(Box::default()));

#[inline(always)]
pub(super) fn this_thread<'a>() -> &'a Thread {
    // SAFETY: The value has no destructor, so it lives as long as the thread, and the reference
    // cannot leave the thread, as `Thread` is not `Sync`.
    unsafe { &*THREAD.with(|thread| thread as *const Thread) }
}

impl Thread {
    pub(super) fn announce(&self) {
        FOR_HANDLER.prepare();
        FOR_HANDLER.set(ptr::from_ref(self).expose_provenance(), false);
    }

    /// The entries, outermost first. Do not keep them across a change of the stack.
    #[inline]
    pub(super) fn entries(&self) -> &[PushedFrame] {
        // SAFETY: `moving` points to a local of the `move_to` that we interrupted, and otherwise
        // `base..top` is initialised.
        unsafe {
            match (self.moving.get().as_ref(), self.base.get()) {
                (Some(entries), _) => entries,
                (None, base) if base.is_null() => &[],
                (None, base) => {
                    std::slice::from_raw_parts(base, self.top.get().offset_from_unsigned(base))
                }
            }
        }
    }

    #[cold]
    #[inline(never)]
    pub(super) fn grow(&self) {
        let _shut = gate::shut();
        if self.base.get().is_null() {
            self.announce();
            THREAD_EXIT.arm();
        }
        self.move_to(Box::new_uninit_slice((self.entries().len() * 2).max(64)));
    }

    /// Moves as many entries as fit into `buffer`, and frees the old one.
    fn move_to(&self, buffer: Box<[std::mem::MaybeUninit<PushedFrame>]>) {
        let _shut = gate::shut();
        let (old_base, old_limit, capacity) = (self.base.get(), self.limit.get(), buffer.len());
        let base = if capacity == 0 {
            ptr::null_mut()
        } else {
            Box::into_raw(buffer).cast::<PushedFrame>()
        };
        let entries = self.entries();
        let kept = entries.len().min(capacity);
        // SAFETY: `kept` entries fit both buffers. A handler reads the old one until `moving` is
        // cleared, and only then is it freed, as the boxed slice that it was.
        unsafe {
            ptr::copy_nonoverlapping(
                entries.as_ptr(),
                if kept == 0 { ptr::dangling_mut() } else { base },
                kept,
            );
            self.moving.set((&raw const entries).cast());
            compiler_fence(SeqCst);
            self.base.set(base);
            self.top.set(base.add(kept));
            self.limit.set(base.add(capacity));
            compiler_fence(SeqCst);
            self.moving.set(ptr::null());
            compiler_fence(SeqCst);
            if !old_base.is_null() {
                let old = ptr::slice_from_raw_parts_mut(
                    old_base,
                    old_limit.offset_from_unsigned(old_base),
                );
                drop(Box::from_raw(old as *mut [std::mem::MaybeUninit<PushedFrame>]));
            }
        }
    }
}

/// Whether this thread has pushed frames or a deferred runtime.
#[inline(always)]
pub fn is_present() -> bool {
    let thread = this_thread();
    thread.top.get() != thread.base.get() || thread.runtimes.get() as usize != 0
}

/// Lends this thread's pushed frames, outermost first, to `read`, which must not change them.
#[inline(always)]
pub(crate) fn with_pushed<T>(read: impl FnOnce(&[PushedFrame]) -> T) -> T {
    read(this_thread().entries())
}

/// Whether this thread has a deferred runtime.
#[inline(always)]
pub fn is_deferred() -> bool {
    !this_thread().runtimes.get().is_null()
}

/// The guest state of the thread that a signal handler has interrupted.
pub struct Interrupted(*const Thread);

impl Interrupted {
    /// That of this thread.
    #[inline]
    pub fn thread() -> Self {
        Self(ptr::with_exposed_provenance(FOR_HANDLER.get()))
    }

    fn state(&self) -> Option<&Thread> {
        // SAFETY: The pointer is null or to this thread's state, and `self` is not `Send`.
        unsafe { self.0.as_ref() }
    }

    /// The pushed frames.
    #[inline]
    pub fn merger(&self) -> Merger<'_> {
        Merger(self.state().map_or(&[], Thread::entries))
    }

    /// Asks the thread's deferred runtimes for their stack. Returns the ticket that it will be
    /// supplied under, or 0 if there is no such runtime.
    #[inline]
    pub fn ask_for_stack(&self) -> u32 {
        let Some(thread) = self.state().filter(|thread| !thread.runtimes.get().is_null()) else {
            return 0;
        };
        if thread.ticket.load(Relaxed) == 0 {
            thread.tickets_issued.set(thread.tickets_issued.get().checked_add(1).unwrap_or(1));
            thread.ticket.store(thread.tickets_issued.get(), Relaxed);
        }
        thread.wake_runtimes();
        thread.ticket.load(Relaxed)
    }
}

/// Hands out pushed frames, innermost first, at their places among the native ones.
pub struct Merger<'a>(pub(crate) &'a [PushedFrame]);

impl Merger<'_> {
    /// Emits the frames that lie inside the native frame with this stack pointer.
    #[inline(always)]
    pub fn inside(&mut self, sp: usize, mut emit: impl FnMut(RawFrame) -> bool) {
        while let [outer @ .., entry] = self.0
            && entry.anchor <= sp
        {
            self.0 = if emit(entry.frame) { outer } else { &[] };
        }
    }

    /// Emits the frames that are left.
    pub fn rest(&mut self, emit: impl FnMut(RawFrame) -> bool) {
        self.inside(usize::MAX, emit);
    }
}
