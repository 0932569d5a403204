//! An ELF file in memory.

use std::borrow::Cow;
use std::io;
use std::path::Path;

use gimli::{BaseAddresses, EhFrame, EhFrameHdr, EndianSlice, UnwindSection};
use memmap2::Mmap;
use object::elf::{PF_X, PT_LOAD, ProgramHeader64};
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{NativeEndian, Object, ObjectSection};
use stackspy_report::Segment;

pub(super) type Elf = ElfFile64<'static, NativeEndian>;
pub(super) type Bytes = EndianSlice<'static, gimli::NativeEndian>;

/// Nothing that is borrowed from it may outlive it, whatever lifetime the types state.
pub(in crate::symbols) struct ElfFile {
    /// Borrows from `_contents`, and is declared first so that it is dropped first.
    pub(super) elf: Elf,
    inflated: Vec<Vec<u8>>,
    _contents: Box<dyn AsRef<[u8]> + Send + Sync>,
}

impl ElfFile {
    /// For a file that is not changed in place: one that is mapped as code, or its debug file.
    pub(in crate::symbols) fn map(path: &Path) -> io::Result<Self> {
        // SAFETY: See above. Linkers and `objcopy` replace such files whole.
        Self::parse(Box::new(unsafe { Mmap::map(&std::fs::File::open(path)?)? }))
    }

    /// For one that the next build may rewrite.
    pub(super) fn read(path: &Path) -> io::Result<Self> {
        Self::parse(Box::new(std::fs::read(path)?))
    }

    fn parse(contents: Box<dyn AsRef<[u8]> + Send + Sync>) -> io::Result<Self> {
        let bytes = (*contents).as_ref();
        // SAFETY: The bytes of a mapping or a vector stay in place in `_contents`, which outlives `elf`.
        let bytes = unsafe { std::slice::from_raw_parts(bytes.as_ptr(), bytes.len()) };
        let not_elf =
            |_| io::Error::new(io::ErrorKind::InvalidData, "it is no whole 64-bit ELF file");
        Ok(Self {
            elf: Elf::parse(bytes).map_err(not_elf)?,
            inflated: Vec::new(),
            _contents: contents,
        })
    }

    /// Empty if it has none.
    pub(in crate::symbols) fn build_id(&self) -> &[u8] {
        self.elf.build_id().ok().flatten().unwrap_or_default()
    }

    pub(super) fn has_symbols(&self) -> bool {
        !self.elf.elf_symbol_table().is_empty()
    }

    pub(super) fn has_debug_info(&self) -> bool {
        self.elf.section_by_name(".debug_info").is_some()
    }

    /// Whether the debug info is compressed, and this build cannot read that.
    pub(super) fn needs_decompressor(&self) -> bool {
        let section = self.elf.section_by_name(".debug_info");
        let range = section.and_then(|section| section.compressed_file_range().ok());
        !cfg!(feature = "compressed-debug-info")
            && range.is_some_and(|range| range.format != object::CompressionFormat::None)
    }

    /// Empty if the file lacks it.
    ///
    /// # Safety
    /// The result must be dropped before `self`.
    pub(super) unsafe fn debug_section(&mut self, name: Option<&str>) -> Bytes {
        let section = name.and_then(|name| self.elf.section_by_name(name));
        let bytes = match section.and_then(|section| section.uncompressed_data().ok()) {
            None => &[][..],
            Some(Cow::Borrowed(bytes)) => bytes,
            Some(Cow::Owned(owned)) => {
                // SAFETY: The buffer stays in place in `inflated`.
                let bytes = unsafe { std::slice::from_raw_parts(owned.as_ptr(), owned.len()) };
                self.inflated.push(owned);
                bytes
            }
        };
        EndianSlice::new(bytes, gimli::NativeEndian)
    }

    /// A section's address and contents.
    pub(super) fn loaded_section(&self, name: &str) -> Option<(u64, &[u8])> {
        let section = self.elf.section_by_name(name)?;
        Some((section.address(), section.data().ok()?))
    }

    pub(super) fn code_segment(&self) -> Option<Segment> {
        let is_code = |header: &&ProgramHeader64<NativeEndian>| {
            header.p_type(NativeEndian) == PT_LOAD && header.p_flags(NativeEndian) & PF_X == PF_X
        };
        let header = self.elf.elf_program_headers().iter().find(is_code)?;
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
