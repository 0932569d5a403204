//! Reads and changes the tables by which the loader links a module to others.
//!
//! A module calls another through a slot that the loader fills. Writing to that slot changes no
//! code, and does nothing to a program that is not being profiled, as defining a symbol would.

use std::ffi::{CStr, c_char};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Release;

use super::loader::LoadedModule;

/// The types of the relocations that fill a slot with a function's address.
const SLOT_RELOCATIONS: [u32; 2] = if cfg!(target_arch = "x86_64") { [6, 7] } else { [1025, 1026] };
const STT_FUNC: u8 = 2;

/// The tags of the dynamic section that are needed here.
const DT_PLTRELSZ: usize = 2;
const DT_HASH: usize = 4;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_JMPREL: usize = 23;
const DT_GNU_HASH: usize = 0x6fff_fef5;
const DT_RELACOUNT: usize = 0x6fff_fff9;

/// A function that a module exports.
pub struct Export<'a> {
    /// The function's name.
    pub name: &'a CStr,
    /// The function's entry in the module's table of symbols.
    pub symbol: &'a libc::Elf64_Sym,
}

impl<'a> LoadedModule<'a> {
    fn dynamic_value(&self, tag: usize) -> Option<usize> {
        let section = self.segments(libc::PT_DYNAMIC).next()?.addresses;
        // SAFETY: The section is a list of tags with values, which the loader has read too.
        let entries = unsafe {
            std::slice::from_raw_parts(section.start as *const [usize; 2], section.len() / 16)
        };
        let mut entries = entries.iter().take_while(|entry| entry[0] != 0);
        entries.find(|entry| entry[0] == tag).map(|entry| entry[1])
    }

    /// The address of a table. glibc adds the bias to those in place, and musl does not.
    fn table(&self, tag: usize) -> Option<usize> {
        self.dynamic_value(tag).map(|at| if self.contains(at) { at } else { at + self.bias })
    }

    /// A function that gives the symbol with an index, and its name.
    ///
    /// # Safety
    /// The function must be given only indices that the module's own tables hold.
    unsafe fn symbols(&self) -> Option<impl Fn(usize) -> Export<'a>> {
        let (symbols, names) = self.table(DT_SYMTAB).zip(self.table(DT_STRTAB))?;
        // SAFETY: The caller vouches for the index, and the loader has accepted these tables.
        Some(move |index| unsafe {
            let symbol = &*(symbols as *const libc::Elf64_Sym).add(index);
            Export {
                name: CStr::from_ptr((names + symbol.st_name as usize) as *const c_char),
                symbol,
            }
        })
    }

    /// The name and the address of each slot through which the module calls another.
    pub fn slots(&self) -> Vec<(&'a CStr, usize)> {
        // SAFETY: The indices are those of the module's relocations.
        let Some(symbol) = (unsafe { self.symbols() }) else { return Vec::new() };
        let mut slots = Vec::new();
        // Nearly all relocations only add the bias. The linker puts those first, and counts them.
        let relative = self.dynamic_value(DT_RELACOUNT).unwrap_or(0);
        let tables = [(DT_RELA, DT_RELASZ, relative), (DT_JMPREL, DT_PLTRELSZ, 0)];
        for (start, bytes, skipped) in tables {
            let Some((start, bytes)) = self.table(start).zip(self.dynamic_value(bytes)) else {
                continue;
            };
            // SAFETY: The loader has applied the relocations of this table.
            let relocations =
                unsafe { std::slice::from_raw_parts(start as *const [usize; 3], bytes / 24) };
            for &[offset, symbol_and_type, _] in relocations.iter().skip(skipped) {
                if SLOT_RELOCATIONS.contains(&(symbol_and_type as u32)) {
                    slots.push((symbol(symbol_and_type >> 32).name, self.bias + offset));
                }
            }
        }
        slots
    }

    /// The functions that the module exports.
    pub fn exports(&self) -> Vec<Export<'a>> {
        // SAFETY: The indices are below the count that the module's hash table tells.
        let Some(symbol) = (unsafe { self.symbols() }) else { return Vec::new() };
        let is_function =
            |it: &Export| it.symbol.st_info & 0xf == STT_FUNC && it.symbol.st_shndx != 0;
        (0..self.symbol_count()).map(symbol).filter(is_function).collect()
    }

    /// The number of symbols, which only a hash table tells.
    fn symbol_count(&self) -> usize {
        // SAFETY: Only words of a hash table are read, as the loader reads them in a search.
        let word = |table: usize, at: usize| unsafe { *(table as *const u32).add(at) } as usize;
        if let Some(table) = self.table(DT_HASH) {
            return word(table, 1);
        }
        let Some(table) = self.table(DT_GNU_HASH) else { return 0 };
        let (buckets, first_symbol) = (word(table, 0), word(table, 1));
        let first_bucket = 4 + 2 * word(table, 2);
        let last_chain = (0..buckets).map(|at| word(table, first_bucket + at)).max().unwrap_or(0);
        if last_chain < first_symbol {
            return 0;
        }
        // The lowest bit marks the end of a chain.
        let ends_chain =
            |index: &usize| word(table, first_bucket + buckets + index - first_symbol) & 1 == 1;
        (last_chain..).find(ends_chain).map_or(0, |last| last + 1)
    }

    /// Stores a word in the module, also where that is read-only. It does nothing if the system
    /// refuses.
    ///
    /// # Safety
    /// The address must be that of an aligned word, and whatever reads the word must accept `value`.
    pub unsafe fn overwrite(&self, address: usize, value: usize) {
        // SAFETY: The call takes no pointer.
        let page_bytes = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let page_of = |address: usize| address - address % page_bytes;
        let mut segments = self.segments(libc::PT_LOAD);
        let Some(segment) = segments.find(|it| it.addresses.contains(&address)) else { return };
        let is_protected_after_relocation = self
            .segments(libc::PT_GNU_RELRO)
            .any(|it| (page_of(it.addresses.start)..page_of(it.addresses.end)).contains(&address));
        let is_protected = !segment.is_writable || is_protected_after_relocation;
        let usual = libc::PROT_READ | if segment.is_executable { libc::PROT_EXEC } else { 0 };
        // SAFETY: The page stays readable, and the word is written only while it is writable. The
        // caller vouches for the rest.
        unsafe {
            let protect = |access| {
                !is_protected || libc::mprotect(page_of(address) as _, page_bytes, access) == 0
            };
            if protect(usual | libc::PROT_WRITE) {
                AtomicUsize::from_ptr(address as *mut usize).store(value, Release);
                protect(usual);
            }
        }
    }
}
