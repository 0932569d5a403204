//! Reads files, lines, inlined functions and element types from a module's debug info.

use std::borrow::Cow;

use addr2line::Context;
use gimli::{AttributeValue, EndianSlice, NativeEndian, UnitHeader, UnitOffset};
use object::{Object, ObjectSection};
use stackspy_report::SourceSection;

use super::table::SymbolTable;

type Bytes = EndianSlice<'static, NativeEndian>;

/// One function at an address.
pub(super) struct Function {
    /// Mangled if the build has linkage names, else bare, as in `push<u8, Global>`.
    pub(super) name: Option<String>,
    pub(super) section: Option<SourceSection>,
    /// The bare name with its generic arguments, for library code.
    pub(super) instance: Option<String>,
}

/// A module's symbols with its debug info.
pub(super) struct DebugInfo {
    /// Borrows from the last two fields, and is declared first so that it is dropped first.
    context: Option<Context<Bytes>>,
    units: Vec<UnitHeader<Bytes>>,
    _inflated: Vec<Vec<u8>>,
    pub(super) table: SymbolTable,
}

impl DebugInfo {
    pub(super) fn new(table: SymbolTable) -> Self {
        let mut inflated = Vec::new();
        let dwarf = gimli::Dwarf::load(|id| {
            let section = table.elf.section_by_name(id.name());
            let bytes = match section.and_then(|section| section.uncompressed_data().ok()) {
                None => &[][..],
                Some(Cow::Borrowed(bytes)) => bytes,
                Some(Cow::Owned(owned)) => {
                    // SAFETY: The buffer stays in place in `_inflated`, which outlives `context`.
                    let bytes = unsafe { std::slice::from_raw_parts(owned.as_ptr(), owned.len()) };
                    inflated.push(owned);
                    bytes
                }
            };
            Ok::<_, gimli::Error>(EndianSlice::new(bytes, NativeEndian))
        });
        let mut headers = dwarf.as_ref().ok().map(|dwarf| dwarf.units());
        let units = std::iter::from_fn(|| headers.as_mut()?.next().ok()?).collect();
        let context = dwarf.and_then(Context::from_dwarf).ok();
        Self { context, units, _inflated: inflated, table }
    }

    /// Whether the debug info is compressed, and this build cannot read that.
    pub(super) fn needs_decompressor(&self) -> bool {
        let section = self.table.elf.section_by_name(".debug_info");
        let range = section.and_then(|section| section.compressed_file_range().ok());
        !cfg!(feature = "compressed-debug-info")
            && range.is_some_and(|range| range.format != object::CompressionFormat::None)
    }

    /// The functions at `offset`, inlined ones first.
    pub(super) fn functions(&self, offset: u64) -> Vec<Function> {
        let Some(context) = &self.context else { return Vec::new() };
        let Ok(mut frames) = context.find_frames(offset).skip_all_loads() else {
            return Vec::new();
        };
        let unit = context.find_dwarf_and_unit(offset).skip_all_loads();
        let frames = std::iter::from_fn(|| frames.next().ok()?);
        let describe = |frame: addr2line::Frame<Bytes>| {
            let section = frame.location.and_then(|at| {
                let section = SourceSection::new(at.file?, at.line.unwrap_or(0));
                Some(section.with_column(at.column.unwrap_or(0)))
            });
            let holds_elements = section.as_ref().is_some_and(|section| {
                section.source().contains("/alloc/src/") || section.source().contains("/hashbrown-")
            });
            let entry = unit.zip(frame.dw_die_offset).filter(|_| holds_elements);
            Function {
                name: frame.function.and_then(|name| Some(name.raw_name().ok()?.into_owned())),
                instance: entry.and_then(|(unit, at)| self.instance_name(unit, at, 0)),
                section,
            }
        };
        frames.map(describe).collect()
    }

    /// `DW_AT_name`, which alone has the generic arguments under legacy mangling.
    fn instance_name(
        &self,
        unit: gimli::UnitRef<Bytes>,
        at: UnitOffset,
        hops: u8,
    ) -> Option<String> {
        let entry = unit.entry(at).ok().filter(|_| hops < 4)?;
        if let Some(name) = entry.attr_value(gimli::DW_AT_name) {
            return Some(unit.attr_string(name).ok()?.to_string_lossy().into_owned());
        }
        let origin = entry.attr_value(gimli::DW_AT_abstract_origin);
        match origin.or_else(|| entry.attr_value(gimli::DW_AT_specification))? {
            AttributeValue::UnitRef(at) => self.instance_name(unit, at, hops + 1),
            AttributeValue::DebugInfoRef(at) => {
                let (header, at) =
                    self.units.iter().find_map(|unit| Some((unit, at.to_unit_offset(unit)?)))?;
                let other = unit.dwarf.unit(*header).ok()?;
                self.instance_name(other.unit_ref(unit.dwarf), at, hops + 1)
            }
            _ => None,
        }
    }
}
