//! Replaces the alternate signal stacks that the standard library makes, which a sampler cannot
//! rely on. [`enlarge`] runs in the signal handler, and `is_in_use` in the allocator hook.

use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use crate::os::{self, thread_ids};

const LARGER_BYTES: usize = 64 << 10;
/// How many stacks are tried for an owner that has ended, before a new one is mapped.
const TRIES: usize = 4;

/// A stack that is never unmapped, and passes from a thread that has ended to the next.
struct LargerStack {
    start: AtomicUsize,
    /// The ids of the process and the thread that own the stack; 0 until there is a stack.
    owner: AtomicU64,
}

static LARGER: [LargerStack; 1024] =
    [const { LargerStack { start: AtomicUsize::new(0), owner: AtomicU64::new(0) } }; 1024];
static MAPPED: AtomicUsize = AtomicUsize::new(0);
static NEXT_TRY: AtomicUsize = AtomicUsize::new(0);
static SIZE_IN_STD: AtomicUsize = AtomicUsize::new(0);

fn installed() -> libc::stack_t {
    let mut stack = libc::stack_t { ss_sp: ptr::null_mut(), ss_flags: 0, ss_size: 0 };
    // SAFETY: `stack` is a valid place.
    unsafe { libc::sigaltstack(ptr::null(), &mut stack) };
    stack
}

/// # Safety
/// The range must stay mapped, and be this thread's alone.
unsafe fn install(start: usize, bytes: usize) -> Option<libc::stack_t> {
    let stack = libc::stack_t { ss_sp: start as *mut _, ss_flags: 0, ss_size: bytes };
    // SAFETY: The caller vouches for the range.
    (unsafe { libc::sigaltstack(&stack, ptr::null_mut()) } == 0).then_some(stack)
}

#[inline]
fn is_from_std(stack: &libc::stack_t) -> bool {
    stack.ss_size == SIZE_IN_STD.load(Relaxed)
        && stack.ss_flags == 0
        && stack.ss_sp.addr().is_multiple_of(4096)
}

/// Whether this thread is in a handler on its alternate stack.
pub(crate) fn is_in_use() -> bool {
    installed().ss_flags & libc::SS_ONSTACK != 0
}

/// Gives the main thread a stack that is never freed, unless the host has installed its own.
///
/// `process::exit` frees the one that the standard library makes, even from another thread, where
/// it cannot unregister it. The next tick on the main thread would then crash the program.
pub fn prepare() {
    /// The main thread's stack is ample, since a host that had none may run any handler on it.
    const BYTES: usize = 512 << 10;
    // SAFETY: Reads a value that the kernel gave the process at its start.
    let least_for_kernel = unsafe { libc::getauxval(libc::AT_MINSIGSTKSZ) } as usize;
    SIZE_IN_STD.store(libc::SIGSTKSZ.max(least_for_kernel), Relaxed);
    let stack = installed();
    if (stack.ss_flags & libc::SS_DISABLE != 0 || is_from_std(&stack))
        && os::is_main_thread()
        && let Some(start) = os::map_stack(BYTES)
    {
        // SAFETY: The stack is new, and mapped for good.
        unsafe { install(start, BYTES) };
    }
}

/// Gives this thread a larger stack, if it has the standard library's. With wide vector registers,
/// that stack has little room for a tick inside a handler of the host's. The call changes `errno`.
///
/// # Safety
/// Call it in a handler that blocks all signals and has moved to some other stack. `saved` must
/// be the part of its context that the kernel restores the alternate stack from.
#[inline]
pub unsafe fn enlarge(saved: &mut libc::stack_t, interrupted_sp: usize) {
    let is_nested = interrupted_sp.wrapping_sub(saved.ss_sp.addr()) <= saved.ss_size;
    if is_from_std(saved)
        && !is_nested
        && let Some(start) = claim_larger()
        // SAFETY: The stack is never unmapped, and is this thread's until it has ended.
        && let Some(stack) = unsafe { install(start, LARGER_BYTES) }
    {
        *saved = stack;
    }
}

#[cold]
fn claim_larger() -> Option<usize> {
    let process = u64::from(std::process::id());
    let this = process << 32 | thread_ids::current() as u64;
    let mapped = MAPPED.load(Relaxed).min(LARGER.len());
    for _ in 0..TRIES.min(mapped) {
        let larger = &LARGER[NEXT_TRY.fetch_add(1, Relaxed) % mapped];
        let owner = larger.owner.load(Acquire);
        // In a forked child, the thread that forked may still use its parent's.
        if owner >> 32 == process
            && thread_ids::has_ended(owner as thread_ids::ThreadId)
            && larger.owner.compare_exchange(owner, this, Acquire, Relaxed).is_ok()
        {
            return Some(larger.start.load(Relaxed));
        }
    }
    let larger = LARGER.get(MAPPED.fetch_add(1, Relaxed))?;
    let start = os::map_stack(LARGER_BYTES)?;
    larger.start.store(start, Relaxed);
    larger.owner.store(this, Release);
    Some(start)
}
