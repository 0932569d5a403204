//! A thread's stack on Windows. Runs in the allocator hook.

use std::ops::Range;

use windows_sys::Win32::System::Memory::{
    MEM_COMMIT, MEMORY_BASIC_INFORMATION, PAGE_READWRITE, VirtualQuery,
};

/// The size of a page.
pub const PAGE: usize = 4096;

/// Whether the page around an address can be read, and may be a stack's. It changes the last error.
pub fn is_readable(address: usize) -> bool {
    let mut region = MEMORY_BASIC_INFORMATION::default();
    let address = std::ptr::without_provenance(address);
    // SAFETY: The place has that size, and the address is only looked up.
    let is_found = unsafe { VirtualQuery(address, &mut region, size_of_val(&region)) } != 0;
    is_found && region.State == MEM_COMMIT && region.Protect == PAGE_READWRITE
}

/// The committed part of the stack that this thread is on. It changes as the stack grows, and when
/// the thread switches to a fiber.
#[inline(always)]
pub fn bounds() -> Range<usize> {
    let (start, end);
    // SAFETY: `gs` points to the thread's `NT_TIB`, whose `StackBase` and `StackLimit` these are.
    unsafe {
        std::arch::asm!(
            "mov {end}, gs:[8]", "mov {start}, gs:[16]",
            end = out(reg) end, start = out(reg) start, options(nostack, readonly, preserves_flags),
        );
    }
    start..end
}
