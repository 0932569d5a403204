//! Reads a thread's whole name, of which the kernel keeps 15 bytes.
//!
//! The standard library has it behind a thread-local, which lies at the same distance from each
//! thread's control block. All is read through the kernel and checked against those 15 bytes, so
//! another layout costs only the longer name.

use std::sync::atomic::AtomicIsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::Thread;

use stackspy_process::os::is_filtered;
use stackspy_process::threads::ThreadId;
use stackspy_stacks::unwind::ProcessMemory;
use stackspy_stacks::unwind::blocked::Memory;

use crate::sampling::thread_name::ThreadName;

const WORD: usize = size_of::<usize>();
/// How far the standard library's thread-local may lie from ours.
const SEARCHED_BYTES: usize = 16 << 10;
/// The most that the fields of a thread's handle take.
const HANDLE_BYTES: usize = 64;
const LONGEST_NAME: usize = 1024;

/// The distance from a control block to the standard library's thread-local; 0 if it is not known.
static DISTANCE: AtomicIsize = AtomicIsize::new(0);

fn own_control_block() -> usize {
    // SAFETY: Only reads a register.
    unsafe { libc::pthread_self() as usize }
}

/// Finds where the standard library keeps a thread's name. Call this on a thread of ours.
pub(super) fn prepare() {
    thread_local! {
        static NEIGHBOUR: usize = const { 0 };
    }
    if DISTANCE.load(Relaxed) != 0 || size_of::<Thread>() != WORD {
        return;
    }
    let Ok(mut memory) = ProcessMemory::open() else { return };
    // SAFETY: A handle of one word is a pointer, and that is only compared.
    let handle: usize = unsafe { std::mem::transmute_copy(&std::thread::current()) };
    let neighbour = NEIGHBOUR.with(|value| std::ptr::from_ref(value).addr());
    // The thread-local points past the counts of the handle's `Arc`.
    let mut holds_handle = |slot: &usize| {
        memory.word(*slot).is_some_and(|word| handle < word && word < handle + HANDLE_BYTES)
    };
    let mut nearest_first =
        (0..SEARCHED_BYTES).step_by(WORD).flat_map(|away| [neighbour + away, neighbour - away]);
    if let Some(slot) = nearest_first.find(|slot| holds_handle(slot)) {
        DISTANCE.store(slot.wrapping_sub(own_control_block()) as isize, Relaxed);
    }
}

/// glibc keeps each thread's list of robust mutexes in its control block, and tells the kernel.
#[cfg(not(target_env = "musl"))]
fn control_block_of(thread: ThreadId, _: &mut ProcessMemory) -> Option<usize> {
    let robust_list = |thread: ThreadId| {
        let (thread, mut head, mut bytes) = (libc::c_long::from(thread), 0usize, 0usize);
        // SAFETY: Both places are valid.
        unsafe { libc::syscall(libc::SYS_get_robust_list, thread, &mut head, &mut bytes) };
        Some(head).filter(|&head| head != 0)
    };
    Some(robust_list(thread)?.wrapping_sub(robust_list(0)?).wrapping_add(own_control_block()))
}

/// musl links all control blocks in a ring, and has each thread's number in the first words of its block.
#[cfg(target_env = "musl")]
fn control_block_of(thread: ThreadId, memory: &mut ProcessMemory) -> Option<usize> {
    const LINK: usize = 2 * WORD;
    const MOST_THREADS: usize = 10_000;
    let own = own_control_block();
    let mut number_at = |address| memory.word(address).map(|word| word as ThreadId);
    let this = stackspy_process::threads::current();
    let number =
        (0..16 * WORD).step_by(WORD).find(|offset| number_at(own + offset) == Some(this))?;
    let mut block = own;
    for _ in 0..MOST_THREADS {
        if memory.word(block.checked_add(number)?)? as ThreadId == thread {
            return Some(block);
        }
        block = memory.word(block.checked_add(LINK)?).filter(|&next| next != own)?;
    }
    None
}

/// A thread's whole name. `None` if the thread has ended, `cut` is all of its name, or a filter may
/// forbid asking.
pub(in crate::sampling) fn read(thread: ThreadId, cut: ThreadName) -> Option<String> {
    let distance = DISTANCE.load(Relaxed);
    if distance == 0 || !cut.may_be_cut() || is_filtered() {
        return None;
    }
    let mut memory = ProcessMemory::open().ok()?;
    let control_block = control_block_of(thread, &mut memory)?;
    let fields = memory.word(control_block.wrapping_add_signed(distance))?;
    // The name is a C string, with its address and its length side by side.
    (fields..fields.checked_add(HANDLE_BYTES)?).step_by(WORD).find_map(|field| {
        let (address, length) = (memory.word(field)?, memory.word(field + WORD)?);
        let bytes =
            memory.bytes(address, Some(length).filter(|&length| length <= LONGEST_NAME)?)?;
        let name = String::from_utf8(bytes.strip_suffix(&[0])?.to_vec()).ok()?;
        (ThreadName::new(name.as_bytes()) == cut).then_some(name)
    })
}
