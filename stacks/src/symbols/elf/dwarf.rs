//! Reads files, lines, inlined functions and element types from a module's debug info.

use std::convert::Infallible;
use std::path::Path;

use addr2line::{Context, LookupContinuation, LookupResult};
use gimli::{AttributeValue, Dwarf, DwarfFileType, UnitHeader, UnitOffset};
use stackspy_report::SourceSection;

use super::file::{Bytes, ElfFile};
use super::separate;
use super::split::SplitFiles;
use super::table::SymbolTable;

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
    /// These two borrow from the others, and are declared first so that they are dropped first.
    context: Option<Context<Bytes>>,
    units: Vec<UnitHeader<Bytes>>,
    pub(super) split: SplitFiles,
    _supplement: Option<ElfFile>,
    pub(super) table: SymbolTable,
}

fn complete<L: LookupContinuation<Buf = Bytes>>(
    mut lookup: LookupResult<L>,
    split: &mut SplitFiles,
) -> L::Output {
    loop {
        match lookup {
            LookupResult::Output(output) => return output,
            LookupResult::Load { load, continuation } => {
                lookup = continuation.resume(split.load(&load))
            }
        }
    }
}

fn units_of(dwarf: &Dwarf<Bytes>) -> Vec<UnitHeader<Bytes>> {
    let mut headers = dwarf.units();
    std::iter::from_fn(|| headers.next().ok()?).collect()
}

impl DebugInfo {
    /// `path` is that of the table's file, and `module` that of the file with the code.
    pub(super) fn new(mut table: SymbolTable, path: &Path, module: &Path) -> Self {
        let load = |file: &mut ElfFile| {
            let Ok(dwarf) = Dwarf::load(|id| {
                // SAFETY: Both files go into fields that outlive `context` and `units`.
                Ok::<_, Infallible>(unsafe { file.debug_section(Some(id.name())) })
            });
            dwarf
        };
        let (mut dwarf, mut supplement) =
            (load(&mut table.file), separate::supplement(&table.file, path));
        if let Some(supplement) = &mut supplement {
            dwarf.set_sup(load(supplement));
        }
        let (units, context) = (units_of(&dwarf), Context::from_dwarf(dwarf).ok());
        Self { context, units, split: SplitFiles::of(module), _supplement: supplement, table }
    }

    /// The functions at `offset`, inlined ones first.
    pub(super) fn functions(&mut self, offset: u64) -> Vec<Function> {
        let Some(context) = &self.context else { return Vec::new() };
        let Ok(mut frames) = complete(context.find_frames(offset), &mut self.split) else {
            return Vec::new();
        };
        let unit = complete(context.find_dwarf_and_unit(offset), &mut self.split);
        let frames = std::iter::from_fn(|| frames.next().ok()?);
        let describe = |frame: addr2line::Frame<Bytes>| {
            let section = frame.location.and_then(|at| {
                let section = SourceSection::new(at.file?, at.line.unwrap_or(0));
                Some(section.with_column(at.column.unwrap_or(0)))
            });
            let holds_elements = section.as_ref().is_some_and(|section| {
                section.source().contains("/alloc/src/") || section.source().contains("/hashbrown")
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
                let split_units =
                    (unit.dwarf.file_type == DwarfFileType::Dwo).then(|| units_of(unit.dwarf));
                let units = split_units.as_ref().unwrap_or(&self.units);
                let (header, at) =
                    units.iter().find_map(|unit| Some((unit, at.to_unit_offset(unit)?)))?;
                let other = unit.dwarf.unit(*header).ok()?;
                self.instance_name(other.unit_ref(unit.dwarf), at, hops + 1)
            }
            _ => None,
        }
    }
}
