//! Tells from the system call that a thread is in whether it waits, and what for.

use std::ffi::CStr;

use hashbrown::HashMap;
use stackspy_model::WaitKind;
use stackspy_process::os::function_address;
use stackspy_stacks::unwind::suspended::SuspendedStack;

/// What a thread is doing.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Activity {
    InProgram,
    /// The thread is in a call that may work or wait. The kind is what it would wait for, if that is known.
    InCall(Option<WaitKind>),
    Waiting(WaitKind),
}

/// A wait for a handle may be for anything: Rust sleeps so, and waits so for threads and for sockets.
const KNOWN: [(&CStr, Activity); 13] = {
    use Activity::{InCall, Waiting};
    use WaitKind::{Io, Lock, Other, Sleep};
    [
        (c"NtWaitForAlertByThreadId", Waiting(Lock)),
        (c"NtWaitForKeyedEvent", Waiting(Lock)),
        (c"NtDelayExecution", Waiting(Sleep)),
        (c"NtRemoveIoCompletion", Waiting(Io)),
        (c"NtRemoveIoCompletionEx", Waiting(Io)),
        (c"NtWaitForSingleObject", Waiting(Other)),
        (c"NtWaitForMultipleObjects", Waiting(Other)),
        (c"NtSignalAndWaitForSingleObject", Waiting(Other)),
        (c"NtWaitForWorkViaWorkerFactory", Waiting(Other)),
        (c"NtReadFile", InCall(Some(Io))),
        (c"NtWriteFile", InCall(Some(Io))),
        (c"NtDeviceIoControlFile", InCall(Some(Io))),
        (c"NtFsControlFile", InCall(Some(Io))),
    ]
};

/// The known calls, by the addresses of their stubs.
pub(super) struct SystemCalls(HashMap<usize, Activity>);

impl SystemCalls {
    pub(super) fn find() -> Self {
        let with_address =
            |(name, activity)| Some((function_address(c"ntdll.dll", name)?, activity));
        Self(KNOWN.into_iter().filter_map(with_address).collect())
    }

    pub(super) fn activity(&self, thread: &SuspendedStack) -> Activity {
        match thread.system_call {
            _ if thread.is_held_by_host => Activity::Waiting(WaitKind::Other),
            Some(stub) => self.0.get(&stub).copied().unwrap_or(Activity::InCall(None)),
            None => Activity::InProgram,
        }
    }
}
