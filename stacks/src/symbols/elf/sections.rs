//! Lends out the debug sections of ELF files.

use std::borrow::Cow;
use std::convert::Infallible;

use gimli::{Dwarf, EndianSlice, SectionId};
use object::{Object, ObjectSection};
use typed_arena::Arena;

use super::file::Elf;

pub(super) type Bytes<'a> = EndianSlice<'a, gimli::NativeEndian>;

/// Owns the bytes that no mapping holds: decompressed sections, and files that were read whole.
pub(super) type Buffers = Arena<Vec<u8>>;

/// The contents of a section; empty if the file lacks it.
pub(super) fn section<'a>(elf: &Elf<'a>, name: Option<&str>, buffers: &'a Buffers) -> Bytes<'a> {
    let section = name.and_then(|name| elf.section_by_name(name));
    let bytes = match section.and_then(|section| section.uncompressed_data().ok()) {
        None => &[][..],
        Some(Cow::Borrowed(bytes)) => bytes,
        Some(Cow::Owned(decompressed)) => buffers.alloc(decompressed),
    };
    EndianSlice::new(bytes, gimli::NativeEndian)
}

/// All debug sections of a file, which has them under the names that `name_of` gives.
pub(super) fn dwarf<'a>(
    elf: &Elf<'a>,
    name_of: fn(SectionId) -> Option<&'static str>,
    buffers: &'a Buffers,
) -> Dwarf<Bytes<'a>> {
    let Ok(dwarf) = Dwarf::load(|id| Ok::<_, Infallible>(section(elf, name_of(id), buffers)));
    dwarf
}
