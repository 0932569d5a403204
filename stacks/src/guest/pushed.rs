//! The guest stack that a runtime keeps up to date itself.

use std::marker::PhantomData;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::compiler_fence;

use stackspy_process::Unrecorded;

use super::GuestFrame;
use super::thread::{PushedFrame, this_thread};
use crate::RawFrame;
use crate::unwind::stack_pointer;

/// Pushes a frame on this thread's guest stack.
///
/// Among the native frames, the frame appears just inside the calling function. So call this from
/// the function that goes on to run the guest code, and not from a helper that returns first.
#[inline(always)]
pub fn push(frame: GuestFrame) {
    let thread = this_thread();
    if thread.top.get() == thread.limit.get() {
        thread.grow();
    }
    let top = thread.top.get();
    // SAFETY: `top` is below `limit`, in the thread's buffer.
    unsafe {
        top.write(PushedFrame { frame: frame.0, anchor: stack_pointer() });
        compiler_fence(SeqCst);
        thread.top.set(top.add(1));
    }
    compiler_fence(SeqCst);
}

/// [Pushes](push) a frame from a hook that returns before the guest code runs.
///
/// The frame appears just inside the [declared](super::declare_interpreter) function that called
/// the hook. Allocations under it are captured with whole stacks.
#[inline(always)]
pub fn push_from_hook(frame: GuestFrame) {
    push(GuestFrame(frame.0.pushed_by_hook()));
}

/// Pops the top frame, if there is one.
#[inline(always)]
pub fn pop() {
    let thread = this_thread();
    compiler_fence(SeqCst);
    let top = thread.top.get();
    if top != thread.base.get() {
        thread.top.set(top.wrapping_sub(1));
    }
    compiler_fence(SeqCst);
}

/// The number of frames on this thread's guest stack.
#[inline]
pub fn depth() -> usize {
    this_thread().entries().len()
}

/// Pops frames until at most `depth` are left. Call this after an error that skips the returns of
/// guest calls.
#[inline]
pub fn truncate(depth: usize) {
    let thread = this_thread();
    if depth < thread.entries().len() {
        thread.top.set(thread.base.get().wrapping_add(depth));
        compiler_fence(SeqCst);
    }
}

#[inline(always)]
fn change_top(change: impl FnOnce(RawFrame) -> RawFrame) {
    let thread = this_thread();
    if thread.top.get() != thread.base.get() {
        // SAFETY: The entry below `top` is initialised. One aligned store is whole to a handler.
        unsafe {
            let frame = &raw mut (*thread.top.get().sub(1)).frame;
            frame.write_volatile(change(*frame));
        }
    }
}

/// Replaces the top frame, if there is one. A tail call does this.
#[inline]
pub fn replace_top(frame: GuestFrame) {
    change_top(|_| frame.0);
}

/// Changes the tier of the top frame while it runs, as on-stack replacement does.
#[inline]
pub fn set_tier(tier: u8) {
    change_top(|frame| frame.with_tier(tier));
}

/// Pops a guest frame when dropped. See [`GuestFrame::enter`].
#[derive(Debug)]
#[must_use = "the frame is popped when this is dropped"]
pub struct FrameGuard(PhantomData<*const ()>);

impl GuestFrame {
    /// [Pushes](push) the frame until the guard is dropped.
    #[inline(always)]
    pub fn enter(self) -> FrameGuard {
        push(self);
        FrameGuard(PhantomData)
    }
}

impl Drop for FrameGuard {
    #[inline(always)]
    fn drop(&mut self) {
        pop();
    }
}

/// The guest frames of a suspended coroutine. The coroutine may be resumed on any thread.
///
/// ```
/// # mod stackspy { pub use {stackspy_model::*, stackspy_stacks::{guest, labels::*}}; }
/// use stackspy::guest::{self, Coroutine, GuestFrame};
///
/// let mut coroutine = Coroutine::new();
/// let running = coroutine.resume();
/// guest::push(GuestFrame::new("producer", None));
/// drop(running); // It yields, and takes its frames along.
/// assert_eq!(guest::depth(), 0);
/// let _running = coroutine.resume();
/// assert_eq!(guest::depth(), 1);
/// ```
#[derive(Debug, Default)]
pub struct Coroutine {
    frames: Unrecorded<Vec<GuestFrame>>,
}

impl Coroutine {
    /// A coroutine without frames.
    pub fn new() -> Self {
        Self::default()
    }

    /// Swaps the coroutine's frames in, above those of its resumer and anchored in the calling
    /// function. Dropping the guard swaps out whatever it has on the stack by then.
    #[inline(always)]
    pub fn resume(&mut self) -> Resumed<'_> {
        let resumer_depth = depth();
        for &frame in self.frames.iter() {
            push(frame);
        }
        Resumed { coroutine: self, resumer_depth, _this_thread: PhantomData }
    }
}

/// A coroutine whose frames are on this thread's guest stack. See [`Coroutine::resume`].
#[derive(Debug)]
#[must_use = "the coroutine's frames are swapped out when this is dropped"]
pub struct Resumed<'a> {
    coroutine: &'a mut Coroutine,
    resumer_depth: usize,
    _this_thread: PhantomData<*const ()>,
}

impl Drop for Resumed<'_> {
    fn drop(&mut self) {
        self.coroutine.frames.update(|frames| {
            frames.clear();
            frames.reserve(depth().saturating_sub(self.resumer_depth));
            let own = this_thread().entries().iter().skip(self.resumer_depth);
            frames.extend(own.map(|entry| GuestFrame(entry.frame)));
        });
        truncate(self.resumer_depth);
    }
}
