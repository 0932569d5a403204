//! A thread's stack on Linux. Runs in the signal handler and the allocator hook.
//!
//! The first thread's stack ends at the kernel's start-up data, and may grow as far as its limit
//! allows. The C library is never asked for that one: without a limit, glibc's answer reaches down
//! to the heap, and musl tells only what is mapped so far.
//!
//! Any other thread's stack is known to the C library, which a signal handler may not ask. There
//! the stack ends at the thread's control block, and the kernel is asked, once for each page,
//! whether it can be read, down to the guard page.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::inline::Cell;
use crate::os::{self, KeepErrno, ThreadSlot};

/// No page is smaller.
pub const PAGE: usize = 4096;
/// The most that the first thread's stack is taken to grow. Without a limit, the heap lies
/// terabytes below that stack, and so far beyond this size.
const LARGEST_STACK: usize = 1 << 30;
/// The distance to keep from the first mapping below the stack. It covers the size of the loader or
/// the vDSO, and the gap that the kernel keeps below a stack.
const CLEARANCE: usize = 4 << 20;
/// Set in [`READABLE_FROM`] once that is the start of the stack.
const IS_FINAL: usize = 1;

/// The lowest address from which this thread's stack is known to be readable; 0 at first.
static READABLE_FROM: ThreadSlot = ThreadSlot::new();
/// The bounds of the first thread's stack, for signal handlers.
static MAIN_START: AtomicUsize = AtomicUsize::new(0);
static MAIN_END: AtomicUsize = AtomicUsize::new(0);
/// The control block of the thread that the program began with; 0 if that was not seen.
static FIRST_THREAD: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// The start and the end of this thread's stack; zeros until they have been looked up.
    static BOUNDS: Cell<(usize, usize)> = const { Cell::new((0, 0)) };
}

/// Notes the control block of the thread that the program began with. The process's id would not
/// tell that thread: after a fork, any thread may have that id.
pub(crate) fn note_first_thread() {
    let control_block = control_block();
    let here = (&raw const control_block).addr();
    // Any other thread's control block lies between its stack and the first thread's.
    if control_block < here && here < os::auxiliary(libc::AT_RANDOM) && os::is_main_thread() {
        FIRST_THREAD.store(control_block, Relaxed);
    }
}

/// The address of this thread's control block, near which its thread-locals lie.
pub fn control_block() -> usize {
    // SAFETY: The call only reads a register.
    unsafe { libc::pthread_self() as usize }
}

fn is_first_thread() -> bool {
    match FIRST_THREAD.load(Relaxed) {
        0 => os::is_main_thread(),
        first => first == control_block(),
    }
}

/// The start and the end of this thread's stack; zeros until [`bounds`] has been called.
#[inline(always)]
pub(crate) fn known_bounds() -> (usize, usize) {
    BOUNDS.with(Cell::get)
}

/// The bounds of this thread's stack; empty if the system does not tell. Not for a signal handler.
pub fn bounds() -> Range<usize> {
    if known_bounds() == (0, 0) {
        let _errno = KeepErrno::now();
        let Range { start, end } = look_up().unwrap_or(1..1);
        BOUNDS.with(|bounds| bounds.set((start, end)));
    }
    let (start, end) = known_bounds();
    start..end
}

fn look_up() -> Option<Range<usize>> {
    if FIRST_THREAD.load(Relaxed) == control_block() {
        return Some(main_stack());
    }
    let stack = ask_c_library();
    if is_first_thread() {
        // In a library that was loaded late, this may also be a worker that has forked.
        let main = main_stack();
        return Some(stack.filter(|stack| stack.end <= main.start).unwrap_or(main));
    }
    stack.inspect(|stack| READABLE_FROM.set(stack.start.next_multiple_of(2) | IS_FINAL, true))
}

fn ask_c_library() -> Option<Range<usize>> {
    let mut attributes = MaybeUninit::uninit();
    let (mut start, mut size) = (std::ptr::null_mut(), 0);
    // SAFETY: The attributes are used only after they were filled, and destroyed once.
    unsafe {
        if libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) != 0 {
            return None;
        }
        libc::pthread_attr_getstack(attributes.as_ptr(), &mut start, &mut size);
        libc::pthread_attr_destroy(attributes.as_mut_ptr());
    }
    Some(start.addr()..start.addr() + size)
}

