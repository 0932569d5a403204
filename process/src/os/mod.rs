//! The little that differs between operating systems outside the stack walker.

#[cfg(unix)]
mod unix;
#[cfg(unix)]
pub use unix::*;

#[cfg(not(unix))]
mod other;
#[cfg(not(unix))]
pub use other::*;

#[cfg(any(test, not(unix), target_vendor = "apple"))]
mod thread_local_exit;
#[cfg(any(not(unix), target_vendor = "apple"))]
pub use thread_local_exit::ThreadExit;

#[cfg(windows)]
mod windows;
#[cfg(windows)]
pub use windows::*;

crate::if_cfg!(target_os = "linux"; {
    mod ancestry;
    mod auxiliary;
    mod handlers;
    mod limits;
    mod loader;
    pub mod mappings;
    mod program;
    mod resident;
    pub(crate) mod thread_ids;

    pub use ancestry::run_began;
    pub use auxiliary::auxiliary;
    pub use handlers::*;
    pub use limits::{address_space_left, cgroup_usage};
    pub use loader::{LoadedModule, LoadedSegment, visit_modules, visit_modules_at_start};
    pub use program::*;
    pub use resident::{peak_private_bytes, resident_bytes, resident_bytes_in, resident_file_bytes, resident_private_bytes};
} else {
    mod without_proc;
    pub use without_proc::*;
});

crate::if_supported_linux!({
    mod dynamic;
    pub use dynamic::Export;
});

mod cgroup_usage;
mod ticks;
pub use cgroup_usage::CgroupUsage;
pub use ticks::{TickRate, ticks};

/// Whether this is the thread that the process began with; false where that is not known.
pub fn is_main_thread() -> bool {
    // SAFETY: Both calls take nothing and cannot fail.
    #[cfg(target_os = "linux")]
    return unsafe { libc::syscall(libc::SYS_gettid) == libc::c_long::from(libc::getpid()) };
    // SAFETY: The call takes nothing and cannot fail.
    #[cfg(target_vendor = "apple")]
    return unsafe { libc::pthread_main_np() == 1 };
    #[cfg(not(any(target_os = "linux", target_vendor = "apple")))]
    return false;
}

/// How often this thread has lost or given up its processor.
pub fn context_switches() -> Option<u64> {
    // SAFETY: All zeros is a valid `rusage`, and a valid place for the call to fill.
    #[cfg(target_os = "linux")]
    return unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        (libc::getrusage(libc::RUSAGE_THREAD, &mut usage) == 0)
            .then_some((usage.ru_nvcsw + usage.ru_nivcsw) as u64)
    };
    #[cfg(not(target_os = "linux"))]
    return None;
}

/// Runs `function` when the process exits, whether `main` returned or not. It may run twice.
pub fn at_exit(function: extern "C" fn()) {
    unsafe extern "C" {
        safe fn atexit(function: extern "C" fn()) -> std::ffi::c_int;
    }
    #[cfg(target_os = "linux")]
    if crate::preloaded::is_preloaded() {
        unsafe extern "C" {
            safe fn __cxa_atexit(
                function: extern "C" fn(),
                argument: usize,
                module: usize,
            ) -> std::ffi::c_int;
        }
        // As no module's own, the function runs after the destructors of all, which may free blocks.
        __cxa_atexit(function, 0, 0);
        return;
    }
    atexit(function);
    #[cfg(windows)]
    windows::exit_process::run_before(function);
}
