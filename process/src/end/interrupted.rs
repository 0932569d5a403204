//! Tells whether a signal has interrupted the C library, which may then hold a lock that a report
//! needs. Runs in the signal handler.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::OnceLock;

/// The system calls that the allocator makes with its lock held. None blocks, so a thread that was
/// interrupted at one was about to make it.
const MEMORY_CALLS: [libc::c_long; 6] = [
    libc::SYS_brk,
    libc::SYS_madvise,
    libc::SYS_mmap,
    libc::SYS_mprotect,
    libc::SYS_mremap,
    libc::SYS_munmap,
];

static C_LIBRARY: OnceLock<Range<usize>> = OnceLock::new();

/// Finds the C library's code. Call this outside signal handlers.
pub(super) fn prepare() {
    unsafe extern "C" fn visit(info: *mut libc::dl_phdr_info, _: usize, _: *mut c_void) -> c_int {
        // SAFETY: The loader describes one module, and its headers, for the length of this call.
        let (base, headers) = unsafe {
            let info = &*info;
            (info.dlpi_addr, std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()))
        };
        let is_readable = |header: &&libc::Elf64_Phdr| {
            header.p_type == libc::PT_LOAD && header.p_flags & libc::PF_R != 0
        };
        for header in headers.iter().filter(is_readable) {
            let start = base.wrapping_add(header.p_vaddr) as usize;
            let segment = start..start + header.p_memsz as usize;
            if segment.contains(&(libc::getppid as *const ()).addr()) {
                C_LIBRARY.get_or_init(|| segment);
            }
        }
        0
    }
    // SAFETY: The callback has the right type, and takes no data.
    unsafe { libc::dl_iterate_phdr(Some(visit), std::ptr::null_mut()) };
}

/// Whether the thread was running in the C library. A thread that was blocked in a system call does
/// not count.
pub(super) fn was_in_c_library(context: &libc::ucontext_t) -> bool {
    #[cfg(target_arch = "x86_64")]
    let (system_call, pc, number, result) = {
        let register = |index: c_int| context.uc_mcontext.gregs[index as usize];
        let rax = register(libc::REG_RAX);
        ([0x0f_u8, 0x05], register(libc::REG_RIP) as usize, rax, rax)
    };
    #[cfg(target_arch = "aarch64")]
    let (system_call, pc, number, result) = {
        let libc::mcontext_t { pc, regs, .. } = context.uc_mcontext;
        ([0x01_u8, 0x00, 0x00, 0xd4], pc as usize, regs[8] as i64, regs[0] as i64)
    };
    let is_inside = |code: &Range<usize>| code.start <= pc && pc + system_call.len() <= code.end;
    if !C_LIBRARY.get().is_some_and(is_inside) {
        return false;
    }
    // SAFETY: The bytes lie in a readable segment of a library that is never unloaded.
    let code = unsafe { std::slice::from_raw_parts(pc as *const u8, system_call.len()) };
    let will_restart = code == system_call && !MEMORY_CALLS.contains(&number);
    !will_restart && result != -i64::from(libc::EINTR)
}
