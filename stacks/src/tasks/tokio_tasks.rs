//! Times the polls of tokio's tasks, which need no wrapper for that.
//!
//! Samples cannot tell one long poll from many short ones in the same code. But tokio polls a task
//! through a table of functions, one table for each type of future. The symbols tell the addresses of
//! the functions, and so which words of the program's data are the tables' slots. Each slot gets an
//! entry of ours, which times the poll and calls the function. No code is changed.
//!
//! Hazard: `spawn_blocking` and the workers' own loops are tasks too, and rightly take long. The stack
//! of each type's first poll tells them from the others.

use std::ops::ControlFlow;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicUsize};

use once_cell::race::OnceBox;
use stackspy_model::path;
use stackspy_process::os::{self, LoadedModule, ticks};
use stackspy_process::{ProcessLock, gate, threads};

use super::landmarks::{Functions, rust_module};
use super::{polls, sites};
use crate::unwind::Registers;

/// The function in a table's slot, and the end of its mangled path.
const POLL: (&str, &str) = ("tokio::runtime::task::raw::poll", "4task3raw4poll");
/// A part of the mangled names of the functions that run blocking tasks.
const BLOCKING_POOL: [&str; 1] = ["5tokio7runtime8blocking4pool"];
/// Parts of the mangled names of the functions that run async tasks.
const SCHEDULERS: [&str; 4] = [
    "5tokio7runtime9scheduler",
    "5tokio7runtime7context",
    "5tokio7runtime7runtime",
    "5tokio4task5local",
];

/// The polls of further types of task are not timed.
const MOST_TYPES: usize = 2048;
const ENTRY_BYTES: usize = 16;

/// The values of [`TaskType::kind`].
const UNJUDGED: u8 = 0;
const ASYNC: u8 = 1;
const BLOCKING: u8 = 2;

struct TaskType {
    /// The function that was in the slot.
    poll: AtomicUsize,
    kind: AtomicU8,
}

static TYPES: [TaskType; MOST_TYPES] =
    [const { TaskType { poll: AtomicUsize::new(0), kind: AtomicU8::new(UNJUDGED) } }; MOST_TYPES];

struct Runners {
    blocking_pool: Functions,
    schedulers: Functions,
}

/// The functions that run tasks; `None` in a program without tokio, or without symbols.
static RUNNERS: OnceBox<Option<Runners>> = OnceBox::new();

/// Puts our entries into tokio's tables, once and for good, and says whether the program has any. Call
/// it inside stackspy's own work.
pub fn intercept_polls() -> bool {
    static SEARCHING: ProcessLock<()> = ProcessLock::new();
    let _one_at_a_time = SEARCHING.lock();
    if let Some(runners) = RUNNERS.get() {
        return runners.is_some();
    }
    let found = rust_module().and_then(|(module, search)| {
        let is_poll =
            |name: &str| path::plain(&format!("{:#}", rustc_demangle::demangle(name))) == POLL.0;
        let polls = search.find(&[POLL.1]).into_iter().filter(|(name, _)| is_poll(name));
        let mut polls = Vec::from_iter(polls.map(|(_, at)| module.bias + at.start as usize));
        polls.sort_unstable();
        polls.dedup();
        polls.truncate(MOST_TYPES);
        let functions = |parts: &[&str]| Functions::with(parts, &module, &search);
        let runners = || Runners {
            blocking_pool: functions(&BLOCKING_POOL),
            schedulers: functions(&SCHEDULERS),
        };
        (!polls.is_empty()).then(|| (polls, runners()))
    });
    let (polls, runners) = found.unzip();
    RUNNERS.get_or_init(|| Box::new(runners));
    let Some(polls) = polls else { return false };
    os::visit_modules(&mut |module| {
        if module.contains(polls[0]) {
            fill_slots(&module, &polls);
        }
        ControlFlow::Continue(())
    });
    true
}

