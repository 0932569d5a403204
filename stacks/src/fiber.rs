//! Stacks that a runtime has made, and their links to the stacks that resumed them.
//! [`Parent::get`] runs in the signal handler and the allocator hook.

use std::fmt;
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::ranges::{Ranges, Registration};
use crate::unwind::Registers;

pub(crate) static FIBERS: Ranges<Parent> = Ranges::new();

/// The registers of the call that is resuming a fiber.
#[derive(Default)]
pub(crate) struct Parent {
    /// The call's return address; 0 while no call is resuming the fiber.
    pc: AtomicUsize,
    sp: AtomicUsize,
    fp: AtomicUsize,
}

impl Parent {
    pub(crate) fn get(&self) -> Option<Registers> {
        let pc = self.pc.load(Acquire);
        (pc != 0).then(|| Registers::from_words([pc, self.sp.load(Relaxed), self.fp.load(Relaxed)]))
    }
}

/// Lets samples and allocations be traced on a stack that is not a thread's, until it is dropped.
///
/// A walk goes on from the fiber to the stack that resumed it, on any thread. It finds that link
/// in the unwind tables of the fiber's first frame, which corosensei and wasmtime have. For a
/// fiber without such tables, switch to it inside [`resume`](Self::resume).
///
/// ```
/// # mod stackspy { pub use {stackspy_model::*, stackspy_stacks::{guest, labels::*}}; }
/// let mut stack = vec![0u8; 64 << 10];
/// let bounds = stack.as_mut_ptr_range();
/// // SAFETY: The fiber is dropped before the stack.
/// let fiber = unsafe { stackspy::guest::Fiber::register(bounds.start.addr()..bounds.end.addr()) };
/// # let switch_to = |_: &mut [u8]| ();
/// fiber.resume(|| switch_to(&mut stack));
/// ```
#[must_use = "the stack is unknown again when this is dropped"]
pub struct Fiber(Registration<Parent>);

impl Fiber {
    /// Registers the addresses of a stack, without its guard page.
    ///
    /// # Safety
    /// The addresses must stay readable until the result is dropped, or for good if that is leaked.
    pub unsafe fn register(stack: Range<usize>) -> Self {
        Self(FIBERS.insert(stack, Parent::default()))
    }

    /// Calls `switch`, which runs the fiber until it yields. Meanwhile the caller is its parent.
    #[inline(never)]
    pub fn resume<T>(&self, switch: impl FnOnce() -> T) -> T {
        struct Linked<'a>(&'a Parent);

        impl Drop for Linked<'_> {
            fn drop(&mut self) {
                self.0.pc.store(0, Release);
            }
        }
        let (parent, [pc, sp, fp]) = (&self.0.entry().value, Registers::here().words());
        parent.sp.store(sp, Relaxed);
        parent.fp.store(fp, Relaxed);
        parent.pc.store(pc, Release);
        let _linked = Linked(parent);
        switch()
    }
}

impl fmt::Debug for Fiber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Fiber({:#x?})", self.0.entry().range)
    }
}
