//! Finds this library's thread-locals without the loader. Runs in the signal handler and the allocator
//! hook.
//!
//! A shared library reaches each thread-local through `__tls_get_addr`. glibc's may call `malloc` and
//! `free` after a `dlopen`, which would come back to us, and it is slow. But a library that came with
//! the program has its thread-locals at a fixed distance from the thread pointer. So this definition,
//! which only our own calls get, adds that distance. On aarch64, the loader does so itself.

std::arch::global_asm!(
    ".pushsection .tbss, \"awT\", @nobits",
    "stackspy_thread_local: .zero 1",
    ".popsection",
    ".pushsection .text",
    ".balign 32",
    ".globl __tls_get_addr",
    ".hidden __tls_get_addr",
    ".type __tls_get_addr, @function",
    "__tls_get_addr:",
    ".cfi_startproc",
    // The address of that one byte, less its offset among our thread-locals, plus the wanted offset.
    "movq stackspy_thread_local@GOTTPOFF(%rip), %rax",
    "addq %fs:0, %rax",
    "subq $stackspy_thread_local@DTPOFF, %rax",
    "addq 8(%rdi), %rax",
    "ret",
    ".cfi_endproc",
    ".size __tls_get_addr, . - __tls_get_addr",
    ".popsection",
    options(att_syntax),
);
