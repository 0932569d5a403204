//! Names each condition on the platform, so that no other file spells one out.
//!
//! Each macro takes `{ items } else { items }`, and keeps the first items where its condition
//! holds.

/// Keeps the first items where a `cfg` condition holds, and the second ones elsewhere.
#[macro_export]
macro_rules! if_cfg {
    ($condition:meta; { $($then:item)* } $(else { $($otherwise:item)* })?) => {
        $(#[cfg($condition)] $then)*
        $($(#[cfg(not($condition))] $otherwise)*)?
    };
}

/// Keeps the first items on Linux, on a processor whose registers and stacks stackspy knows.
#[macro_export]
macro_rules! if_supported_linux {
    ($($branches:tt)*) => {
        $crate::if_cfg!(
            all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"));
            $($branches)*
        );
    };
}

/// Keeps the first items on Windows for x86-64, whose threads and stacks stackspy knows.
#[macro_export]
macro_rules! if_supported_windows {
    ($($branches:tt)*) => {
        $crate::if_cfg!(all(windows, target_arch = "x86_64"); $($branches)*);
    };
}

/// Keeps the first items where all that is written for Linux runs: ELF symbols, signals and scans.
/// The calling crate's feature `portable` switches them off, so that tests on Linux can take the path
/// of the platforms without a port.
#[macro_export]
macro_rules! if_linux_port {
    ($then:tt $(else $otherwise:tt)?) => {
        $crate::if_supported_linux!({
            $crate::if_cfg!(not(feature = "portable"); $then $(else $otherwise)?);
        } $(else $otherwise)?);
    };
}

/// Keeps the first items where the fast stack walker and the sampler run.
#[macro_export]
macro_rules! if_fast_walker {
    ($then:tt $(else $otherwise:tt)?) => {
        $crate::if_supported_windows!($then else {
            $crate::if_linux_port!($then $(else $otherwise)?);
        });
    };
}

/// Keeps the first items where musl is linked into the program, which then has no loader.
#[macro_export]
macro_rules! if_static_musl {
    ($($branches:tt)*) => {
        $crate::if_cfg!(all(target_env = "musl", target_feature = "crt-static"); $($branches)*);
    };
}

/// Keeps the first items where machine code is read for want of unwind tables: with musl.
#[macro_export]
macro_rules! if_epilogues_are_read {
    ($($branches:tt)*) => {
        $crate::if_cfg!(target_env = "musl"; $($branches)*);
    };
}

/// Keeps the first items where a program can define `malloc`, and still call glibc's.
#[macro_export]
macro_rules! if_malloc_can_be_tracked {
    ($then:tt $(else $otherwise:tt)?) => {
        $crate::if_supported_linux!({
            $crate::if_cfg!(
                all(target_env = "gnu", not(target_feature = "crt-static"));
                $then $(else $otherwise)?
            );
        } $(else $otherwise)?);
    };
}
