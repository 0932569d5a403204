//! The macro that defines `malloc` in the user's program.

/// Makes `malloc` and its family count, so that reports hold what C code allocates.
///
/// ```
/// # use stackspy_alloc_spy as stackspy;
/// #[global_allocator]
/// static ALLOC: stackspy::Allocator = stackspy::Allocator::system();
/// # #[cfg(all(target_os = "linux", target_env = "gnu"))]
/// stackspy::track_malloc!();
/// # fn main() {}
/// ```
///
/// Write it once, in the program's own crate. It covers static and shared libraries, those loaded
/// later included. A Rust allocation still counts once, whichever allocator is inside.
///
/// It needs Linux with glibc, linked dynamically, on x86-64 or aarch64. Elsewhere it does not
/// compile. The program must not define `malloc` a second time, as an allocator crate does when
/// it is told to override the C library's.
#[macro_export]
macro_rules! track_malloc {
    () => {
        $crate::__private::if_malloc_can_be_tracked!({
            $crate::__with_c_functions!($crate::__define_c_functions);
        } else {
            ::core::compile_error!(
                "track_malloc!() needs Linux with glibc, linked dynamically, on x86-64 or aarch64. \
                 For other targets, put #[cfg(all(target_os = \"linux\", target_env = \"gnu\"))] before it."
            );
        });
    };
}

/// Calls a macro with the name of each C function that is tracked, and of the function behind it.
#[doc(hidden)]
#[macro_export]
macro_rules! __with_c_functions {
    ($define:path) => {
        $define! {
            malloc = malloc,
            calloc = calloc,
            realloc = realloc,
            free = free,
            free_sized = free,
            free_aligned_sized = free,
            posix_memalign = posix_memalign,
            aligned_alloc = aligned_alloc,
            memalign = memalign,
            valloc = valloc,
            pvalloc = pvalloc,
            pthread_getattr_np = pthread_getattr_np,
        }
    };
}

/// Defines each C function as a jump, which leaves no frame in a stack.
#[doc(hidden)]
#[macro_export]
macro_rules! __define_c_functions {
    ($($name:ident = $function:ident,)*) => {$(
        #[cfg(target_arch = "x86_64")]
        $crate::__define_c_functions!($name, "jmp {}", $function);
        #[cfg(target_arch = "aarch64")]
        $crate::__define_c_functions!($name, "b {}", $function);
    )*};
    ($name:ident, $jump:literal, $function:ident) => {
        ::core::arch::global_asm!(
            ".pushsection .text",
            ".balign 16",
            concat!(".globl ", stringify!($name)),
            concat!(".type ", stringify!($name), ", %function"),
            concat!(stringify!($name), ":"),
            ".cfi_startproc",
            $jump,
            ".cfi_endproc",
            concat!(".size ", stringify!($name), ", . - ", stringify!($name)),
            ".popsection",
            sym $crate::__private::malloc::$function,
        );
    };
}
