//! A lock for a few dozen instructions. Runs in the allocator hook.
//!
//! Unlocking is a plain store, which halves the atomic operations of a `Mutex`.

use std::cell::UnsafeCell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use stackspy_process::os::KeepErrno;

/// Aligned to keep two locks off one cache line.
#[derive(Default)]
#[repr(align(64))]
pub(crate) struct Spin<T> {
    is_locked: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: The flag lets one thread at a time reach the value.
unsafe impl<T: Send> Sync for Spin<T> {}

impl<T> Spin<T> {
    /// Runs `work`, which must not unwind, under the lock. Call it with the gate shut.
    #[inline(always)]
    pub(crate) fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        if self.is_locked.swap(true, Acquire) {
            self.wait_for_turn();
        }
        // SAFETY: This thread holds the lock.
        let result = work(unsafe { &mut *self.value.get() });
        self.is_locked.store(false, Release);
        result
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
