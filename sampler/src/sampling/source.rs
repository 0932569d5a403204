//! What made a record. Runs in the signal handler.

/// What made a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum RecordSource {
    /// A perf event's period ended in user mode.
    Perf,
    /// The scheduler ticked. Beside perf events, it counts only if the thread was in the kernel.
    SchedulerTick,
    CpuTimer,
    /// `take_sample` asked for the thread's stack.
    Request,
    /// A blocked thread is to call its deferred runtimes. This signal leaves no record.
    Wake,
    /// A runtime supplied the guest stack for earlier records. No signal was sent.
    GuestStack,
    /// A timer that counts only the ticks in user mode.
    UserTimer,
    /// A forked child has computed for a while. This signal is for no sampler, and leaves no record.
    ChildTimer,
}

impl RecordSource {
    pub(super) fn from_byte(byte: u8) -> Option<Self> {
        use RecordSource::*;
        [Perf, SchedulerTick, CpuTimer, Request, Wake, GuestStack, UserTimer, ChildTimer]
            .get(usize::from(byte))
            .copied()
    }
}
