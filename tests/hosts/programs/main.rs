//! Small programs that each do one thing which real programs do. The argument names one.
//!
//! What they print and write depends on no timing, so that runs can be compared.
#![cfg_attr(
    not(all(target_os = "linux", target_arch = "x86_64")),
    expect(unused_macros, reason = "the programs are for one platform")
)]

#[global_allocator]
static ALLOC: stackspy::Allocator = stackspy::Allocator::system();

/// Lists a module's programs by name.
macro_rules! programs {
    ($($name:ident),* $(,)?) => {
        pub const PROGRAMS: &[(&str, fn())] = &[$((stringify!($name), $name)),*];
    };
}

macro_rules! modules {
    ($($module:ident)*) => {
        $(#[cfg(all(target_os = "linux", target_arch = "x86_64"))] mod $module;)*

        const ALL: &[&[(&str, fn())]] =
            &[$(#[cfg(all(target_os = "linux", target_arch = "x86_64"))] $module::PROGRAMS),*];
    };
}

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
pub(crate) mod common;
modules!(descriptors endings libraries limits processes profiled scans signals stacks threads waits);

pub(crate) fn main() {
    let wanted = std::env::args().nth(1).expect("the name of a program");
    let found = ALL.iter().copied().flatten().find(|(name, _)| *name == wanted);
    found.expect("a program of that name").1();
}
