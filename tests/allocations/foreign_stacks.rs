//! Stacks that the host has made itself, and that stackspy knows nothing of.

use std::hint::black_box;

use stackspy::{AllocSpy, Limit};

use crate::support::alone;
use crate::{churn, functions, totals};

const STACK_BYTES: usize = 1 << 20;
const GUARD_BYTES: usize = 1 << 16;

#[inline(never)]
extern "C" fn coroutine() {
    churn(3, 24);
    black_box(());
}

/// Calls the coroutine on another stack. The tables go on as if this function had a frame of 4 KiB
/// there, as those of a function do that switches in inline assembly.
#[unsafe(naked)]
unsafe extern "C" fn switch_with_false_tables(_top: usize) {
    std::arch::naked_asm!(
        ".cfi_startproc",
        ".cfi_def_cfa_offset 4096",
        "push r12",
        "mov r12, rsp",
        "mov rsp, rdi",
        "call {coroutine}",
        "mov rsp, r12",
        "pop r12",
        "ret",
        ".cfi_endproc",
        coroutine = sym coroutine,
    );
}

/// The functions of the one context, if the coroutine's stack ends `spare` bytes below a guard. The
/// spare bytes hold one word again and again.
fn callers_with(spare: usize, word: usize) -> Vec<String> {
    let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANON);
    // SAFETY: The mapping is new, and never unmapped.
    let stack = unsafe {
        let start =
            libc::mmap(std::ptr::null_mut(), STACK_BYTES + GUARD_BYTES, access, kind, -1, 0);
        assert_eq!(libc::mprotect(start.add(STACK_BYTES), GUARD_BYTES, libc::PROT_NONE), 0);
        std::slice::from_raw_parts_mut(start.cast::<usize>(), STACK_BYTES / size_of::<usize>())
    };
    stack.fill(word);
    let top = stack.as_mut_ptr_range().end.expose_provenance() - spare;
    let spy = AllocSpy::builder().context_size(Limit::All).start().unwrap();
    // SAFETY: The stack is large enough, and its top is aligned.
    unsafe { switch_with_false_tables(top) };
    let report = spy.close().unwrap();
    assert_eq!(totals(&report), (3, 72));
    let [context] = report.contexts() else { panic!("{report}") };
    functions(context.frames()).into_iter().map(str::to_owned).collect()
}

#[test]
fn false_tables_that_lead_off_a_stack_end_its_frames_with_a_mark() {
    alone(|| {
        let expected = ["churn", "coroutine", "switch_with_false_tables", "[callers unknown]"];
        assert_eq!(callers_with(0, 0), expected);
    });
}

#[test]
fn false_tables_that_lead_to_any_word_crash_nothing() {
    alone(|| {
        let in_switch = (switch_with_false_tables as *const ()).addr() + 1;
        for word in [1, 0xdead_beef, usize::MAX, in_switch] {
            let callers = callers_with(1 << 14, word);
            assert_eq!(callers[..3], ["churn", "coroutine", "switch_with_false_tables"]);
            assert_eq!(callers.last().unwrap(), "[callers unknown]");
        }
    });
}
