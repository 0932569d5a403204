//! Captures through `backtrace`, for platforms that the fast walker has no port to.
//! Runs in the allocator hook.

use super::fallback;
use crate::{Depth, NativeStack, RawFrame};

/// Marks the point of capture by its own address.
pub struct Registers(#[expect(dead_code, reason = "gives the value an address")] u8);

impl Registers {
    /// The point of capture.
    #[inline(always)]
    pub fn here() -> Self {
        Self(0)
    }
}

/// Roughly the stack pointer of the calling function.
#[inline(always)]
pub fn stack_pointer() -> usize {
    let local = 0u8;
    std::hint::black_box(&raw const local).addr()
}

/// Nothing needs preparing here.
pub fn prepare(_: &Depth) {}

/// A captured stack, with room for what the caller derives from it.
#[derive(Default)]
pub struct Captured<T> {
    /// The default, since no stack is remembered here.
    pub memo: T,
    /// The frames.
    pub stack: NativeStack,
}

/// Captures whole stacks, whatever the depth.
#[derive(Default)]
pub struct Capturer<T>(Captured<T>);

impl<T: Default> Capturer<T> {
    /// Nothing depends on the thread here.
    pub fn move_to_this_thread(&mut self) {}

    /// Nothing depends on the depth here.
    pub fn set_depth(&mut self, _: &Depth) {}

    /// The callers of the function that owns `registers`.
    pub fn capture(&mut self, registers: &Registers) -> &mut Captured<T> {
        let base = std::ptr::from_ref(registers).addr();
        fallback::capture(base, &mut self.0.stack, RawFrame::absolute);
        self.0.memo = T::default();
        &mut self.0
    }

    /// The same, since captures here are always whole.
    pub fn capture_up_to(&mut self, registers: &Registers, _: usize) -> &NativeStack {
        &self.capture(registers).stack
    }
}
