//! Pthread keys. Runs in the allocator hook and the signal handler.

use std::ffi::c_void;
use std::sync::atomic::{AtomicUsize, Ordering};

/// A pthread key that is made on first use.
struct PthreadKey(
    /// The key plus one, or 0 before there is one.
    AtomicUsize,
);

impl PthreadKey {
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
#[cfg(not(target_vendor = "apple"))]
pub struct ThreadExit {
    key: PthreadKey,
    function: fn(),
}

#[cfg(not(target_vendor = "apple"))]
impl ThreadExit {
    /// A hook that no thread has armed.
    pub const fn new(function: fn()) -> Self {
        Self { key: PthreadKey(AtomicUsize::new(0)), function }
    }

    /// Makes this thread call the function when it exits.
    pub fn arm(&'static self) {
        unsafe extern "C" fn run(hook: *mut c_void) {
            // SAFETY: `arm` stored a `&'static ThreadExit`.
            (unsafe { &*hook.cast::<ThreadExit>() }.function)();
        }
        if let Some(key) = self.key.get_or_create(Some(run)) {
            // SAFETY: The key exists.
            unsafe { libc::pthread_setspecific(key, std::ptr::from_ref(self).cast()) };
        }
    }
}

/// A word for each thread that a signal handler may read. It starts as 0.
pub struct ThreadSlot(PthreadKey);

impl ThreadSlot {
    /// A slot that is not prepared yet.
    #[expect(clippy::new_without_default, reason = "only for statics")]
    pub const fn new() -> Self {
        Self(PthreadKey(AtomicUsize::new(0)))
    }

    /// Makes the slot's key. Until then, nothing is stored.
    pub fn prepare(&self) {
        self.0.get_or_create(None);
    }

    /// This thread's word.
    #[inline]
    pub fn get(&self) -> usize {
        // SAFETY: The key exists, and the call only reads the thread's control block.
        self.0.get().map_or(0, |key| unsafe { libc::pthread_getspecific(key) } as usize)
    }

    /// Stores this thread's word. In a signal handler, it does so only if that needs no allocation.
    pub fn set(&self, word: usize, is_in_handler: bool) {
        /// glibc keeps this many keys in the thread's control block.
        const BUILT_IN_KEYS: libc::pthread_key_t = 32;
        if let Some(key) = self.0.get().filter(|&key| !is_in_handler || key < BUILT_IN_KEYS) {
            // SAFETY: The key exists, and has no destructor that would use the word.
            unsafe { libc::pthread_setspecific(key, word as *const c_void) };
        }
    }
}
