//! Guest stacks that a runtime supplies at its next safe point.
//! Asking for one runs in the signal handler and the allocator hook.

use std::cell::Cell;
use std::ffi::c_void;
use std::fmt;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::compiler_fence;

use once_cell::race::OnceBox;
use stackspy_process::{gate, inline, own_work};

use super::GuestFrame;
use super::runtime::{MOST_FRAMES, Runtime, Wake};
use super::stack_reading::{Occasion, StackReading};
use super::thread::{Thread, this_thread};
use crate::store::NEVER_SUPPLIED;
use crate::{Mark, RawFrame};

type ForSamplers = fn(u32, &[RawFrame]);
type ForAllocator = fn(&[RawFrame]);

static SAMPLERS: OnceBox<ForSamplers> = OnceBox::new();
static ALLOCATOR: OnceBox<ForAllocator> = OnceBox::new();

/// Sets who receives a supplied stack, with its ticket, if samples wait for it.
pub fn send_supplied_stacks_to_samplers(receive: ForSamplers) {
    SAMPLERS.get_or_init(|| Box::new(receive));
}

/// Sets who receives a supplied stack if allocations wait for it.
pub fn send_supplied_stacks_to_allocator(receive: ForAllocator) {
    ALLOCATOR.get_or_init(|| Box::new(receive));
}

/// Asks this thread's deferred runtimes for at least this many frames.
#[inline]
pub fn ask_for_allocation(frames: usize) {
    let thread = this_thread();
    thread.for_allocator.set(thread.for_allocator.get().max(frames));
    // The runtimes are woken each time, since one may have been unable to act on the last call.
    thread.wake_runtimes();
}

impl Thread {
    pub(super) fn wake_runtimes(&self) {
        let mut next = self.runtimes.get();
        // SAFETY: A node is unlinked before it is freed, and `with_callback` vouches for the call.
        unsafe {
            while let Some(runtime) = next.as_ref() {
                if let Some((wake, data)) = runtime.wake {
                    wake(data);
                }
                next = runtime.next.get();
            }
        }
    }
}

/// Connects a runtime on this thread whose stack can be read only at safe points.
///
/// While this value exists, the thread's samples and allocations wait for the next
/// [`supply`](Self::supply). Any that still wait at the end are marked `[guest stack unknown]`.
///
/// ```
/// # mod stackspy { pub use {stackspy_model::*, stackspy_stacks::{guest, labels::*}}; }
/// use stackspy::guest::{DeferredStack, GuestFrame};
///
/// let deferred = DeferredStack::new();
/// let call_stack = vec![GuestFrame::new("main", None), GuestFrame::new("work", None)];
/// // At each safe point, and before each call and return:
/// if deferred.is_wanted() {
///     deferred.supply(call_stack.iter().rev().copied());
/// }
/// ```
pub struct DeferredStack(NonNull<Runtime>);

impl DeferredStack {
    /// Connects a runtime that polls [`is_wanted`](Self::is_wanted).
    #[expect(clippy::new_without_default, reason = "it changes how the thread is recorded")]
    pub fn new() -> Self {
        Self::link(None)
    }

    /// Connects a runtime that must be told: `wake(data)` is called when its stack is wanted.
    ///
    /// For that, a sampler on the wall clock signals the thread once in each wait, which ends a
    /// call that does not restart with `EINTR`.
    ///
    /// # Safety
    /// `wake` runs on this thread, in a signal handler or inside the allocator, between any two
    /// instructions. It must be async-signal-safe, and sound to call with `data` until the result
    /// is dropped, or for good if that is leaked.
    pub unsafe fn with_callback(
        wake: unsafe extern "C" fn(*mut c_void),
        data: *mut c_void,
    ) -> Self {
        Self::link(Some((wake, data)))
    }

    fn link(wake: Option<(Wake, *mut c_void)>) -> Self {
        let thread = this_thread();
        let runtime = Runtime {
            next: inline::Cell::new(thread.runtimes.get()),
            reader: inline::Cell::new(None),
            wake,
            buffer: Cell::default(),
        };
        let runtime = NonNull::from(Box::leak(own_work(|| Box::new(runtime))));
        thread.announce();
        compiler_fence(SeqCst);
        thread.runtimes.set(runtime.as_ptr());
        thread.runtime_count.fetch_add(1, Relaxed);
        thread.callback_count.fetch_add(wake.is_some().into(), Relaxed);
        compiler_fence(SeqCst);
        let deferred = Self(runtime);
        if deferred.is_wanted() {
            thread.wake_runtimes();
        }
        deferred
    }

