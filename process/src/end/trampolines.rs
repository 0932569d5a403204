//! Has the reports made before the calls that end a program and run no exit handler. Runs in the
//! signal handler, and in a child of `vfork`.
//!
//! Some of these functions are variadic. So each gets a trampoline, which keeps the registers and
//! the stack as the caller left them, and then jumps to the function.

use std::ffi::CStr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Acquire;

use super::imports::{self, Redirection};
use crate::copies::{self, Ending};
use crate::os::KeepErrno;

const FUNCTIONS: [(&CStr, Ending); 12] = [
    (c"_exit", Ending::Exit),
    (c"_Exit", Ending::Exit),
    (c"daemon", Ending::Replacement),
    (c"execl", Ending::Replacement),
    (c"execle", Ending::Replacement),
    (c"execlp", Ending::Replacement),
    (c"execv", Ending::Replacement),
    (c"execve", Ending::Replacement),
    (c"execveat", Ending::Replacement),
    (c"execvp", Ending::Replacement),
    (c"execvpe", Ending::Replacement),
    (c"fexecve", Ending::Replacement),
];

static ORIGINALS: [AtomicUsize; FUNCTIONS.len()] = [const { AtomicUsize::new(0) }; FUNCTIONS.len()];

pub(super) fn report_before_endings() {
    macro_rules! redirections {
        ($($index:literal)*) => {
            [$(Redirection {
                name: FUNCTIONS[$index].0,
                replacement: (trampoline::<$index> as *const ()).addr(),
                original: &ORIGINALS[$index],
            }),*]
        };
    }
    let redirections: [_; FUNCTIONS.len()] = redirections!(0 1 2 3 4 5 6 7 8 9 10 11);
    imports::redirect(&redirections);
}

/// Has the reports made, and returns the address of the function with this index.
extern "C" fn report_before(index: usize) -> usize {
    let _errno = KeepErrno::now();
    copies::runs().for_each(|run| (run.report_before)(FUNCTIONS[index].1));
    ORIGINALS[index].load(Acquire)
}

#[cfg(target_arch = "x86_64")]
#[unsafe(naked)]
extern "C" fn trampoline<const INDEX: usize>() {
    std::arch::naked_asm!(
        ".cfi_startproc",
        ".irp register, rdi, rsi, rdx, rcx, r8, r9, rax",
        "push \\register",
        ".cfi_adjust_cfa_offset 8",
        ".endr",
        "mov edi, {index}",
        "call {report_before}",
        "mov r11, rax",
        ".irp register, rax, r9, r8, rcx, rdx, rsi, rdi",
        "pop \\register",
        ".cfi_adjust_cfa_offset -8",
        ".endr",
        "jmp r11",
        ".cfi_endproc",
        index = const INDEX,
        report_before = sym report_before,
    );
}

#[cfg(target_arch = "aarch64")]
#[unsafe(naked)]
extern "C" fn trampoline<const INDEX: usize>() {
    std::arch::naked_asm!(
        ".cfi_startproc",
        // `bti c`, which older assemblers do not know by name.
        "hint 34",
        "stp x29, x30, [sp, -80]!",
        ".cfi_def_cfa_offset 80",
        ".cfi_offset x29, -80",
        ".cfi_offset x30, -72",
        "stp x0, x1, [sp, 16]",
        "stp x2, x3, [sp, 32]",
        "stp x4, x5, [sp, 48]",
        "stp x6, x7, [sp, 64]",
        "mov x0, {index}",
        "bl {report_before}",
        "mov x16, x0",
        "ldp x0, x1, [sp, 16]",
        "ldp x2, x3, [sp, 32]",
        "ldp x4, x5, [sp, 48]",
        "ldp x6, x7, [sp, 64]",
        "ldp x29, x30, [sp], 80",
        ".cfi_def_cfa_offset 0",
        ".cfi_restore x29",
        ".cfi_restore x30",
        "br x16",
        ".cfi_endproc",
        index = const INDEX,
        report_before = sym report_before,
    );
}
