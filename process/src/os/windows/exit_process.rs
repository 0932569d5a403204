//! Runs functions before `ExitProcess`, which `std::process::exit` calls past `atexit`.
//!
//! Every hook that Windows offers comes after the other threads have been killed, with whatever
//! locks they held. So this module's import of the function is pointed at one of ours.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};

use windows_sys::Win32::System::Memory::{PAGE_READWRITE, VirtualProtect};

use super::{function_address, images};
use crate::ProcessLock;

static FUNCTIONS: ProcessLock<Vec<extern "C" fn()>> = ProcessLock::new();
static REAL_EXIT: AtomicUsize = AtomicUsize::new(0);

pub(in crate::os) fn run_before(function: extern "C" fn()) {
    let mut functions = FUNCTIONS.lock();
    functions.push(function);
    if functions.len() == 1 {
        redirect_imports();
    }
}

extern "system" fn exit_process(status: u32) -> ! {
    let functions = FUNCTIONS.lock().clone();
    functions.iter().rev().for_each(|function| function());
    // SAFETY: The address of `ExitProcess` was stored before any import led here.
    let real = unsafe {
        std::mem::transmute::<usize, extern "system" fn(u32) -> !>(REAL_EXIT.load(Acquire))
    };
    real(status)
}

fn redirect_imports() {
    let Some(real) = function_address(c"kernel32.dll", c"ExitProcess") else { return };
    REAL_EXIT.store(real, Release);
    for slot in images::own_imports().iter().filter(|slot| slot.load(Acquire) == real) {
        let (address, bytes, mut access) = (slot.as_ptr().cast(), size_of::<usize>(), 0);
        // SAFETY: The slot is written only while it is writable, with a function of the same type.
        unsafe {
            if VirtualProtect(address, bytes, PAGE_READWRITE, &mut access) != 0 {
                slot.store(exit_process as *const () as usize, Release);
                VirtualProtect(address, bytes, access, &mut access);
            }
        }
    }
}
