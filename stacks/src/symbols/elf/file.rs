//! An ELF file in memory.

use std::io;
use std::path::Path;
use std::sync::Arc;

use gimli::{BaseAddresses, EhFrame, EhFrameHdr, UnwindSection};
use memmap2::Mmap;
use object::elf::{PF_X, PT_LOAD, ProgramHeader64};
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{NativeEndian, Object, ObjectSection};
use stackspy_model::Segment;

pub(super) type Elf<'a> = ElfFile64<'a, NativeEndian>;

self_cell::self_cell!(
    /// A mapped file with its parsed headers.
    pub(in crate::symbols) struct ElfFile {
        owner: Arc<Mmap>,
        #[covariant]
        dependent: Elf,
    }
);

impl ElfFile {
    /// Maps a file that is not changed in place: one that is mapped as code, or its debug file.
    pub(in crate::symbols) fn map(path: &Path) -> io::Result<Self> {
        // SAFETY: Nothing changes the file in place: linkers and `objcopy` replace such files
        // whole.
        let mapping = unsafe { Mmap::map(&std::fs::File::open(path)?)? };
        Self::of(Arc::new(mapping))
    }

    fn of(mapping: Arc<Mmap>) -> io::Result<Self> {
        Self::try_new(mapping, |mapping| Elf::parse(mapping)).map_err(|_| {
            io::Error::new(io::ErrorKind::InvalidData, "it is no whole 64-bit ELF file")
        })
    }

    /// The file once more, in the same mapping.
    #[cfg(feature = "symbol-files")]
    pub(in crate::symbols) fn share(&self) -> Option<Self> {
        Self::of(self.borrow_owner().clone()).ok()
    }

    /// All the file's bytes.
    pub(in crate::symbols) fn contents(&self) -> &[u8] {
        self.borrow_owner()
    }

    /// Whether any of the file's code is Rust's. A stripped file still has the paths that panics print.
    pub(super) fn has_rust(&self) -> bool {
        [(".comment", "rustc version"), (".rodata", "library/core/src/")].iter().any(
            |(section, text)| {
                self.loaded_section(section).is_some_and(|(_, bytes)| {
                    memchr::memmem::find(bytes, text.as_bytes()).is_some()
                })
            },
        )
    }

    #[inline]
    pub(super) fn elf(&self) -> &Elf<'_> {
        self.borrow_dependent()
    }

    pub(super) fn bytes(&self) -> u64 {
        self.borrow_owner().len() as u64
    }

    /// Takes the file's pages out of the process's resident memory, until they are read again.
    pub(in crate::symbols) fn drop_pages(&self) {
        // SAFETY: The mapping is read-only, so the same bytes come back from the file.
        #[cfg(unix)]
        let _ = unsafe { self.borrow_owner().unchecked_advise(memmap2::UncheckedAdvice::DontNeed) };
    }

    /// The bytes of the compressed sections, once they are decompressed.
    pub(super) fn decompressed_bytes(&self) -> u64 {
        let ranges = self.elf().sections().filter_map(|it| it.compressed_file_range().ok());
        let compressed = ranges.filter(|range| range.format != object::CompressionFormat::None);
        compressed.map(|range| range.uncompressed_size).sum()
    }

    /// The file's build id; empty if it has none.
    pub(in crate::symbols) fn build_id(&self) -> &[u8] {
        self.elf().build_id().ok().flatten().unwrap_or_default()
    }

    pub(super) fn has_symbols(&self) -> bool {
        !self.elf().elf_symbol_table().is_empty()
    }

    pub(super) fn has_debug_info(&self) -> bool {
        self.elf().section_by_name(".debug_info").is_some()
    }

    /// Whether the debug info is compressed, and this build cannot read that.
    pub(super) fn needs_decompressor(&self) -> bool {
        let section = self.elf().section_by_name(".debug_info");
        let range = section.and_then(|section| section.compressed_file_range().ok());
        !cfg!(feature = "compressed-debug-info")
            && range.is_some_and(|range| range.format != object::CompressionFormat::None)
    }

    /// A section's address and contents.
    pub(super) fn loaded_section(&self, name: &str) -> Option<(u64, &[u8])> {
        let section = self.elf().section_by_name(name)?;
        Some((section.address(), section.data().ok()?))
    }

    pub(in crate::symbols) fn code_segment(&self) -> Option<Segment> {
        let is_code = |header: &&ProgramHeader64<NativeEndian>| {
            header.p_type(NativeEndian) == PT_LOAD && header.p_flags(NativeEndian) & PF_X == PF_X
        };
        let header = self.elf().elf_program_headers().iter().find(is_code)?;
        Some(Segment {
            address: header.p_vaddr(NativeEndian),
            file_offset: header.p_offset(NativeEndian),
            bytes: header.p_memsz(NativeEndian),
        })
    }

    /// Where the function around `offset` starts, by the unwind tables.
    pub(super) fn function_start(&self, offset: u64) -> Option<u64> {
        let (index_address, index) = self.loaded_section(".eh_frame_hdr")?;
        let (frames_address, frames) = self.loaded_section(".eh_frame")?;
        let bases =
            BaseAddresses::default().set_eh_frame_hdr(index_address).set_eh_frame(frames_address);
        let index = EhFrameHdr::new(index, gimli::NativeEndian).parse(&bases, 8).ok()?;
        let frames = EhFrame::new(frames, gimli::NativeEndian);
        let entry =
            index.table()?.fde_for_address(&frames, &bases, offset, EhFrame::cie_from_offset);
        Some(entry.ok()?.initial_address())
    }
}

pub(in crate::symbols) fn hexadecimal(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
