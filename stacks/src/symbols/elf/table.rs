//! A module's symbol table. [`SymbolTable::name`] runs in the allocator hook.

use std::sync::OnceLock;

use object::elf::{STT_FUNC, STT_OBJECT, STT_TLS};
use object::read::elf::Sym;
use object::{NativeEndian, Object};
use stackspy_model::CodeAddress;

use super::file::ElfFile;
use super::radix_sort::sort_by_high_half;

/// How far a function may reach whose symbol has no size, as musl's `memcpy` has none.
const LONGEST_UNSIZED: u64 = 256;

/// The functions of one module, by address. In a stripped file, only the exported ones.
pub(in crate::symbols) struct SymbolTable {
    pub(super) file: ElfFile,
    /// A function's address in the high half, and its symbol's index in the low half.
    functions: Vec<u64>,
    /// The statics and the thread-locals in the same form, once a scan has asked for one.
    variables: OnceLock<[Vec<u64>; 2]>,
}

impl SymbolTable {
    pub(in crate::symbols) fn new(file: ElfFile) -> Self {
        let mut table = Self { file, functions: Vec::new(), variables: OnceLock::new() };
        table.functions = table.sorted(STT_FUNC);
        table
    }

    fn sorted(&self, kind: object::elf::SymbolType) -> Vec<u64> {
        let mut sorted = Vec::new();
        for (index, symbol) in self.symbols().symbols().iter().enumerate() {
            let address = symbol.st_value(NativeEndian);
            if symbol.st_type() == kind && (address != 0 || kind == STT_TLS) && address >> 32 == 0 {
                sorted.push(address << 32 | index as u64);
            }
        }
        sort_by_high_half(&mut sorted);
        sorted
    }

    fn symbols(
        &self,
    ) -> &object::read::elf::SymbolTable<'_, object::elf::FileHeader64<NativeEndian>> {
        if self.file.has_symbols() {
            self.file.elf().elf_symbol_table()
        } else {
            self.file.elf().elf_dynamic_symbol_table()
        }
    }

    /// The mangled names of all functions.
    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        let symbols = self.symbols();
        self.functions.iter().filter_map(move |&function| {
            let symbol = symbols.symbols().get(function as u32 as usize)?;
            str::from_utf8(symbol.name(NativeEndian, symbols.strings()).ok()?).ok()
        })
    }

    /// Where libc begins if it is linked in. Its start-up code comes first, after all that calls
    /// it.
    pub(super) fn start_of_libc(&self) -> Option<u64> {
        // Reading every name takes long, and a program with a loader has no libc of its own.
        if self.file.elf().section_by_name(".interp").is_some() {
            return None;
        }
        let symbols = self.symbols();
        let starts_program = |&&function: &&u64| {
            let symbol = symbols.symbols().get(function as u32 as usize);
            let name = symbol.and_then(|symbol| symbol.name(NativeEndian, symbols.strings()).ok());
            matches!(name, Some(b"__libc_start_call_main" | b"__libc_start_main" | b"__init_libc"))
        };
        self.functions.iter().find(starts_program).map(|function| function >> 32)
    }

    /// Where the function that holds `offset` starts, if it is a closure with a legacy name.
    pub(super) fn start_of_closure(&self, offset: u64) -> Option<u64> {
        self.name_among(&self.functions, offset)
            .filter(|name| name.contains("$u7b$$u7b$closure"))?;
        let after = self.functions.partition_point(|&function| function >> 32 <= offset);
        Some(self.functions[after - 1] >> 32)
    }

    /// The mangled name of the function or the variable that holds `offset`.
    pub(in crate::symbols) fn name(&self, offset: u64) -> Option<&str> {
        let variables =
            || self.variables.get_or_init(|| [STT_OBJECT, STT_TLS].map(|kind| self.sorted(kind)));
        match offset & (CodeAddress::STATIC | CodeAddress::THREAD_LOCAL) {
            0 => self.name_among(&self.functions, offset),
            CodeAddress::STATIC => self.name_among(&variables()[0], offset ^ CodeAddress::STATIC),
            _ => self.name_among(&variables()[1], offset ^ CodeAddress::THREAD_LOCAL),
        }
    }

    fn name_among(&self, sorted: &[u64], offset: u64) -> Option<&str> {
        let after = sorted.partition_point(|&entry| entry >> 32 <= offset);
        let start = sorted.get(after.checked_sub(1)?)? >> 32;
        let aliases = sorted[..after].iter().rev().take_while(|&entry| entry >> 32 == start);
        let symbols = self.symbols();
        let names = aliases.filter_map(|&entry| {
            let symbol = symbols.symbols().get(entry as u32 as usize)?;
            let name = symbol.name(NativeEndian, symbols.strings()).ok()?;
            let is_unsized_assembly = symbol.st_type() == STT_FUNC
                && self.file.has_symbols()
                && !matches!(name, b"_init" | b"_fini");
            let size = match symbol.st_size(NativeEndian) {
                0 if is_unsized_assembly => LONGEST_UNSIZED,
                size => size,
            };
            (offset < start + size).then(|| str::from_utf8(name).ok())?
        });
        // Of `__libc_malloc` and `malloc`, people know the shorter.
        names.min_by_key(|name| name.len())
    }
}
