//! Finds functions by a part of their mangled names, without reading every name.

use std::ops::Range;

use object::elf::STT_FUNC;
use object::read::elf::Sym;
use object::{NativeEndian, Object, ObjectSection};

use super::file::ElfFile;

/// Searches the symbols of one file.
pub(crate) struct FunctionSearch(pub(in crate::symbols) ElfFile);

impl FunctionSearch {
    /// The mangled name and the offsets of each function whose name has any of these parts.
    pub(crate) fn find(&self, parts: &[&str]) -> Vec<(&str, Range<u64>)> {
        let (elf, table) = (self.0.elf(), self.0.elf().elf_symbol_table());
        let names = elf.section_by_index(table.string_section()).and_then(|it| it.data());
        let names = names.unwrap_or_default();
        let mut starts = Vec::from_iter(parts.iter().flat_map(|part| starts_of_names(names, part)));
        if starts.is_empty() {
            return Vec::new();
        }
        starts.sort_unstable();
        let found = table.symbols().iter().filter(|symbol| {
            symbol.st_type() == STT_FUNC
                && starts.binary_search(&symbol.st_name(NativeEndian)).is_ok()
        });
        let functions = found.filter_map(|symbol| {
            let name = str::from_utf8(symbol.name(NativeEndian, table.strings()).ok()?).ok()?;
            let start = symbol.st_value(NativeEndian);
            Some((name, start..start + symbol.st_size(NativeEndian)))
        });
        functions.collect()
    }
}

/// Where each of the names begins that has `part`.
fn starts_of_names(names: &[u8], part: &str) -> Vec<u32> {
    let (mut starts, mut searched) = (Vec::new(), 0);
    loop {
        let rest = &names[searched..];
        // The C library's search is optimised in a debug build too, and there are megabytes of names.
        // SAFETY: Both pointers come with their lengths.
        let found = unsafe {
            libc::memmem(rest.as_ptr().cast(), rest.len(), part.as_ptr().cast(), part.len())
        };
        if found.is_null() {
            return starts;
        }
        let at = found.addr() - names.as_ptr().addr();
        starts
            .push(names[..at].iter().rposition(|&byte| byte == 0).map_or(0, |end| end + 1) as u32);
        searched = at + part.len();
    }
}
