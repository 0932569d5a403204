//! One small rule per address says how to leave a frame. Runs in the signal handler and the allocator
//! hook.

use super::cpu;
use crate::RawFrame;
use crate::guest::Unwinding;

/// How to get from a frame to its caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(dead_code, reason = "each port makes only some of the rules")]
pub enum Rule {
    /// The usual case. The caller's stack pointer is a register plus `size`, and the saved words
    /// lie at offsets from that.
    Call {
        /// Whether `size` is added to the frame pointer, and not to the stack pointer.
        from_fp: bool,
        /// The bytes from that register to the caller's stack pointer.
        size: i32,
        /// The offset of the return address; `None` while it is in the link register.
        return_address: Option<i32>,
        /// The offset of the caller's frame pointer; `None` if the register is unchanged.
        saved_fp: Option<i32>,
    },
    /// The caller's stack pointer is the word at `slot`, plus `size`. The saved words lie at
    /// offsets from it. Functions that align their stacks work so, as OpenSSL's do, and a fiber's
    /// first frame.
    Stored {
        /// Whether `slot` is an offset from the frame pointer, not the stack pointer.
        from_fp: bool,
        /// The offset of the word that holds the stored pointer.
        slot: i16,
        /// The bytes from the stored pointer to the caller's stack pointer.
        size: i16,
        /// The offset of the return address.
        return_address: i32,
        /// The offset of the caller's frame pointer; `None` if the register is unchanged.
        saved_fp: Option<i32>,
    },
    /// GCC's frame for a function that both aligns its stack and grows it. The return address lies
    /// below the caller's stack pointer, and the frame pointer, once it is set, points to the caller's.
    Realigned(CallersSp),
    /// The frame that the kernel makes for the handler of a signal or of a hardware exception. The
    /// interrupted registers lie at offsets from its stack pointer.
    Signal {
        /// The offset of the program counter.
        pc: i32,
        /// The offset of the stack pointer.
        sp: i32,
        /// The offset of the frame pointer; `None` if the register is unchanged.
        fp: Option<i32>,
    },
    /// The thread's first frame.
    Root,
    /// The tables have a rule that needs more than three registers, or the code is in no module.
    Unknown,
    /// No unwinder gets past the frame, since the module's tables do not have its code.
    WithoutTables,
}

/// Where in its code a frame stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// The instruction at the address is about to run.
    Interrupted,
    /// The address is the last byte of a call.
    InCall,
}

/// Where a [realigned](Rule::Realigned) frame has its caller's stack pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(windows, expect(dead_code, reason = "only DWARF has such frames"))]
pub enum CallersSp {
    /// In the word at this offset from the frame pointer.
    Stored(i16),
    /// In the register with this DWARF number, during the prologue and the epilogue.
    Register(u16),
}

impl Rule {
    pub(super) fn of_generated(unwinding: Unwinding) -> Self {
        let with_record = |from_fp, size| Self::Call {
            from_fp,
            size,
            return_address: Some(-8),
            saved_fp: Some(-16),
        };
        match unwinding {
            Unwinding::FramePointer => with_record(true, 16),
            Unwinding::FixedSize(bytes) => {
                bytes.try_into().map_or(Self::Unknown, |size| with_record(false, size))
            }
            Unwinding::NoFrame if cpu::HAS_LINK_REGISTER => {
                Self::Call { from_fp: false, size: 0, return_address: None, saved_fp: None }
            }
            Unwinding::NoFrame => {
                Self::Call { from_fp: false, size: 8, return_address: Some(-8), saved_fp: None }
            }
            Unwinding::Unknown => Self::Unknown,
        }
    }
}

/// What is known of a code address.
#[derive(Clone, Copy, Debug)]
pub struct Code {
    /// The address, in its module.
    pub frame: RawFrame,
    /// How to get from a frame at the address to its caller.
    pub rule: Rule,
    /// Whether the same address will always mean the same code.
    pub is_permanent: bool,
}

impl Code {
    /// Code outside the known modules.
    pub(super) fn unknown(address: usize) -> Self {
        Self { frame: RawFrame::absolute(address), rule: Rule::Unknown, is_permanent: false }
    }
}