    /// Lets the runtime tell its stack at once, wherever it can. Then nothing waits.
    ///
    /// `read(data, reading)` gives the frames to `reading` and returns true. If the runtime is not
    /// running, it gives none. If its stack cannot be read just now, it returns false, and the
    /// stack is asked for as before. A reader also keeps the runtime's frames in stacks that
    /// another runtime, which it has called, supplies.
    ///
    /// # Safety
    /// `read` runs on this thread: inside the allocator, where it may allocate but must take no
    /// lock that allocating code holds; or [in a signal handler](StackReading::is_in_signal), where
    /// it must be async-signal-safe. It must be sound to call with `data` until the result is
    /// dropped, or for good if that is leaked.
    #[must_use]
    pub unsafe fn with_reader(
        self,
        read: unsafe fn(*mut c_void, &mut StackReading<'_>) -> bool,
        data: *mut c_void,
    ) -> Self {
        // SAFETY: The node lives as long as `self`.
        let runtime = unsafe { self.0.as_ref() };
        // The runtime is out of the list meanwhile, so that a handler never sees the reader without
        // its data.
        let thread = this_thread();
        let first = thread.runtimes.replace(ptr::null());
        compiler_fence(SeqCst);
        runtime.reader.set(Some((read, data)));
        compiler_fence(SeqCst);
        thread.runtimes.set(first);
        self
    }

    /// Whether samples or allocations wait for the stack. It costs two loads.
    #[inline]
    pub fn is_wanted(&self) -> bool {
        let thread = this_thread();
        thread.ticket.load(Relaxed) != 0 || thread.for_allocator.get() != 0
    }

    /// Gives the guest stack, innermost frame first, to all that waits. Frames are taken only as
    /// far as needed, and what the iterator allocates is not recorded.
    pub fn supply(&self, frames: impl IntoIterator<Item = GuestFrame>) {
        let thread = this_thread();
        let ticket =
            if thread.ticket.load(Relaxed) == 0 { 0 } else { thread.ticket.swap(0, Relaxed) };
        let for_allocator = thread.for_allocator.replace(0).min(MOST_FRAMES);
        let wanted = if ticket == 0 { for_allocator } else { MOST_FRAMES };
        let _own_work = gate::own_work();
        // SAFETY: The node lives as long as `self`.
        let runtime = unsafe { self.0.as_ref() };
        let mut stack = runtime.buffer.take();
        stack.clear();
        stack.push(RawFrame::mark(Mark::Supplied));
        let (mut frames, mut taken, mut allocators_end) = (frames.into_iter(), 0, usize::MAX);
        while taken < wanted
            && let Some(GuestFrame(frame)) = frames.next()
        {
            stack.push(frame);
            taken += usize::from(!frame.is_native_call());
            if taken == for_allocator {
                allocators_end = allocators_end.min(stack.len());
            }
        }
        if taken == MOST_FRAMES {
            stack.push(RawFrame::mark(Mark::Cut));
        } else if taken < wanted && thread.runtime_count.load(Relaxed) > 1 {
            // Any other runtime that is running has called this one.
            stack.reserve(MOST_FRAMES);
            let is_other = |other| !ptr::eq(other, runtime);
            thread.read_runtimes(is_other, (Occasion::Call, wanted - taken), &mut stack);
        }
        if let Some(receive) = SAMPLERS.get().filter(|_| ticket != 0) {
            receive(ticket, &stack);
            // A sample that has come meanwhile has this stack too. Left waiting, it would charge our
            // time to the function that runs next. One more round is all, so that the runtime gets on.
            if let late @ 1.. = thread.ticket.swap(0, Relaxed) {
                receive(late, &stack);
            }
        }
        if let Some(receive) = ALLOCATOR.get().filter(|_| for_allocator != 0) {
            receive(&stack[..allocators_end.min(stack.len())]);
        }
        runtime.buffer.set(stack);
    }
}

impl Drop for DeferredStack {
    fn drop(&mut self) {
        let thread = this_thread();
        let mut link = &thread.runtimes;
        // SAFETY: Our node is in this thread's list, whose nodes are all alive. It is freed only
        // after it is unlinked.
        unsafe {
            while !ptr::eq(link.get(), self.0.as_ptr()) {
                link = &(*link.get()).next;
            }
            link.set(self.0.as_ref().next.get());
            thread.runtime_count.fetch_sub(1, Relaxed);
            thread.callback_count.fetch_sub(self.0.as_ref().wake.is_some().into(), Relaxed);
            compiler_fence(SeqCst);
            own_work(|| drop(Box::from_raw(self.0.as_ptr())));
        }
        // What still waits must not be given to a later runtime.
        if thread.runtimes.get().is_null() {
            thread.ticket.store(0, Relaxed);
            if let Some(receive) = ALLOCATOR.get().filter(|_| thread.for_allocator.replace(0) != 0)
            {
                receive(NEVER_SUPPLIED);
            }
        }
    }
}

impl fmt::Debug for DeferredStack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeferredStack").field("is_wanted", &self.is_wanted()).finish()
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    thread_local! {
        static RECEIVED: RefCell<Vec<(u32, Vec<RawFrame>)>> = RefCell::default();
    }

    #[test]
    fn a_sample_that_comes_during_a_supply_gets_its_stack_and_cannot_prolong_it_for_ever() {
        send_supplied_stacks_to_samplers(|ticket, frames| {
            RECEIVED.with_borrow_mut(|all| all.push((ticket, frames.to_vec())));
            this_thread().ticket.store(ticket + 1, Relaxed);
        });
        let (deferred, caller) = (DeferredStack::new(), GuestFrame::new("caller", None));
        this_thread().ticket.store(1, Relaxed);
        deferred.supply([caller]);
        let stack = vec![RawFrame::mark(Mark::Supplied), caller.0];
        assert_eq!(RECEIVED.take(), [(1, stack.clone()), (2, stack)]);
        assert!(deferred.is_wanted());
    }
}
