//! A copy of the process at one moment, in which our code can read all memory in peace.
//!
//! The copy is a child that the host cannot see: it sends no signal when it ends, `wait` does not know
//! it, and no fork handler runs. It has one thread, and the descriptors of the thread that made it.
//!
//! Hazard: in the copy, any lock may be held for good. So its code must not allocate, and takes its
//! memory from [`MappedVec`]. musl's `sigaction` and `munmap` wait for locks, so the kernel is called
//! directly for those.

mod memory;

use std::ffi::{c_int, c_long};
use std::io::{self, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};

pub use self::memory::{MappedVec, SharedWords};

/// The running copy. Dropping the value ends it.
pub struct FrozenCopy {
    /// The copy's id; `None` once it has been waited for.
    process: Option<libc::pid_t>,
}

impl FrozenCopy {
    /// Runs `work` in a copy. Call it on a thread of ours, with descriptors of its own. The copy ends
    /// with that thread.
    pub fn start(work: impl FnOnce()) -> io::Result<Self> {
        let (parent, none) = (std::process::id(), c_long::from(0));
        // SAFETY: Without flags and without a stack, the call is a fork whose child sends no signal. The
        // child never returns from here.
        match unsafe { libc::syscall(libc::SYS_clone, none, none, none, none, none) } {
            -1 => Err(io::Error::last_os_error()),
            0 => {
                let _ = catch_unwind(AssertUnwindSafe(|| prepare(parent).then(work)));
                end(0)
            }
            process => Ok(Self { process: Some(process as libc::pid_t) }),
        }
    }

    /// Whether the copy has ended.
    pub fn has_ended(&mut self) -> bool {
        // SAFETY: The call takes a null pointer for the status.
        let is_gone = |&mut process: &mut _| unsafe { libc::waitpid(process, std::ptr::null_mut(), libc::__WALL | libc::WNOHANG) } != 0;
        self.process.take_if(is_gone);
        self.process.is_none()
    }
}

impl Drop for FrozenCopy {
    fn drop(&mut self) {
        if let (false, Some(process)) = (self.has_ended(), self.process) {
            // SAFETY: The id is the copy's until it has been waited for, and the status may be null.
            unsafe {
                libc::kill(process, libc::SIGKILL);
                libc::waitpid(process, std::ptr::null_mut(), libc::__WALL);
            }
        }
    }
}

/// Ends the copy. `_exit` would not do, since our module's import of it may lead to a report.
extern "C" fn end(_: c_int) -> ! {
    loop {
        // SAFETY: The call takes no pointer.
        unsafe { libc::syscall(libc::SYS_exit_group, c_long::from(0)) };
    }
}

/// Has a signal end the copy.
fn end_on(signal: c_int) {
    /// The kernel's `sigaction` on x86-64 and aarch64.
    #[repr(C)]
    struct Action {
        handler: extern "C" fn(c_int) -> !,
        flags: c_long,
        restorer: usize,
        mask: u64,
    }
    /// x86-64 runs no handler without this flag. Ours never returns, so it needs no restorer.
    const SA_RESTORER: c_int = 0x0400_0000;
    let flags = (libc::SA_ONSTACK | SA_RESTORER).into();
    let (action, no_old) = (Action { handler: end, flags, restorer: 0, mask: u64::MAX }, 0usize);
    // SAFETY: The action has the kernel's layout, and its handler only ends the process.
    unsafe {
        libc::syscall(
            libc::SYS_rt_sigaction,
            c_long::from(signal),
            &action,
            no_old,
            size_of::<u64>(),
        )
    };
}

/// Sees that the copy never outlives its parent, leaves no core, and dies first if memory runs out.
/// Says whether the parent is still there.
fn prepare(parent: u32) -> bool {
    let score = std::fs::OpenOptions::new().write(true).open("/proc/self/oom_score_adj");
    let _ = score.and_then(|mut file| file.write_all(b"1000"));
    let faults = [libc::SIGSEGV, libc::SIGBUS, libc::SIGABRT];
    crate::os::unblock_signals(&faults);
    faults.into_iter().for_each(end_on);
    // SAFETY: The calls take no pointer.
    unsafe {
        libc::prctl(libc::PR_SET_PDEATHSIG, c_long::from(libc::SIGKILL));
        // From a new namespace of process ids, the parent has the id 0.
        [parent, 0].contains(&(libc::getppid() as u32))
    }
}
