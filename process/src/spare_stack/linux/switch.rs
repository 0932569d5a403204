//! Calls a function on another stack, in a frame that unwinders can follow back.

use std::arch::naked_asm;

/// Calls `function` on the stack that ends at `top`, with `argument` and a word for [`go_back`].
///
/// # Safety
/// That stack must be unused, aligned to 16 bytes and large enough.
#[unsafe(naked)]
pub(super) unsafe extern "C" fn call<T>(
    argument: &mut T,
    function: extern "C" fn(&mut T, usize),
    top: usize,
) {
    #[cfg(target_arch = "x86_64")]
    naked_asm!(
        ".cfi_startproc",
        "push rbp",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset rbp, -16",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        ".irp register, rbx,r12,r13,r14,r15",
        "push \\register",
        ".endr",
        "mov rax, rsi",
        "mov rsi, rbp",
        "mov rsp, rdx",
        "call rax",
        "mov rsp, rbp",
        "pop rbp",
        ".cfi_def_cfa rsp, 8",
        "ret",
        ".cfi_endproc",
    );
    #[cfg(target_arch = "aarch64")]
    naked_asm!(
        ".cfi_startproc",
        "stp x29, x30, [sp, #-160]!",
        ".cfi_def_cfa_offset 160",
        ".cfi_offset x29, -160",
        ".cfi_offset x30, -152",
        "mov x29, sp",
        ".cfi_def_cfa_register x29",
        "stp x19, x20, [sp, #16]",
        "stp x21, x22, [sp, #32]",
        "stp x23, x24, [sp, #48]",
        "stp x25, x26, [sp, #64]",
        "stp x27, x28, [sp, #80]",
        "stp d8, d9, [sp, #96]",
        "stp d10, d11, [sp, #112]",
        "stp d12, d13, [sp, #128]",
        "stp d14, d15, [sp, #144]",
        "mov x16, x1",
        "mov x1, x29",
        "mov sp, x2",
        "blr x16",
        "mov sp, x29",
        "ldp x29, x30, [sp], #160",
        ".cfi_def_cfa sp, 0",
        ".cfi_restore x29",
        ".cfi_restore x30",
        "ret",
        ".cfi_endproc",
    );
}

/// Returns from a [`call`] at once, with the registers that its caller had.
///
/// # Safety
/// `frame` must be the word that a call on this thread gave its function, which has not returned.
#[unsafe(naked)]
pub(super) unsafe extern "C" fn go_back(frame: usize) -> ! {
    #[cfg(target_arch = "x86_64")]
    naked_asm!(
        "lea rsp, [rdi - 40]",
        ".irp register, r15,r14,r13,r12,rbx,rbp",
        "pop \\register",
        ".endr",
        "ret",
    );
    #[cfg(target_arch = "aarch64")]
    naked_asm!(
        "mov sp, x0",
        "ldp x19, x20, [sp, #16]",
        "ldp x21, x22, [sp, #32]",
        "ldp x23, x24, [sp, #48]",
        "ldp x25, x26, [sp, #64]",
        "ldp x27, x28, [sp, #80]",
        "ldp d8, d9, [sp, #96]",
        "ldp d10, d11, [sp, #112]",
        "ldp d12, d13, [sp, #128]",
        "ldp d14, d15, [sp, #144]",
        "ldp x29, x30, [sp], #160",
        "ret",
    );
}
