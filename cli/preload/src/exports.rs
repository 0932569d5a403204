//! The C library's functions that this library hides, and the allocator of its own code.

use std::alloc::System;

use stackspy_alloc_spy::Allocator;
use stackspy_alloc_spy::preloaded::{malloc, with_c_functions};

/// Unlike `Allocator::system`, this takes all our blocks from our own heap, from the first on.
#[global_allocator]
static ALLOC: Allocator = Allocator::new(System);

/// Exports each C function as a jump, which leaves no frame in a stack.
macro_rules! export {
    ($($name:ident = $function:ident,)*) => {$(
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        extern "C" fn $name() {
            #[cfg(target_arch = "x86_64")]
            std::arch::naked_asm!(".cfi_startproc", "jmp {}", ".cfi_endproc", sym malloc::$function);
            #[cfg(target_arch = "aarch64")]
            std::arch::naked_asm!(".cfi_startproc", "b {}", ".cfi_endproc", sym malloc::$function);
        }
    )*};
}

with_c_functions!(export);
