//! What a profile says about the samples that it lacks.

use std::{fmt, io, mem};

pub(super) enum Note {
    NoPerfEvents(io::Error),
    SomeWithoutPerfEvents(io::Error),
    NoTimer(io::Error),
    SignalBlocked,
    HandlerReplaced,
    ThreadsUnlisted(io::Error),
    WaitsUnreadable(io::Error),
    NoKernelTime(Interrupter),
}

/// What would let a timer's signal interrupt a system call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Interrupter {
    IoUring,
    OldKernel,
    Gvisor,
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoPerfEvents(cause) => write!(
                f,
                "without perf events, the rate is at most the kernel's tick rate. They are not \
                 used because: {cause}."
            ),
            Self::SomeWithoutPerfEvents(cause) => write!(
                f,
                "some threads were sampled only at the kernel's tick rate. They got no perf \
                 event because: {cause}."
            ),
            Self::NoTimer(cause) => {
                write!(f, "some threads were not sampled, since they got no timer: {cause}.")
            }
            Self::SignalBlocked => {
                f.write_str("some threads were not sampled while they ran with signals blocked.")
            }
            Self::HandlerReplaced => f.write_str(
                "sampling stopped early, since the program keeps installing new signal handlers.",
            ),
            Self::ThreadsUnlisted(cause) => {
                write!(f, "new threads may be missing, since /proc could not be read: {cause}.")
            }
            Self::NoKernelTime(interrupter) => write!(
                f,
                "time in the kernel may be in `[time not sampled]`, since signals that find it there \
                 would interrupt {}.",
                match interrupter {
                    Interrupter::IoUring => "this program's waits in io_uring",
                    Interrupter::OldKernel => "system calls on a kernel this old",
                    Interrupter::Gvisor => "system calls under gVisor",
                }
            ),
            Self::WaitsUnreadable(cause) if cause.kind() != io::ErrorKind::PermissionDenied => {
                write!(
                    f,
                    "some waits have no stack, since /proc does not tell where threads wait, as under \
                     gVisor or after chroot: {cause}."
                )
            }
            Self::WaitsUnreadable(cause) => write!(
                f,
                "some waits have no stack, since /proc could not be read: {cause}. A program \
                 that changes its user can allow that with prctl(PR_SET_DUMPABLE, 1)."
            ),
        }
    }
}

/// The first note of each kind.
#[derive(Default)]
pub(super) struct Notes(Vec<Note>);

impl Notes {
    pub(super) fn add(&mut self, note: Note) {
        if !self.0.iter().any(|known| mem::discriminant(known) == mem::discriminant(&note)) {
            self.0.push(note);
        }
    }

    pub(super) fn texts(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(Note::to_string)
    }
}
