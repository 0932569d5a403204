//! Cells and atomics for the allocator hook, which most often runs in a debug build.
//!
//! There, each method of the standard ones is a chain of calls, and those took a third of the
//! hook's time. These compile to the same code when optimised, and to a single move when not.

use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicPtr, AtomicU16, AtomicU32, AtomicU64, AtomicUsize, Ordering};

/// Like [`std::cell::Cell`].
#[derive(Default)]
#[repr(transparent)]
pub struct Cell<T>(UnsafeCell<T>);

impl<T: Copy> Cell<T> {
    /// A cell that holds `value`.
    pub const fn new(value: T) -> Self {
        Self(UnsafeCell::new(value))
    }

    /// The value.
    #[inline(always)]
    pub fn get(&self) -> T {
        // SAFETY: The type is not `Sync`, and lends out no reference to the value.
        unsafe { *self.0.get() }
    }

    /// Sets the value.
    #[inline(always)]
    pub fn set(&self, value: T) {
        // SAFETY: The type is not `Sync`, and lends out no reference to the value.
        unsafe { *self.0.get() = value }
    }

    /// Sets the value, and returns the old one.
    #[inline(always)]
    pub fn replace(&self, value: T) -> T {
        let old = self.get();
        self.set(value);
        old
    }
}

/// Keeps the compiler from moving any access to memory across this point, so that a signal handler
/// on this thread sees them in the order written.
#[inline(always)]
pub fn signal_fence() {
    #[cfg(all(debug_assertions, target_arch = "x86_64"))]
    // SAFETY: The block has no instruction.
    unsafe {
        std::arch::asm!("", options(nostack, preserves_flags));
    }
    #[cfg(not(all(debug_assertions, target_arch = "x86_64")))]
    std::sync::atomic::compiler_fence(Ordering::SeqCst);
}

/// Loads and stores of an atomic, with any ordering but `SeqCst`.
pub trait InlineAtomic {
    /// The plain type that the atomic holds.
    type Value;

    /// Like `load`.
    fn load_inline(&self, order: Ordering) -> Self::Value;

    /// Like `store`.
    fn store_inline(&self, value: Self::Value, order: Ordering);
}

macro_rules! inline_atomic {
    ($([$($generic:ident)?] $atomic:ty: $value:ty, $register:literal;)*) => {$(
        #[cfg(all(debug_assertions, target_arch = "x86_64", target_pointer_width = "64"))]
        impl<$($generic)?> InlineAtomic for $atomic {
            type Value = $value;

            #[inline(always)]
            fn load_inline(&self, _: Ordering) -> $value {
                let value;
                // SAFETY: On x86-64, an aligned move is an atomic load that acquires.
                unsafe {
                    std::arch::asm!(
                        concat!("mov ", $register, ", [{1}]"),
                        lateout(reg) value, in(reg) self, options(nostack, preserves_flags),
                    );
                }
                value
            }

            #[inline(always)]
            fn store_inline(&self, value: $value, _: Ordering) {
                // SAFETY: On x86-64, an aligned move is an atomic store that releases.
                unsafe {
                    std::arch::asm!(
                        concat!("mov [{1}], ", $register),
                        in(reg) value, in(reg) self, options(nostack, preserves_flags),
                    );
                }
            }
        }

        #[cfg(not(all(debug_assertions, target_arch = "x86_64", target_pointer_width = "64")))]
        impl<$($generic)?> InlineAtomic for $atomic {
            type Value = $value;

            #[inline(always)]
            fn load_inline(&self, order: Ordering) -> $value {
                self.load(order)
            }

            #[inline(always)]
            fn store_inline(&self, value: $value, order: Ordering) {
                self.store(value, order);
            }
        }
    )*};
}

inline_atomic! {
    [] AtomicU16: u16, "{0:x}";
    [] AtomicU32: u32, "{0:e}";
    [] AtomicU64: u64, "{0}";
    [] AtomicUsize: usize, "{0}";
    [T] AtomicPtr<T>: *mut T, "{0}";
}

/// Starts to load up to three cache lines, from any address on.
#[inline(always)]
pub fn prefetch<const LINES: usize>(address: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: A prefetch never faults, and changes nothing that the program can see.
    unsafe {
        std::arch::asm!(
            ".irp line, 0,1,2", ".if \\line < {1}", "prefetcht0 [{0} + 64 * \\line]", ".endif", ".endr",
            in(reg) address, const LINES, options(nostack, readonly, preserves_flags),
        );
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: A prefetch never faults, and changes nothing that the program can see.
    unsafe {
        std::arch::asm!(
            ".irp line, 0,1,2", ".if \\line < {1}", "prfm pldl1keep, [{0}, #64 * \\line]", ".endif", ".endr",
            in(reg) address, const LINES, options(nostack, readonly, preserves_flags),
        );
    }
    let _ = address;
}
