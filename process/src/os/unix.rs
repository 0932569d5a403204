//! Hooks and raw output on Unix. The types run in the allocator hook or the signal handler.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

/// Whether the program runs with rights that its caller lacks, as a setuid one does.
pub fn is_privileged() -> bool {
    // SAFETY: Reads a value that the kernel gave the process at its start.
    #[cfg(target_os = "linux")]
    return unsafe { libc::getauxval(libc::AT_SECURE) != 0 };
    // SAFETY: These calls take nothing and cannot fail.
    #[cfg(not(target_os = "linux"))]
    return unsafe { libc::getuid() != libc::geteuid() || libc::getgid() != libc::getegid() };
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

/// Runs `function` in every forked child. It must be async-signal-safe.
pub fn after_fork_in_child(function: extern "C" fn()) {
    // SAFETY: The function takes nothing and is safe to call.
    unsafe { libc::pthread_atfork(None, None, Some(function)) };
}

/// Writes all of `bytes` to descriptor 2, or as much as it takes. A closed pipe does not kill
/// the program, even if it has restored the default for `SIGPIPE`.
pub fn write_stderr(mut bytes: &[u8]) {
    let (mut pipe, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: Each set is initialised before it is read, and `bytes` is valid for its length.
    unsafe {
        libc::sigemptyset(pipe.as_mut_ptr());
        libc::sigaddset(pipe.as_mut_ptr(), libc::SIGPIPE);
        libc::pthread_sigmask(libc::SIG_BLOCK, pipe.as_ptr(), before.as_mut_ptr());
        while !bytes.is_empty() {
            let written = libc::write(2, bytes.as_ptr().cast(), bytes.len());
            match (usize::try_from(written), std::io::Error::last_os_error().raw_os_error()) {
                (Ok(written @ 1..), _) => bytes = &bytes[written..],
                (Err(_), Some(libc::EINTR)) => {}
                (Err(_), Some(libc::EPIPE)) => {
                    let mut pending = MaybeUninit::uninit();
                    libc::sigpending(pending.as_mut_ptr());
                    if libc::sigismember(pending.as_ptr(), libc::SIGPIPE) == 1 {
                        libc::sigwait(pipe.as_ptr(), &mut 0);
                    }
                    break;
                }
                _ => break,
            }
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut());
    }
}

/// The width of the terminal, if stderr is one.
pub fn stderr_columns() -> Option<usize> {
    let mut size = libc::winsize { ws_row: 0, ws_col: 0, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: This request fills a `winsize`, or fails and leaves it alone.
    unsafe { libc::ioctl(2, libc::TIOCGWINSZ, &mut size) };
    Some(usize::from(size.ws_col)).filter(|&columns| columns > 0)
}

/// The CPU time of this thread.
pub fn thread_cpu_time() -> Option<Duration> {
    let mut time = MaybeUninit::<libc::timespec>::uninit();
    // SAFETY: `time` is read only if the call has filled it.
    unsafe {
        let is_read = libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, time.as_mut_ptr()) == 0;
        let time = is_read.then(|| time.assume_init())?;
        Some(Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
    }
}

/// A pthread key that is made on first use.
struct Key(
    /// The key plus one, or 0 before there is one.
    AtomicUsize,
);

impl Key {
    #[inline]
    fn get(&self) -> Option<libc::pthread_key_t> {
        self.0.load(Ordering::Acquire).checked_sub(1).map(|key| key as libc::pthread_key_t)
    }

    fn get_or_create(
        &self,
        destructor: Option<unsafe extern "C" fn(*mut c_void)>,
    ) -> Option<libc::pthread_key_t> {
        let mut key = 0;
        // SAFETY: `key` is a valid place, and only a key that nobody else has seen is deleted.
        unsafe {
            if self.get().is_none()
                && libc::pthread_key_create(&mut key, destructor) == 0
                && self
                    .0
                    .compare_exchange(0, key as usize + 1, Ordering::AcqRel, Ordering::Acquire)
                    .is_err()
            {
                libc::pthread_key_delete(key);
            }
        }
        self.get()
    }
}

/// Calls a function when a thread that armed it exits.
///
/// This is a pthread key and no thread-local with a destructor: those run first and may still
/// allocate, and registering one takes the loader's lock.
pub struct ThreadExit {
    key: Key,
    function: fn(),
}

impl ThreadExit {
    /// A hook that no thread has armed.
    pub const fn new(function: fn()) -> Self {
        Self { key: Key(AtomicUsize::new(0)), function }
    }

    /// Makes this thread call the function when it exits.
    pub fn arm(&'static self) {
        unsafe extern "C" fn run(hook: *mut c_void) {
            // SAFETY: `arm` stored a `&'static ThreadExit`.
            (unsafe { &*hook.cast::<ThreadExit>() }.function)();
        }
        if let Some(key) = self.key.get_or_create(Some(run)) {
            // SAFETY: The key exists.
            unsafe { libc::pthread_setspecific(key, ptr::from_ref(self).cast()) };
        }
    }
}

/// A word for each thread that a signal handler may read. It starts as 0.
pub struct ThreadSlot(Key);

impl ThreadSlot {
    /// A slot that is not prepared yet.
    #[expect(clippy::new_without_default, reason = "only for statics")]
    pub const fn new() -> Self {
        Self(Key(AtomicUsize::new(0)))
    }

    /// Until this is called, nothing is stored.
    pub fn prepare(&self) {
        self.0.get_or_create(None);
    }

    /// This thread's word.
    #[inline]
    pub fn get(&self) -> usize {
        // SAFETY: The key exists, and the call only reads the thread's control block.
        self.0.get().map_or(0, |key| unsafe { libc::pthread_getspecific(key) } as usize)
    }

    /// From a handler, the word is stored only if that needs no allocation.
    pub fn set(&self, word: usize, is_in_handler: bool) {
        /// glibc keeps this many keys in the thread's control block.
        const BUILT_IN_KEYS: libc::pthread_key_t = 32;
        if let Some(key) = self.0.get().filter(|&key| !is_in_handler || key < BUILT_IN_KEYS) {
            // SAFETY: The key exists, and has no destructor that would use the word.
            unsafe { libc::pthread_setspecific(key, word as *const c_void) };
        }
    }
}

/// Restores `errno` when dropped.
pub struct KeepErrno(#[cfg_attr(not(target_os = "linux"), expect(dead_code))] c_int);

impl KeepErrno {
    /// Notes the present value.
    pub fn now() -> Self {
        Self(std::io::Error::last_os_error().raw_os_error().unwrap_or(0))
    }
}

#[cfg(target_os = "linux")]
impl Drop for KeepErrno {
    fn drop(&mut self) {
        // SAFETY: The location is this thread's own, and always valid.
        unsafe { *libc::__errno_location() = self.0 };
    }
}
