//! Reads files, lines, inlined functions and element types from a module's debug info.
//!
//! All addresses are looked up at once, unit by unit, and nothing is kept of a unit but the
//! answers. addr2line indexes every unit that it meets, which takes about twice the file's size.

use std::path::{Path, PathBuf};

use gimli::{Dwarf, Unit, UnitOffset, UnitRef};
use hashbrown::HashMap;
use stackspy_model::SourceSection;

use super::file::ElfFile;
use super::function_names::Units;
use super::lines::{self, FilePaths};
use super::pages::PageLimit;
use super::sections::{self, Buffers, Bytes};
use super::split::SplitFiles;
use super::table::SymbolTable;
use super::{calls, separate, units};

/// One function at an address.
#[derive(Default)]
pub(super) struct Function {
    /// The name: mangled if the build has linkage names, else bare, as in `push<u8, Global>`.
    pub(super) name: Option<String>,
    pub(super) section: Option<SourceSection>,
    /// The line that the function starts at.
    pub(super) first_line: Option<u32>,
    /// The bare name with its generic arguments, for library code.
    pub(super) instance: Option<String>,
}

/// Takes an address and the functions there, inlined ones first.
pub(super) type Receiver<'a> = dyn FnMut(u64, Vec<Function>) + 'a;

/// A module's symbols, with all that its debug info is read from.
pub(super) struct DebugInfo {
    pub(super) table: SymbolTable,
    supplement: Option<ElfFile>,
    package: Option<ElfFile>,
    /// Where the file with the code lies.
    module: PathBuf,
}

impl DebugInfo {
    /// Opens a module's debug info. `path` is where the table's file lies, and `module` where the
    /// file with the code does.
    pub(super) fn open(table: SymbolTable, path: &Path, module: &Path) -> Self {
        let supplement = separate::supplement(&table.file, path);
        let package = ElfFile::map(&module.with_added_extension("dwp")).ok();
        Self { table, supplement, package, module: module.to_owned() }
    }

    pub(super) fn files(&self) -> impl Iterator<Item = &ElfFile> {
        [&self.table.file].into_iter().chain(&self.supplement).chain(&self.package)
    }

    /// Passes each of the sorted addresses to `receive`, with no function if none is described.
    /// Returns the name of a file of split debug info that was asked for in vain.
    pub(super) fn look_up(
        &self,
        addresses: &[u64],
        pages: &PageLimit,
        receive: &mut Receiver,
    ) -> Option<String> {
        let buffers = Buffers::with_capacity(1);
        let usual_name = |id: gimli::SectionId| Some(id.name());
        let mut dwarf = sections::dwarf(self.table.file.elf(), usual_name, &buffers);
        if let Some(supplement) = &self.supplement {
            dwarf.set_sup(sections::dwarf(supplement.elf(), usual_name, &buffers));
        }
        let mut split = SplitFiles::new(&self.module, self.package.as_ref());
        let mut all_units = Units::of(&dwarf, pages);
        for (start, addresses) in units::assign(&dwarf, all_units.starts(), addresses, pages) {
            let unit = start.and_then(|start| dwarf.unit(dwarf.unit_header(start).ok()?).ok());
            let Some(unit) = unit else {
                addresses.into_iter().for_each(|address| receive(address, Vec::new()));
                continue;
            };
            let buffers_of_unit = Buffers::with_capacity(1);
            let unit = unit.unit_ref(&dwarf);
            let in_unit = InUnit { lines: unit, addresses: &addresses, pages };
            match split.load(unit, &buffers_of_unit) {
                Some((dwarf, unit)) => {
                    in_unit.look_up(&dwarf, &unit, &mut Units::of(&dwarf, pages), receive);
                }
                None => in_unit.look_up(&dwarf, &unit, &mut all_units, receive),
            }
        }
        split.missing
    }
}

/// The addresses that one unit covers.
struct InUnit<'unit, 'a> {
    /// The unit with the line table. With split debug info, its entries are in another.
    lines: UnitRef<'unit, Bytes<'a>>,
    addresses: &'unit [u64],
    pages: &'unit PageLimit<'unit>,
}