fn main_stack() -> Range<usize> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` is a valid place.
    unsafe { libc::getrlimit(libc::RLIMIT_STACK, &mut limit) };
    let end = os::auxiliary(libc::AT_RANDOM);
    // The limit counts the arguments and variables too, and the program's name lies above those.
    let top = os::auxiliary(libc::AT_EXECFN).max(end).next_multiple_of(PAGE);
    let first_mappings = [libc::AT_BASE, libc::AT_SYSINFO_EHDR, libc::AT_PHDR].map(os::auxiliary);
    let limit = limit.rlim_cur.try_into().unwrap_or(usize::MAX);
    lowest_address(top, limit, first_mappings).min(end)..end
}

/// How far down a stack that ends at `top` can grow.
///
/// The kernel leaves room for the limit that the program started with, and maps the loader just
/// below that. A limit that has been raised since then would reach into libraries and heaps.
fn lowest_address(top: usize, limit: usize, first_mappings: [usize; 3]) -> usize {
    let by_limit = top.saturating_sub(limit.min(LARGEST_STACK));
    let below = first_mappings.into_iter().filter(|&mapping| mapping < top);
    below.map(|mapping| mapping + CLEARANCE).fold(by_limit, usize::max)
}

/// Call this before any signal handler calls [`around_interrupted`].
pub fn prepare_for_handlers() {
    READABLE_FROM.prepare();
    let Range { start, end } = main_stack();
    MAIN_START.store(start, Relaxed);
    MAIN_END.store(end, Relaxed);
}

/// Whether the page around an aligned address can be read. It changes `errno`.
pub fn is_readable(address: usize) -> bool {
    let (operation, none) =
        (libc::c_long::from(libc::FUTEX_CMP_REQUEUE | libc::FUTEX_PRIVATE_FLAG), 0usize);
    // SAFETY: Waking and moving no waiters only reads the word, and the kernel checks the address.
    unsafe {
        libc::syscall(libc::SYS_futex, address, operation, none, none, address, none) >= 0
            || *libc::__errno_location() == libc::EAGAIN
    }
}

/// This thread's stack, from `red_zone` bytes below `sp` to its end. All of that is readable.
/// `None` if `sp` lies on some other stack. It is for a signal handler, and changes `errno`.
pub fn around_interrupted(sp: usize, red_zone: usize) -> Option<Range<usize>> {
    let (main, known) = (MAIN_START.load(Relaxed)..MAIN_END.load(Relaxed), READABLE_FROM.get());
    let is_on_main = main.contains(&sp);
    let end = if is_on_main { main.end } else { control_block() };
    if sp >= end || end - sp > LARGEST_STACK {
        return None;
    }
    let (mut low, mut is_final) = (known & !IS_FINAL, known & IS_FINAL);
    if low == 0 || low > end || end - low > LARGEST_STACK {
        // The first thread's control block is not on its stack.
        if is_on_main != is_first_thread() {
            return None;
        }
        (low, is_final) = (end & !(PAGE - 1), 0);
    }
    let start = sp.saturating_sub(red_zone);
    while start < low && is_final == 0 {
        if is_readable(low - PAGE) { low -= PAGE } else { is_final = IS_FINAL }
    }
    if low | is_final != known {
        READABLE_FROM.set(low | is_final, true);
    }
    (sp >= low).then(|| start.max(low)..end)
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOP: usize = 0x7fff_0000_0000;
    const PROGRAM: usize = 0x5555_0000_0000;

    #[test]
    fn the_main_stack_reaches_neither_the_heap_nor_the_loader_whatever_its_limit() {
        let size = |limit, loader| TOP - lowest_address(TOP, limit, [loader, TOP + PAGE, PROGRAM]);
        let usual_loader = TOP - (128 << 20);
        assert_eq!(size(8 << 20, usual_loader), 8 << 20);
        // The limit was raised while the program ran.
        assert_eq!(size(usize::MAX, usual_loader), 124 << 20);
        // The stack had no limit from the start, so that libraries lie below the program.
        assert_eq!(size(usize::MAX, 0x1555_0000_0000), 1 << 30);
    }

    #[test]
    fn a_handler_finds_the_stack_that_the_c_library_tells() {
        prepare_for_handlers();
        let check = || {
            let local = 0u8;
            let here = (&raw const local).addr();
            let probed = around_interrupted(here, usize::MAX).unwrap();
            assert!(probed.contains(&here) && probed.end <= bounds().end + PAGE);
            assert_eq!(probed.start, bounds().start);
            assert_eq!(around_interrupted(bounds().start - 8, 0), None);
        };
        std::thread::spawn(check).join().unwrap();
    }
}
