//! What made a record. Runs in the signal handler.

/// What made a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Source {
    /// A perf event's period ended in user mode.
    Perf,
    /// The scheduler ticked. Beside perf events, it counts only if the thread was in the kernel.
    SchedulerTick,
    CpuTimer,
    /// `take_sample`.
    Request,
    /// No record: a blocked thread is to call its deferred runtimes.
    Wake,
    /// No signal: a runtime supplied the guest stack for earlier records.
    GuestStack,
}

impl Source {
    pub(super) fn from_byte(byte: u8) -> Option<Self> {
        use Source::*;
        [Perf, SchedulerTick, CpuTimer, Request, Wake, GuestStack].get(usize::from(byte)).copied()
    }
}
