//! Reads files, lines, inlined functions and element types from a module's debug info.

use std::path::Path;

use addr2line::{Context, LookupContinuation, LookupResult};
use gimli::{AttributeValue, Dwarf, DwarfFileType, UnitHeader, UnitOffset};
use stackspy_model::SourceSection;

use super::file::ElfFile;
use super::sections::{self, Buffers, Bytes};
use super::separate;
use super::split::SplitFiles;
use super::table::SymbolTable;

/// One function at an address.
pub(super) struct Function {
    /// The name: mangled if the build has linkage names, else bare, as in `push<u8, Global>`.
    pub(super) name: Option<String>,
    pub(super) section: Option<SourceSection>,
    /// The bare name with its generic arguments, for library code.
    pub(super) instance: Option<String>,
}

/// All that a module's debug info is read from.
struct Files {
    table: SymbolTable,
    supplement: Option<ElfFile>,
    package: Option<ElfFile>,
    buffers: Buffers,
}

struct Parsed<'a> {
    context: Option<Context<Bytes<'a>>>,
    units: Vec<UnitHeader<Bytes<'a>>>,
    split: SplitFiles<'a>,
}

self_cell::self_cell!(
    /// A module's symbols with its debug info.
    pub(super) struct DebugInfo {
        owner: Files,
        #[not_covariant]
        dependent: Parsed,
    }
);

impl DebugInfo {
    /// Reads a module's debug info. `path` is where the table's file lies, and `module` where the
    /// file with the code does.
    pub(super) fn open(table: SymbolTable, path: &Path, module: &Path) -> Self {
        let supplement = separate::supplement(&table.file, path);
        let package = ElfFile::map(&module.with_added_extension("dwp")).ok();
        let files = Files { table, supplement, package, buffers: Buffers::with_capacity(1) };
        Self::new(files, |Files { table, supplement, package, buffers }| {
            let usual_name = |id: gimli::SectionId| Some(id.name());
            let mut dwarf = sections::dwarf(table.file.elf(), usual_name, buffers);
            if let Some(supplement) = supplement {
                dwarf.set_sup(sections::dwarf(supplement.elf(), usual_name, buffers));
            }
            let (units, context) = (units_of(&dwarf), Context::from_dwarf(dwarf).ok());
            Parsed { context, units, split: SplitFiles::new(module, package.as_ref(), buffers) }
        })
    }

    pub(super) fn table(&self) -> &SymbolTable {
        &self.borrow_owner().table
    }

    /// The name of a file of split debug info that was asked for in vain.
    pub(super) fn missing_file(&self) -> Option<String> {
        self.with_dependent(|_, parsed| parsed.split.missing.clone())
    }

    /// The functions at `offset`, inlined ones first.
    pub(super) fn functions(&mut self, offset: u64) -> Vec<Function> {
        self.with_dependent_mut(|files, parsed| parsed.functions(offset, &files.buffers))
    }
}

fn complete<'a, L: LookupContinuation<Buf = Bytes<'a>>>(
    mut lookup: LookupResult<L>,
    split: &mut SplitFiles<'a>,
    buffers: &'a Buffers,
) -> L::Output {
    loop {
        match lookup {
            LookupResult::Output(output) => return output,
            LookupResult::Load { load, continuation } => {
                lookup = continuation.resume(split.load(&load, buffers))
            }
        }
    }
}

fn units_of<'a>(dwarf: &Dwarf<Bytes<'a>>) -> Vec<UnitHeader<Bytes<'a>>> {
    let mut headers = dwarf.units();
    std::iter::from_fn(|| headers.next().ok()?).collect()
}

impl<'a> Parsed<'a> {
    fn functions(&mut self, offset: u64, buffers: &'a Buffers) -> Vec<Function> {
        let Some(context) = &self.context else { return Vec::new() };
        let Ok(mut frames) = complete(context.find_frames(offset), &mut self.split, buffers) else {
            return Vec::new();
        };
        let unit = complete(context.find_dwarf_and_unit(offset), &mut self.split, buffers);
        let frames = std::iter::from_fn(|| frames.next().ok()?);
        let describe = |frame: addr2line::Frame<Bytes<'a>>| {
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
        unit: gimli::UnitRef<Bytes<'a>>,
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
