//! Redirects the calls that our own module makes to functions of the C library.
//!
//! A module calls such a function through a slot that the loader fills. Writing to that slot changes
//! no code, and does nothing to a program that is not being profiled, as defining the symbol would.

use std::ffi::{CStr, c_char};
use std::ops::ControlFlow;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Release;

use crate::os::{self, LoadedModule};

/// The types of the relocations that fill a slot with a function's address.
const SLOT_RELOCATIONS: [u32; 2] = if cfg!(target_arch = "x86_64") { [6, 7] } else { [1025, 1026] };

/// The tags of the dynamic section that are needed here.
const DT_PLTRELSZ: usize = 2;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_JMPREL: usize = 23;

/// A function of the C library, and ours that takes its place.
pub(super) struct Redirection {
    pub(super) name: &'static CStr,
    pub(super) replacement: usize,
    /// Gets the address of the function that the module would have called.
    pub(super) original: &'static AtomicUsize,
}

pub(super) fn redirect(redirections: &[Redirection]) {
    let (mut slots, mut read_only, mut own) = (Vec::new(), 0..0, Vec::new());
    os::visit_modules(&mut |module| {
        if !module.contains((redirect as fn(_) as *const ()).addr()) {
            return ControlFlow::Continue(());
        }
        // SAFETY: The loader has read these tables of our own module, too.
        for (name, slot) in unsafe { slots_of(&module) } {
            slots.extend(redirections.iter().find(|it| it.name == name).map(|it| (it, slot)));
        }
        own.extend(module.segments(libc::PT_LOAD).map(|segment| segment.addresses));
        read_only = module.segments(libc::PT_GNU_RELRO).next().map_or(0..0, |it| it.addresses);
        ControlFlow::Break(())
    });
    // SAFETY: The call takes no pointer.
    let page_bytes = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let page_of = |address: usize| address - address % page_bytes;
    for (Redirection { name, replacement, original }, slot) in slots {
        // The slot may not be filled yet. And in a program that is not position-independent, the
        // usual lookup may find a stub that jumps through this very slot.
        // SAFETY: The name is a C string.
        let found = [libc::RTLD_DEFAULT, libc::RTLD_NEXT]
            .map(|from| unsafe { libc::dlsym(from, name.as_ptr()) }.addr());
        let is_elsewhere =
            |address: &usize| *address != 0 && !own.iter().any(|it| it.contains(address));
        let Some(function) = found.into_iter().find(is_elsewhere) else { continue };
        original.store(function, Release);
        let is_protected = (page_of(read_only.start)..page_of(read_only.end)).contains(&slot);
        // SAFETY: The slot is an aligned word of our module, and is written only while it is
        // writable. The replacement takes the same arguments.
        unsafe {
            let protect = |access| {
                !is_protected || libc::mprotect(page_of(slot) as _, page_bytes, access) == 0
            };
            if protect(libc::PROT_READ | libc::PROT_WRITE) {
                AtomicUsize::from_ptr(slot as *mut usize).store(*replacement, Release);
                protect(libc::PROT_READ);
            }
        }
    }
}

/// The name and the address of each slot through which a module calls another.
///
/// # Safety
/// The module's dynamic section must be as the loader has accepted it.
unsafe fn slots_of<'a>(module: &'a LoadedModule) -> Vec<(&'a CStr, usize)> {
    let Some(dynamic) = module.segments(libc::PT_DYNAMIC).next() else { return Vec::new() };
    // SAFETY: The section is a list of tags with values, which lead to the tables and their sizes.
    unsafe {
        let (start, bytes) = (dynamic.addresses.start, dynamic.addresses.len());
        let entries = std::slice::from_raw_parts(start as *const [usize; 2], bytes / 16);
        let entries = entries.iter().take_while(|entry| entry[0] != 0);
        let value = |tag| entries.clone().find(|entry| entry[0] == tag).map(|entry| entry[1]);
        // glibc adds the bias to these addresses in place, and musl does not.
        let table =
            |tag| value(tag).map(|at| if module.contains(at) { at } else { at + module.bias });
        let Some((symbols, names)) = table(DT_SYMTAB).zip(table(DT_STRTAB)) else {
            return Vec::new();
        };
        let mut slots = Vec::new();
        for (start, bytes) in [(DT_RELA, DT_RELASZ), (DT_JMPREL, DT_PLTRELSZ)] {
            let Some((start, bytes)) = table(start).zip(value(bytes)) else { continue };
            let relocations = std::slice::from_raw_parts(start as *const [usize; 3], bytes / 24);
            for &[offset, symbol_and_type, _] in relocations {
                if SLOT_RELOCATIONS.contains(&(symbol_and_type as u32)) {
                    let symbol = *(symbols as *const libc::Elf64_Sym).add(symbol_and_type >> 32);
                    let name = CStr::from_ptr((names + symbol.st_name as usize) as *const c_char);
                    slots.push((name, module.bias + offset));
                }
            }
        }
        slots
    }
}