impl InUnit<'_, '_> {
    fn look_up<'a>(
        &self,
        dwarf: &Dwarf<Bytes<'a>>,
        entries: &Unit<Bytes<'a>>,
        units: &mut Units<'_, 'a>,
        receive: &mut Receiver,
    ) {
        let chains = calls::at(entries.unit_ref(dwarf), self.addresses, self.pages);
        let places = lines::places(self.lines, self.addresses, self.pages);
        let (mut paths, mut known) = (FilePaths::of(self.lines), HashMap::<UnitOffset, _>::new());
        let text = |bytes: Bytes| bytes.to_string_lossy().into_owned();
        for ((&address, chain), mut place) in self.addresses.iter().zip(chains).zip(places) {
            let mut functions = Vec::new();
            for call in chain.iter().rev() {
                let names =
                    known.entry(call.entry).or_insert_with(|| units.names(entries, call.entry));
                let section = place.and_then(|place| paths.section(place));
                let instance = names.bare.filter(|_| section.as_ref().is_some_and(holds_elements));
                let name = names.linked.or(names.bare);
                functions.push(Function {
                    name: name.map(text),
                    section,
                    first_line: names.line,
                    instance: instance.map(text),
                });
                place = call.called_at;
            }
            if chain.is_empty() {
                let section = place.and_then(|place| paths.section(place));
                functions.push(Function { section, ..Function::default() });
            }
            receive(address, functions);
        }
    }
}

/// Whether the code belongs to one of the library's containers.
fn holds_elements(section: &SourceSection) -> bool {
    section.source().contains("/alloc/src/") || section.source().contains("/hashbrown")
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use object::{Object, ObjectSection};

    use super::*;

    type Described = (Option<String>, Option<(String, u32, u32)>);

    fn by_addr2line(context: &addr2line::Context<Bytes>, address: u64) -> Vec<Described> {
        let mut frames = context.find_frames(address).skip_all_loads().unwrap();
        let describe = |frame: addr2line::Frame<Bytes>| {
            let place = frame.location.and_then(|at| {
                Some((at.file?.to_owned(), at.line.unwrap_or(0), at.column.unwrap_or(0)))
            });
            (frame.function.map(|name| name.raw_name().unwrap().into_owned()), place)
        };
        std::iter::from_fn(|| frames.next().unwrap()).map(describe).collect()
    }

    /// This program has unoptimised code, and the standard library's, which is full of inlined calls.
    #[test]
    fn addresses_all_over_this_program_read_as_addr2line_reads_them() {
        let path = std::env::current_exe().unwrap();
        let debug = DebugInfo::open(SymbolTable::new(ElfFile::map(&path).unwrap()), &path, &path);
        let (elf, buffers) = (debug.table.file.elf(), Buffers::new());
        let dwarf = sections::dwarf(elf, |id| Some(id.name()), &buffers);
        let context = addr2line::Context::from_dwarf(dwarf).unwrap();
        let code = elf.section_by_name(".text").unwrap();
        let addresses: Vec<u64> =
            (code.address()..).take(code.size() as usize).step_by(397).collect();
        let (mut received, mut inlined) = (0, 0);
        let mut compare = |address, functions: Vec<Function>| {
            let describe = |Function { name, section, .. }| {
                let place = |at: SourceSection| {
                    (at.source().to_owned(), at.line(), at.column().unwrap_or(0))
                };
                (name, section.map(place))
            };
            let mut found: Vec<Described> = functions.into_iter().map(describe).collect();
            found.retain(|function| *function != (None, None));
            assert_eq!(found, by_addr2line(&context, address), "at {address:#x}");
            received += 1;
            inlined += usize::from(found.len() > 1);
        };
        debug.look_up(&addresses, &PageLimit::new(debug.files().collect()), &mut compare);
        assert!(received == addresses.len() && inlined > 100, "{received}, {inlined}");
    }
}
