//! One thread's guest state and labels. Runs in the signal handler and the allocator hook.
//!
//! Only the thread itself and its signal handlers change the entries. So compiler fences order the
//! stores: an entry is written before `top` moves past it, and a handler never sees half a frame.

use std::ptr;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicUsize, compiler_fence};

use stackspy_process::gate;
use stackspy_process::inline::Cell;
use stackspy_process::os::{self, ThreadExit};

use super::runtime::Runtime;
use crate::RawFrame;

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct PushedFrame {
    pub(crate) frame: RawFrame,
    /// The stack pointer of the native function that pushed the frame.
    pub(crate) anchor: usize,
}

pub(crate) struct Thread {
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
    /// How many runtimes there are, and how many of them have a callback. Samplers read both.
    pub(super) runtime_count: AtomicU32,
    pub(super) callback_count: AtomicU32,
    has_exited: Cell<bool>,
    /// How many frames the allocator wants from the next supply.
    pub(super) for_allocator: Cell<usize>,
    /// The low bits are [`ActiveLabels`](crate::labels::ActiveLabels).
    pub(crate) labels: Cell<u64>,
    shard: Cell<usize>,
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
            runtime_count: AtomicU32::new(0),
            callback_count: AtomicU32::new(0),
            has_exited: Cell::new(false),
            for_allocator: Cell::new(0),
            labels: Cell::new(0),
            shard: Cell::new(0),
        }
    };
}

static THREAD_EXIT: ThreadExit = ThreadExit::new(|| {
    let thread = this_thread();
    thread.has_exited.set(true);
    directory::withdraw();
    thread.move_to(Box::default());
});

stackspy_process::if_fast_walker!({
    use super::directory;
} else {
    /// Without a sampler, nothing looks at a thread from outside.
    mod directory {
        pub(super) fn announce(_address: usize, _may_list: bool) {}
        pub(super) fn withdraw() {}
        pub(super) fn keep_out() -> impl Sized {}
    }
});

#[inline(always)]
pub(crate) fn this_thread<'a>() -> &'a Thread {
    // SAFETY: The value has no destructor, so it lives as long as the thread, and the reference
    // cannot leave the thread, as `Thread` is not `Sync`.
    unsafe { &*THREAD.with(|thread| thread as *const Thread) }
}

impl Thread {
    pub(super) fn announce(&self) {
        os::stay_loaded();
        THREAD_EXIT.arm();
        directory::announce(ptr::from_ref(self).expose_provenance(), !self.has_exited.get());
    }

    /// A number that tells this thread from the last few that entered labels; 0 until it has
    /// entered any.
    #[inline(always)]
    pub(crate) fn shard(&self) -> usize {
        self.shard.get()
    }

    #[cold]
    pub(crate) fn announce_labels(&self) {
        static LABELLED_THREADS: AtomicUsize = AtomicUsize::new(1);
        let _in_hook = gate::in_hook();
        self.shard.set(LABELLED_THREADS.fetch_add(1, Relaxed));
        self.announce();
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
        let _in_hook = gate::in_hook();
        if self.base.get().is_null() {
            self.announce();
        }
        // The buffer is zeroed, so that a sampler which looks from outside finds a valid frame in
        // any place.
        self.move_to(Box::new_zeroed_slice((self.entries().len() * 2).max(64)));
    }

    /// Moves as many entries as fit into `buffer`, and frees the old one.
    fn move_to(&self, buffer: Box<[std::mem::MaybeUninit<PushedFrame>]>) {
        let _in_hook = gate::in_hook();
        let (old_base, old_limit, capacity) = (self.base.get(), self.limit.get(), buffer.len());
        let base = if capacity == 0 {
            ptr::null_mut()
        } else {
            Box::into_raw(buffer).cast::<PushedFrame>()
        };
        let _kept_out = directory::keep_out();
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

/// Where a native frame lies.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Position {
    /// The start of the frame's fiber; 0 on the thread's own stack. Addresses tell an order only
    /// within one stack.
    pub(crate) fiber: usize,
    pub(crate) sp: usize,
}

impl Position {
    pub(crate) const OUTSIDE_ALL: Self = Self::on_own_stack(usize::MAX);

    pub(crate) const fn on_own_stack(sp: usize) -> Self {
        Self { fiber: 0, sp }
    }
}

/// Hands out pushed frames, innermost first, at their places among the native ones.
pub(crate) struct PushedFrameMerger<'a>(pub(crate) &'a [PushedFrame]);

impl PushedFrameMerger<'_> {
    /// Emits the frames that lie inside the native frame at this position.
    #[inline(always)]
    pub(crate) fn inside(&mut self, at: Position, mut emit: impl FnMut(RawFrame) -> bool) {
        while let [outer @ .., entry] = self.0
            && entry.anchor <= at.sp
            && entry.anchor >= at.fiber
        {
            self.0 = if emit(entry.frame) { outer } else { &[] };
        }
    }

    /// Emits the frames that are left.
    pub(crate) fn rest(&mut self, emit: impl FnMut(RawFrame) -> bool) {
        self.inside(Position::OUTSIDE_ALL, emit);
    }
}
