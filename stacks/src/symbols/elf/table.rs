//! A module's file and its symbol table. [`SymbolTable::name`] runs in the allocator hook.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use memmap2::Mmap;
use object::elf::STT_FUNC;
use object::read::elf::{ElfFile64, Sym};
use object::{NativeEndian, Object};

use crate::unwind::modules;

pub(super) type Elf = ElfFile64<'static, NativeEndian>;

/// The functions of one module, by address.
pub(super) struct SymbolTable {
    /// Borrows from `_file`, and is declared first so that it is dropped first.
    pub(super) elf: Elf,
    /// A function's address in the high half, and its symbol's index in the low half.
    functions: Vec<u64>,
    is_dynamic: bool,
    _file: Mmap,
}

impl SymbolTable {
    /// Opens a module's file, unless that has been replaced by another build.
    pub(super) fn of_module(index: u16) -> Option<Self> {
        let (path, build_id) = modules::identity(index)?;
        // These links open even when the executable has been replaced. The first goes when the
        // main thread ends, and under an emulator the second leads to that.
        let links = ["/proc/self/exe", "/proc/thread-self/exe"];
        let table = match path {
            [] => links.into_iter().find_map(|link| Self::open(Path::new(link)))?,
            path => Self::open(Path::new(OsStr::from_bytes(path)))?,
        };
        let is_same = build_id.is_empty() || table.elf.build_id().ok()? == Some(build_id);
        is_same.then_some(table)
    }

    pub(super) fn open(path: &Path) -> Option<Self> {
        // SAFETY: The file is one that the process has mapped as code, or its debug file, so it
        // is not changed in place. The bytes outlive `elf`, and nothing borrowed leaves `self`.
        let (file, bytes) = unsafe {
            let file = Mmap::map(&std::fs::File::open(path).ok()?).ok()?;
            let bytes = std::slice::from_raw_parts(file.as_ptr(), file.len());
            (file, bytes)
        };
        let elf = Elf::parse(bytes).ok()?;
        let is_dynamic = elf.elf_symbol_table().is_empty();
        let mut table = Self { elf, functions: Vec::new(), is_dynamic, _file: file };
        let mut functions = Vec::new();
        for (index, symbol) in table.symbols().symbols().iter().enumerate() {
            let address = symbol.st_value(NativeEndian);
            if symbol.st_type() == STT_FUNC && address != 0 && address >> 32 == 0 {
                functions.push(address << 32 | index as u64);
            }
        }
        functions.sort_unstable();
        table.functions = functions;
        Some(table)
    }

    /// Whether only the exported functions have names.
    pub(super) fn is_stripped(&self) -> bool {
        self.is_dynamic
    }

    fn symbols(
        &self,
    ) -> &object::read::elf::SymbolTable<'static, object::elf::FileHeader64<NativeEndian>> {
        if self.is_dynamic {
            self.elf.elf_dynamic_symbol_table()
        } else {
            self.elf.elf_symbol_table()
        }
    }

    /// The mangled name of the function that holds `offset`.
    pub(super) fn name(&self, offset: u64) -> Option<&str> {
        let after = self.functions.partition_point(|&function| function >> 32 <= offset);
        let start = self.functions.get(after.checked_sub(1)?)? >> 32;
        let aliases = self.functions[..after].iter().rev().take_while(|&f| f >> 32 == start);
        let symbols = self.symbols();
        let names = aliases.filter_map(|&function| {
            let symbol = symbols.symbols().get(function as u32 as usize)?;
            let name = symbol.name(NativeEndian, symbols.strings()).ok()?;
            (offset < start + symbol.st_size(NativeEndian)).then(|| str::from_utf8(name).ok())?
        });
        // Of `__libc_malloc` and `malloc`, people know the shorter.
        names.min_by_key(|name| name.len())
    }
}
