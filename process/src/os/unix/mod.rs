//! Calls of Unix. [`KeepErrno`] and [`thread_name`] run in the allocator hook.

mod aborts;
mod keys;
mod memory;
mod signals;
mod stderr;
mod streams;

use std::ffi::{CStr, OsStr, c_char};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};
use std::time::Duration;

pub(crate) use self::aborts::CaughtAborts;
pub(crate) use self::memory::*;
#[cfg(not(target_vendor = "apple"))]
pub use keys::ThreadExit;
pub use keys::ThreadSlot;
pub use signals::*;
pub use stderr::{stderr_columns, write_stderr};
pub use streams::open_stream;

/// Whether the program runs with rights that its caller lacks, as a setuid one does.
pub fn is_privileged() -> bool {
    // SAFETY: Reads a value that the kernel gave the process at its start.
    #[cfg(target_os = "linux")]
    return unsafe { libc::getauxval(libc::AT_SECURE) != 0 };
    // SAFETY: These calls take nothing and cannot fail.
    #[cfg(not(target_os = "linux"))]
    return unsafe { libc::getuid() != libc::geteuid() || libc::getgid() != libc::getegid() };
}

/// The id of the process's parent.
pub fn parent_process() -> u32 {
    std::os::unix::process::parent_id()
}

/// The id of the process's session. A daemon starts a new one.
pub fn session() -> i32 {
    // SAFETY: The call takes no pointer.
    unsafe { libc::getsid(0) }
}

/// Whether a seccomp filter is on this thread, which may kill the program for an unusual call.
pub fn is_filtered() -> bool {
    // SAFETY: The call takes no pointer.
    #[cfg(target_os = "linux")]
    return unsafe { libc::prctl(libc::PR_GET_SECCOMP) > 0 };
    #[cfg(not(target_os = "linux"))]
    return false;
}

/// Whether any variable starts with `STACKSPY`. It allocates nothing, so that a program that is
/// not being profiled starts just as it would without us. Call it only before `main`.
pub fn has_our_variables() -> bool {
    unsafe extern "C" {
        static environ: *const *const c_char;
    }
    // SAFETY: `environ` is null or a null-terminated list of C strings, and before `main` no
    // other thread changes it.
    unsafe {
        let entries = (0..).map_while(|at| (!environ.is_null()).then(|| *environ.add(at)));
        let mut entries = entries.take_while(|entry| !entry.is_null());
        entries.any(|entry| CStr::from_ptr(entry).to_bytes().starts_with(b"STACKSPY"))
    }
}

/// Runs functions before and after each fork in the parent, and after it in the child.
pub(crate) fn around_fork(in_parent: Option<[extern "C" fn(); 2]>, in_child: extern "C" fn()) {
    let [before, after] =
        [0, 1].map(|at| in_parent.map(|both| both[at] as unsafe extern "C" fn()));
    // SAFETY: The functions take nothing and are safe to call.
    unsafe { libc::pthread_atfork(before, after, Some(in_child)) };
}

/// The loader's name for the library that we are linked into; null in the program itself.
static OWN_LIBRARY: AtomicPtr<c_char> = AtomicPtr::new(std::ptr::null_mut());

/// The path of the library that stackspy is linked into, once that [stays loaded](stay_loaded).
pub(crate) fn own_library() -> Option<PathBuf> {
    let name = NonNull::new(OWN_LIBRARY.load(Ordering::Acquire))?;
    // SAFETY: The loader keeps this C string for as long as our code is loaded.
    Some(OsStr::from_bytes(unsafe { CStr::from_ptr(name.as_ptr()) }.to_bytes()).into())
}

/// Keeps the library that we are linked into from being unloaded. Call it in ordinary code, before
/// leaving a handler, a destructor or a thread behind.
pub fn stay_loaded() {
    static STAYS: AtomicBool = AtomicBool::new(false);
    // A preloaded library stays anyway, and `dlopen` would run libc's constructors too early.
    if STAYS.load(Ordering::Relaxed) || crate::preloaded::is_preloaded() {
        return;
    }
    let _errno = KeepErrno::now();
    // SAFETY: All zeros is a valid `Dl_info`, whose name the loader then owns. The flags load
    // nothing, and the handle is never closed.
    unsafe {
        let [mut ours, mut program]: [libc::Dl_info; 2] = std::mem::zeroed();
        #[cfg(target_os = "linux")]
        libc::dladdr(libc::getauxval(libc::AT_PHDR) as *const _, &mut program);
        #[cfg(not(target_os = "linux"))]
        let _ = &mut program;
        if libc::dladdr((&raw const STAYS).cast(), &mut ours) != 0
            && ours.dli_fbase != program.dli_fbase
        {
            OWN_LIBRARY.store(ours.dli_fname.cast_mut(), Ordering::Release);
            libc::dlopen(ours.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE);
        }
    }
    STAYS.store(true, Ordering::Relaxed);
}

/// What the system keeps of this thread's name.
pub(crate) fn thread_name() -> Option<String> {
    let mut name = [0u8; 64];
    // SAFETY: The buffer has that length.
    unsafe { libc::pthread_getname_np(libc::pthread_self(), name.as_mut_ptr().cast(), name.len()) };
    let name = CStr::from_bytes_until_nul(&name).ok().filter(|name| !name.is_empty())?;
    Some(name.to_string_lossy().into_owned())
}

/// The CPU time of this thread.
pub fn thread_cpu_time() -> Option<Duration> {
    read_clock(libc::CLOCK_THREAD_CPUTIME_ID)
}

/// The CPU time of this process. In a forked child, it starts at 0.
pub fn process_cpu_time() -> Option<Duration> {
    read_clock(libc::CLOCK_PROCESS_CPUTIME_ID)
}

/// The time since some moment before the process began. A signal handler may ask.
pub fn monotonic_time() -> Duration {
    read_clock(libc::CLOCK_MONOTONIC).unwrap_or_default()
}

pub(crate) fn read_clock(clock: libc::clockid_t) -> Option<Duration> {
    let mut time = MaybeUninit::<libc::timespec>::uninit();
    // SAFETY: `time` is read only if the call has filled it.
    unsafe {
        let is_read = libc::clock_gettime(clock, time.as_mut_ptr()) == 0;
        let time = is_read.then(|| time.assume_init())?;
        Some(Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
    }
}

/// Restores `errno` when dropped.
pub struct KeepErrno {
    #[cfg(target_os = "linux")]
    value: libc::c_int,
}

impl KeepErrno {
    /// Notes the present value of `errno`.
    #[inline]
    pub fn now() -> Self {
        Self {
            // SAFETY: The location is this thread's own, and always valid.
            #[cfg(target_os = "linux")]
            value: unsafe { *libc::__errno_location() },
        }
    }
}

#[cfg(target_os = "linux")]
impl Drop for KeepErrno {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: The location is this thread's own, and always valid.
        unsafe { *libc::__errno_location() = self.value };
    }
}
