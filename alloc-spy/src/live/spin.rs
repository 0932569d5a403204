//! A lock for a few dozen instructions. Runs in the allocator hook.
//!
//! Unlocking is a plain store, which halves the atomic operations of a `Mutex`.

use std::cell::UnsafeCell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use stackspy_process::os::KeepErrno;

/// A spin lock. It is aligned to keep two locks off one cache line.
#[derive(Default)]
#[repr(align(64))]
pub(crate) struct Spin<T> {
    is_locked: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: The flag lets one thread at a time reach the value.
unsafe impl<T: Send> Sync for Spin<T> {}

/// Frees the lock when dropped, also after a panic, which the hook survives.
struct Unlocks<'a>(&'a AtomicBool);

impl Drop for Unlocks<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.store(false, Release);
    }
}

impl<T> Spin<T> {
    /// Runs `work` under the lock. Call it with the gate at `InHook`.
    #[inline(always)]
    pub(crate) fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        if self.is_locked.swap(true, Acquire) {
            self.wait_for_turn();
        }
        let _unlocks = Unlocks(&self.is_locked);
        // SAFETY: This thread holds the lock.
        work(unsafe { &mut *self.value.get() })
    }

    #[cold]
    fn wait_for_turn(&self) {
        let _errno = KeepErrno::now();
        let mut tries = 0u32;
        while self.is_locked.load(Relaxed) || self.is_locked.swap(true, Acquire) {
            tries = tries.saturating_add(1);
            match tries {
                ..100 => std::hint::spin_loop(),
                100..120 => std::thread::yield_now(),
                // Yielding never lets a holder of lower priority run.
                _ => std::thread::sleep(Duration::from_micros(50)),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

    use super::*;

    #[test]
    fn a_panic_leaves_the_lock_free() {
        let lock = Spin::<()>::default();
        let panics = || lock.with(|()| resume_unwind(Box::new(())));
        assert!(catch_unwind::<_, ()>(AssertUnwindSafe(panics)).is_err());
        assert!(!lock.is_locked.load(Relaxed));
    }
}