/// Replaces each of the sorted functions in the data that the loader has relocated and then protected.
fn fill_slots(module: &LoadedModule, polls: &[usize]) {
    const WORD: usize = size_of::<usize>();
    let may_be_poll = polls[0]..=polls[polls.len() - 1];
    for data in module.segments(libc::PT_GNU_RELRO) {
        // The segment is padded to a page's end, which need not be mapped.
        let loaded = module.segments(libc::PT_LOAD).map(|it| it.addresses);
        let Some(loaded) = loaded.into_iter().find(|it| it.contains(&data.addresses.start)) else {
            continue;
        };
        let (start, end) = (data.addresses.start, data.addresses.end.min(loaded.end));
        for slot in (start.next_multiple_of(WORD)..end - end % WORD).step_by(WORD) {
            // SAFETY: The word is aligned, and lies in a segment that is loaded.
            let function = unsafe { (slot as *const usize).read_volatile() };
            if may_be_poll.contains(&function)
                && let Ok(index) = polls.binary_search(&function)
            {
                TYPES[index].poll.store(function, Release);
                // SAFETY: The entry takes the function's one argument, and calls the function with it.
                unsafe { module.overwrite(slot, first_entry() + index * ENTRY_BYTES) };
            }
        }
    }
}

/// Judges the present poll by the nearest of its callers that runs tasks.
#[cold]
#[inline(never)]
fn judge_caller() -> u8 {
    let Some((site, Some(runners))) = sites::capture(&Registers::here()).zip(RUNNERS.get()) else {
        return UNJUDGED;
    };
    let _own_work = gate::own_work();
    let kind = site.frames().into_iter().find_map(|frame| {
        let of_pool = runners.blocking_pool.contain(frame).then_some(BLOCKING);
        of_pool.or(runners.schedulers.contain(frame).then_some(ASYNC))
    });
    // All those callers may be inlined. The blocking pool never has the main thread.
    kind.unwrap_or(if threads::current() == threads::main_thread() { ASYNC } else { BLOCKING })
}

/// # Safety
/// Only an entry may call this, with an address inside itself.
unsafe extern "C-unwind" fn poll_task(task: *mut (), entry: usize) {
    let task_type = &TYPES[(entry - first_entry()) / ENTRY_BYTES];
    // SAFETY: The function was stored before the slot got this entry, and is Rust's. It takes one pointer.
    let poll =
        unsafe { std::mem::transmute::<usize, unsafe fn(*mut ())>(task_type.poll.load(Acquire)) };
    if polls::are_timed() && task_type.kind.load(Relaxed) == UNJUDGED {
        task_type.kind.store(judge_caller(), Relaxed);
    }
    let is_timed = polls::are_timed() && task_type.kind.load(Relaxed) == ASYNC;
    let _timed = if is_timed { polls::begin(ticks()) } else { None };
    // SAFETY: The argument is the one that tokio has passed.
    unsafe { poll(task) };
}

fn first_entry() -> usize {
    (entries as *const ()).addr().next_multiple_of(ENTRY_BYTES)
}

/// One entry for each type of task. It passes an address inside itself as a second argument.
#[cfg(target_arch = "x86_64")]
#[unsafe(naked)]
extern "C" fn entries() {
    std::arch::naked_asm!(
        ".cfi_startproc",
        ".rept {count}",
        ".balign {bytes}",
        "lea rsi, [rip]",
        "jmp {poll_task}",
        ".endr",
        ".cfi_endproc",
        count = const MOST_TYPES,
        bytes = const ENTRY_BYTES,
        poll_task = sym poll_task,
    );
}

#[cfg(target_arch = "aarch64")]
#[unsafe(naked)]
extern "C" fn entries() {
    std::arch::naked_asm!(
        ".cfi_startproc",
        ".rept {count}",
        ".balign {bytes}",
        // `bti c`, which older assemblers do not know by name.
        "hint 34",
        "adr x1, .",
        "b {poll_task}",
        ".endr",
        ".cfi_endproc",
        count = const MOST_TYPES,
        bytes = const ENTRY_BYTES,
        poll_task = sym poll_task,
    );
}
