//! Tells whether a signal has interrupted the C library, which may then hold a lock that a report
//! needs. Runs in the signal handler.

use std::ops::{ControlFlow, Range};
use std::sync::OnceLock;

use super::unwind_index;
use crate::preloaded::is_preloaded;
use crate::{gate, os};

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
/// The code of our module, or of the program if we are preloaded.
static HOSTS_CODE: OnceLock<Range<usize>> = OnceLock::new();
/// With musl, where that module has its `.eh_frame_hdr`.
static HOSTS_UNWIND_INDEX: OnceLock<usize> = OnceLock::new();

/// Finds the C library's code and the host's. Call this outside signal handlers.
pub(super) fn prepare() {
    let in_host = match is_preloaded() {
        true => os::auxiliary(libc::AT_ENTRY),
        false => (prepare as *const ()).addr(),
    };
    os::visit_modules(&mut |module| {
        let functions = [(&C_LIBRARY, (libc::getppid as *const ()).addr()), (&HOSTS_CODE, in_host)];
        if cfg!(target_env = "musl")
            && module.contains(in_host)
            && let Some(index) = module.segments(libc::PT_GNU_EH_FRAME).next()
        {
            HOSTS_UNWIND_INDEX.get_or_init(|| index.addresses.start);
        }
        for (place, function) in functions {
            let mut readable = module.segments(libc::PT_LOAD).filter(|segment| segment.is_readable);
            if let Some(code) = readable.find(|segment| segment.addresses.contains(&function)) {
                place.get_or_init(|| code.addresses);
            }
        }
        ControlFlow::Continue(())
    });
}

/// Whether an address in a module that holds musl is certainly not in that, which has no unwind tables.
fn is_apart_from_musl(pc: usize) -> bool {
    let has_tables = |address: usize| {
        // SAFETY: The module that holds this code stays loaded.
        HOSTS_UNWIND_INDEX.get().is_some_and(|&index| unsafe { unwind_index::has(index, address) })
    };
    !has_tables((libc::calloc as *const ()).addr()) && has_tables(pc)
}

/// Whether any of the blocked signals has a handler. A handler that runs blocks its own signal.
pub(super) fn has_handler_among(is_blocked: impl Fn(libc::c_int) -> bool) -> bool {
    let has_handler = |signal| !matches!(os::handler_of(signal), libc::SIG_DFL | libc::SIG_IGN);
    (1..=libc::SIGRTMAX()).any(|signal| is_blocked(signal) && has_handler(signal))
}

/// Whether a handler that has interrupted this context may start threads, which takes locks of the
/// C library and calls `calloc`. It may if the thread was in the host's module, that module defines no
/// `calloc`, and no other handler of the thread's is under way.
pub fn may_start_threads(context: &libc::ucontext_t) -> bool {
    #[cfg(target_arch = "x86_64")]
    let pc = context.uc_mcontext.gregs[libc::REG_RIP as usize] as usize;
    #[cfg(target_arch = "aarch64")]
    let pc = context.uc_mcontext.pc as usize;
    // SAFETY: The kernel has filled in the mask.
    let was_blocked = |signal| unsafe { libc::sigismember(&context.uc_sigmask, signal) } == 1;
    let is_apart_from_allocator = |code: &Range<usize>| {
        let is_with_calloc = code.contains(&(libc::calloc as *const ()).addr());
        code.contains(&pc) && (!is_with_calloc || is_apart_from_musl(pc))
    };
    HOSTS_CODE.get().is_some_and(is_apart_from_allocator)
        && !gate::is_own_work()
        && !has_handler_among(was_blocked)
}

/// Whether the thread was running in the C library. A thread that was blocked in a system call does
/// not count.
pub(super) fn was_in_c_library(context: &libc::ucontext_t) -> bool {
    #[cfg(target_arch = "x86_64")]
    let (system_call, pc, number, result) = {
        let register = |index: libc::c_int| context.uc_mcontext.gregs[index as usize];
        let rax = register(libc::REG_RAX);
        ([0x0f_u8, 0x05], register(libc::REG_RIP) as usize, rax, rax)
    };
    #[cfg(target_arch = "aarch64")]
    let (system_call, pc, number, result) = {
        let libc::mcontext_t { pc, regs, .. } = context.uc_mcontext;
        ([0x01_u8, 0x00, 0x00, 0xd4], pc as usize, regs[8] as i64, regs[0] as i64)
    };
    let is_inside = |code: &Range<usize>| code.start <= pc && pc + system_call.len() <= code.end;
    if !C_LIBRARY.get().is_some_and(is_inside) || is_apart_from_musl(pc) {
        return false;
    }
    // SAFETY: The bytes lie in a readable segment of a library that is never unloaded.
    let code = unsafe { std::slice::from_raw_parts(pc as *const u8, system_call.len()) };
    let will_restart = code == system_call && !MEMORY_CALLS.contains(&number);
    !will_restart && result != -i64::from(libc::EINTR)
}
