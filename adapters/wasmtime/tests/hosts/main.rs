//! No instrument changes what a program that embeds wasmtime prints or exits with.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

#[path = "../../../../tests/hosts/case.rs"]
pub mod case;
#[path = "../../../../tests/support/mod.rs"]
pub mod support;

use case::Case;
use case::Instrument::Everything;

#[test]
fn traps_while_modules_come_and_go() {
    let case = Case::new("traps_while_modules_come_and_go").prints("StackOverflow");
    case.repeated(Everything, 20).stays_sampled().check();
}

#[test]
fn traps_on_fibers_that_it_drops() {
    let case = Case::new("traps_on_fibers_that_it_drops").prints("MemoryOutOfBounds");
    case.repeated(Everything, 20).stays_sampled().check();
}

#[test]
fn crashes_in_a_host_function() {
    Case::new("crashes_in_a_host_function").ends_without_warning().dies_of(libc::SIGSEGV).check();
}
