//! A cell for data that a signal handler or the allocator may want while it is in use.

use std::cell::{Cell, UnsafeCell};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::compiler_fence;

#[derive(Default)]
pub(crate) struct TryCell<T> {
    is_in_use: Cell<bool>,
    value: UnsafeCell<T>,
}

struct Use<'a>(&'a Cell<bool>);

impl Drop for Use<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        compiler_fence(SeqCst);
        self.0.set(false);
    }
}

impl<T> TryCell<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { is_in_use: Cell::new(false), value: value.into() }
    }

    /// Lends the value to `work`; `None` if this call has interrupted another.
    #[inline(always)]
    pub(crate) fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> Option<R> {
        if self.is_in_use.replace(true) {
            return None;
        }
        let _use = Use(&self.is_in_use);
        compiler_fence(SeqCst);
        // SAFETY: The flag keeps out all else on this thread, and the type is not `Sync`.
        Some(work(unsafe { &mut *self.value.get() }))
    }
}
