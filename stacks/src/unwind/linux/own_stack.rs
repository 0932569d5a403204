//! Finds the bounds of the interrupted thread's own stack. Runs in the signal handler.
//!
//! A thread may live for a millisecond, so nobody else can look it up in time. But its stack ends
//! at its control block, or for the main thread at the kernel's start-up data, and begins above a
//! guard page. The kernel is asked, once for each page, whether it can be read.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use stackspy_process::os::{self, ThreadSlot};

use super::cpu;
use super::walk::KnownStack;

const PAGE: usize = 4096;
const LARGEST_STACK: usize = 1 << 30;
/// Set in [`PROVED`] once the guard page has been found.
const AT_GUARD: usize = 1;

/// The lowest address from which this thread's stack is known to be readable; 0 at first.
static PROVED: ThreadSlot = ThreadSlot::new();
static MAIN_END: AtomicUsize = AtomicUsize::new(0);
static MAIN_SIZE: AtomicUsize = AtomicUsize::new(0);
/// The control block of the thread that the program began with; 0 if it was not seen.
static FIRST_THREAD: AtomicUsize = AtomicUsize::new(0);

stackspy_process::before_main!(note_first_thread);

/// After a fork, any thread may have the process's id, so that does not tell the first one.
extern "C" fn note_first_thread() {
    // SAFETY: The first call reads a value that the kernel gave the process, and the second a register.
    let (main_end, this) = unsafe { (libc::getauxval(libc::AT_RANDOM), libc::pthread_self()) };
    let sp = cpu::stack_pointer();
    // Any other thread's control block lies between its stack and the main one.
    if (this as usize) < sp && sp < main_end as usize && os::is_main_thread() {
        FIRST_THREAD.store(this as usize, Relaxed);
    }
}

fn is_first_thread() -> bool {
    match FIRST_THREAD.load(Relaxed) {
        0 => os::is_main_thread(),
        // SAFETY: Only reads a register.
        first => first == unsafe { libc::pthread_self() } as usize,
    }
}

/// Call this before any signal can arrive.
pub(super) fn prepare() {
    PROVED.prepare();
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` is a valid place, and `getauxval` takes no pointer.
    let end = unsafe {
        libc::getrlimit(libc::RLIMIT_STACK, &mut limit);
        libc::getauxval(libc::AT_RANDOM)
    };
    MAIN_END.store(end as usize, Relaxed);
    MAIN_SIZE.store((limit.rlim_cur as usize).min(LARGEST_STACK), Relaxed);
}

fn is_readable(address: usize) -> bool {
    let (operation, none) =
        (libc::c_long::from(libc::FUTEX_CMP_REQUEUE | libc::FUTEX_PRIVATE_FLAG), 0usize);
    // SAFETY: Waking and moving no waiters only reads the word, and the kernel checks the address.
    unsafe {
        libc::syscall(libc::SYS_futex, address, operation, none, none, address, none) >= 0
            || *libc::__errno_location() == libc::EAGAIN
    }
}

/// The calling thread's stack from `sp` on; `None` if `sp` is on some other stack. It changes
/// `errno`.
///
/// # Safety
/// `sp` must be where a signal has interrupted this thread, or where the thread has resumed a
/// fiber. The result may be used only in the handler of that signal.
pub(super) unsafe fn around(sp: usize) -> Option<KnownStack> {
    let (main_end, proved) = (MAIN_END.load(Relaxed), PROVED.get());
    let is_on_main = sp < main_end && main_end - sp < MAIN_SIZE.load(Relaxed);
    // SAFETY: Only reads a register.
    let end = if is_on_main { main_end } else { unsafe { libc::pthread_self() as usize } };
    if sp >= end || end - sp > LARGEST_STACK {
        return None;
    }
    let mut low = proved & !AT_GUARD;
    if low == 0 || low > end || end - low > LARGEST_STACK {
        // The main thread's control block is not on its stack.
        if is_on_main != is_first_thread() {
            return None;
        }
        low = end & !(PAGE - 1);
    }
    // A function that has just restored registers may still need those slots.
    let start = sp.saturating_sub(cpu::RED_ZONE);
    let mut at_guard = proved & AT_GUARD;
    while start < low && at_guard == 0 {
        if is_readable(low - PAGE) { low -= PAGE } else { at_guard = AT_GUARD }
    }
    if low | at_guard != proved {
        PROVED.set(low | at_guard, true);
    }
    // SAFETY: Every page from `low` to `end` is readable, and belongs to this running thread.
    (sp >= low).then(|| unsafe { KnownStack::new(start.max(low)..end) })
}
