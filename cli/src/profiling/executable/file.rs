//! The parts of an executable's file that tell how it allocates.

use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use object::elf::{DT_NEEDED, PT_INTERP, R_X86_64_RELATIVE};
use object::read::elf::{Dyn, ElfFile64, ProgramHeader, SectionHeader};
use object::{NativeEndian, Object, ObjectSection, ObjectSymbol, SymbolKind};

/// A function of the executable's own.
pub(super) struct Function<'a> {
    /// The mangled name.
    pub(super) symbol: &'a str,
    pub(super) addresses: Range<u64>,
}

impl Function<'_> {
    /// The function's path, if it is Rust's.
    pub(super) fn rust_path(&self) -> Option<String> {
        rustc_demangle::try_demangle(self.symbol).ok().map(|path| format!("{path:#}"))
    }
}

pub(super) struct ProgramFile<'a> {
    elf: ElfFile64<'a, NativeEndian>,
    /// All functions; none if the file is stripped.
    pub(super) functions: Vec<Function<'a>>,
}

impl<'a> ProgramFile<'a> {
    pub(super) fn parse(bytes: &'a [u8]) -> Option<Self> {
        let elf = ElfFile64::parse(bytes).ok()?;
        let functions =
            elf.symbols().filter(|it| it.kind() == SymbolKind::Text && it.is_definition());
        let functions = Vec::from_iter(functions.filter_map(|it| {
            Some(Function {
                symbol: it.name().ok()?,
                addresses: it.address()..it.address() + it.size(),
            })
        }));
        // A table that has only the exported functions is of no more use than none.
        let is_whole = elf.symbols().any(|it| it.kind() == SymbolKind::Text && it.is_local());
        Some(Self { elf, functions: if is_whole { functions } else { Vec::new() } })
    }

    pub(super) fn has_section(&self, name: &str) -> bool {
        self.elf.section_by_name(name).is_some()
    }

    fn section_has(&self, name: &str, text: &str) -> bool {
        let bytes = self.elf.section_by_name(name).and_then(|section| section.data().ok());
        bytes.is_some_and(|bytes| memchr::memmem::find(bytes, text.as_bytes()).is_some())
    }

    /// Whether a text is among the program's constants.
    pub(super) fn has_text(&self, text: &str) -> bool {
        self.section_has(".rodata", text)
    }

    pub(super) fn has_rust(&self) -> bool {
        self.section_has(".comment", "rustc version") || self.has_text("library/core/src/")
    }

    pub(super) fn has_sanitizer(&self) -> bool {
        let starts = ["__asan_init", "__hwasan_init", "__lsan_init", "__msan_init", "__tsan_init"];
        self.elf
            .dynamic_symbols()
            .any(|symbol| symbol.name().is_ok_and(|name| starts.contains(&name)))
    }

    pub(super) fn exports(&self, name: &str) -> bool {
        self.elf.dynamic_symbols().any(|it| it.is_definition() && it.name() == Ok(name))
    }

    /// The names of all that the program takes from libraries.
    pub(super) fn imports(&self) -> impl Iterator<Item = &'a str> {
        self.elf.dynamic_symbols().filter(|it| it.is_undefined()).filter_map(|it| it.name().ok())
    }

    /// The libraries that the program names.
    pub(super) fn libraries(&self) -> Vec<&'a str> {
        let (sections, bytes) = (self.elf.elf_section_table(), self.elf.data());
        let Ok(Some((entries, texts))) = sections.dynamic(NativeEndian, bytes) else {
            return Vec::new();
        };
        let Ok(texts) = sections.strings(NativeEndian, bytes, texts) else { return Vec::new() };
        let needed = entries.iter().filter(|entry| entry.d_tag(NativeEndian) == DT_NEEDED);
        needed
            .filter_map(|entry| str::from_utf8(entry.string(NativeEndian, texts).ok()?).ok())
            .collect()
    }

    /// Each slot of the global offset table with the address that it holds, on x86-64. On other
    /// processors, calls within a program do not go through slots.
    pub(super) fn slots(&self) -> Vec<(u64, u64)> {
        let table = self.elf.section_by_name(".got").filter(|_| cfg!(target_arch = "x86_64"));
        let Some((start, bytes)) = table.and_then(|it| Some((it.address(), it.data().ok()?)))
        else {
            return Vec::new();
        };
        let words = bytes.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word));
        let mut slots = Vec::from_iter((start..).step_by(8).zip(words));
        // An address is in the slot itself, or else in the slot's relocation.
        let tables = self
            .elf
            .elf_section_table()
            .iter()
            .filter_map(|it| it.rela(NativeEndian, self.elf.data()).ok()?);
        for relocation in tables.flat_map(|(relocations, _)| relocations) {
            let at = relocation.r_offset.get(NativeEndian).wrapping_sub(start) / 8;
            if let Some((_, address)) = slots.get_mut(at as usize)
                && relocation.r_type(NativeEndian, false) == R_X86_64_RELATIVE
            {
                *address = relocation.r_addend.get(NativeEndian) as u64;
            }
        }
        slots
    }
}

/// Whether a path is that of the loader, which can be run with a program as its argument.
pub fn is_loader(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"ld-"))
}

/// Why no library can be preloaded into the program at this path, and what to do, if its file tells.
pub fn obstacle(path: &Path) -> Option<&'static str> {
    let found = path.metadata().ok()?;
    // SAFETY: The calls take nothing and cannot fail.
    let (user, group) = unsafe { (libc::getuid(), libc::getgid()) };
    if (found.mode() & libc::S_ISUID != 0 && found.uid() != user)
        || (found.mode() & libc::S_ISGID != 0 && found.gid() != group)
    {
        return Some(
            "it is setuid or setgid. Profile a copy without that bit, or run it as its owner",
        );
    }
    // SAFETY: Nothing can write to a file that a process runs, and linkers replace theirs whole.
    let bytes = unsafe { memmap2::Mmap::map(&std::fs::File::open(path).ok()?) }.ok()?;
    let Ok(elf) = ElfFile64::<NativeEndian>::parse(&*bytes) else {
        return bytes
            .starts_with(b"\x7fELF\x01")
            .then_some("it is a 32-bit program. Build it for 64 bits");
    };
    let header = elf.elf_program_headers().iter().find(|it| it.p_type(NativeEndian) == PT_INTERP);
    match header.and_then(|it| it.interpreter(NativeEndian, &*bytes).ok()?) {
        None if !is_loader(path) => Some(
            "it is linked statically. Link it dynamically, or if it is written in Rust, add stackspy's \
             allocator line and set STACKSPY=live",
        ),
        _ => None,
    }
}
