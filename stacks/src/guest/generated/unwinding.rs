//! How a runtime describes the frames of its generated code.

/// How to get from generated code to its caller.
///
/// A *frame record* is the caller's frame pointer, with the return address above it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unwinding {
    /// The frame pointer points to a frame record. The usual prologues and epilogues are
    /// recognised.
    FramePointer,
    /// The caller's stack pointer is this many bytes higher, and a frame record is the last 16.
    FixedSize(u32),
    /// The stack and the frame pointer are as the call left them.
    NoFrame,
    /// A stack ends here, with `[callers unknown]`.
    Unknown,
}
