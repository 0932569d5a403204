//! Runs functions before `ExitProcess`, which `std::process::exit` calls past `atexit`.
//!
//! Every hook that Windows offers comes after the other threads have been killed, with whatever
//! locks they held. So this module's import of the function is pointed at one of ours.

use std::ffi::c_void;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};

use crate::ProcessLock;

static FUNCTIONS: ProcessLock<Vec<extern "C" fn()>> = ProcessLock::new();
static REAL_EXIT: AtomicUsize = AtomicUsize::new(0);

#[link(name = "kernel32")]
unsafe extern "system" {
    fn GetModuleHandleA(name: *const u8) -> *mut c_void;
    fn GetProcAddress(module: *mut c_void, name: *const u8) -> usize;
    fn VirtualProtect(address: *mut c_void, bytes: usize, access: u32, old: *mut u32) -> i32;
}

unsafe extern "C" {
    /// The linker puts this symbol at the start of the module.
    static __ImageBase: u8;
}

pub(super) fn run_before(function: extern "C" fn()) {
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

/// The import address table of this module.
fn imports() -> &'static [AtomicUsize] {
    const HEADER_OFFSET: usize = 0x3c;
    /// The distance from the PE header to the address and the size of the import address table.
    const TABLE_ENTRY: usize =
        24 + if cfg!(target_pointer_width = "64") { 112 } else { 96 } + 12 * 8;
    let base = (&raw const __ImageBase).expose_provenance();
    // SAFETY: The loader has checked the headers, and they and the table stay mapped.
    unsafe {
        let field = |offset: usize| {
            std::ptr::with_exposed_provenance::<u32>(base + offset).read_unaligned() as usize
        };
        let entry = field(HEADER_OFFSET) + TABLE_ENTRY;
        let start = std::ptr::with_exposed_provenance(base + field(entry));
        std::slice::from_raw_parts(start, field(entry + 4) / size_of::<usize>())
    }
}

fn redirect_imports() {
    const READ_AND_WRITE: u32 = 4;
    // SAFETY: Both names are C strings, and kernel32 is always loaded.
    let real = unsafe {
        GetProcAddress(
            GetModuleHandleA(c"kernel32.dll".as_ptr().cast()),
            c"ExitProcess".as_ptr().cast(),
        )
    };
    REAL_EXIT.store(real, Release);
    for slot in imports().iter().filter(|slot| real != 0 && slot.load(Acquire) == real) {
        let (address, bytes, mut access) = (slot.as_ptr().cast(), size_of::<usize>(), 0);
        // SAFETY: The slot is written only while it is writable, with a function of the same type.
        unsafe {
            if VirtualProtect(address, bytes, READ_AND_WRITE, &mut access) != 0 {
                slot.store(exit_process as *const () as usize, Release);
                VirtualProtect(address, bytes, access, &mut access);
            }
        }
    }
}
