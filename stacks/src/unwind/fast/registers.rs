//! The registers that a walk starts from, and the slots that it checks.
//! Runs in the signal handler and the allocator hook.

/// The registers that a walk needs. The hook keeps them on the stack, so that a remembered shape
/// checks `pc` and `fp` like any other slots.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Registers {
    /// The program counter.
    pub(crate) pc: usize,
    /// The stack pointer.
    pub(crate) sp: usize,
    /// The frame pointer register, whatever the code uses it for.
    pub(crate) fp: usize,
}

impl Registers {
    pub(crate) fn words(self) -> [usize; 3] {
        [self.pc, self.sp, self.fp]
    }

    pub(crate) fn from_words([pc, sp, fp]: [usize; 3]) -> Self {
        Self { pc, sp, fp }
    }
}

/// A stack slot, and the word that it held. [`cpu::first_difference`] relies on the layout.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(crate) struct SlotCheck {
    /// An address, or an offset from some base.
    pub(super) slot: usize,
    pub(super) word: usize,
}
