//! Loads the units of split debug info.

use std::path::{Path, PathBuf};

use gimli::{Dwarf, DwarfPackage, Section, SectionId, Unit, UnitRef};

use super::file::{Elf, ElfFile};
use super::sections::{self, Buffers, Bytes};

pub(super) struct SplitFiles<'a> {
    /// The `.dwp` file beside the module, if there is one.
    package: Option<&'a ElfFile>,
    module: &'a Path,
    /// The name of a file that was asked for in vain.
    pub(super) missing: Option<String>,
}

type SplitUnit<'unit> = (Dwarf<Bytes<'unit>>, Unit<Bytes<'unit>>);

impl<'a> SplitFiles<'a> {
    pub(super) fn new(module: &'a Path, package: Option<&'a ElfFile>) -> Self {
        Self { package, module, missing: None }
    }

    /// The unit that holds the entries of `skeleton`; `None` if that is not split, or is missing.
    /// What is read for the unit goes with `buffers`.
    pub(super) fn load<'unit>(
        &mut self,
        skeleton: UnitRef<Bytes<'a>>,
        buffers: &'unit Buffers,
    ) -> Option<SplitUnit<'unit>>
    where
        'a: 'unit,
    {
        let id = skeleton.dwo_id?;
        let parent = shared_sections(skeleton.dwarf);
        let packed = self.package.and_then(|file| {
            let section = |id: SectionId| {
                Ok::<_, gimli::Error>(sections::section(file.elf(), id.dwo_name(), buffers))
            };
            DwarfPackage::load(section, Bytes::default()).ok()?.find_cu(id, &parent).ok()?
        });
        if let Some(dwarf) = packed {
            return unit_for(&skeleton, dwarf);
        }
        let path =
            |bytes: Option<Bytes>| PathBuf::from(&*bytes.unwrap_or_default().to_string_lossy());
        let name = skeleton.dwo_name().ok().flatten();
        let name = name.and_then(|name| skeleton.attr_string(name).ok());
        let as_built = path(skeleton.comp_dir).join(path(name));
        let name = as_built.file_name().unwrap_or_default();
        // The places beside the module serve remapped paths, and a target folder that has been
        // moved.
        let beside =
            [self.module.with_file_name(name), self.module.with_file_name("deps").join(name)];
        let mut candidates = [&as_built].into_iter().chain(&beside);
        let unit = candidates.find_map(|path| unit_for(&skeleton, read(path, &parent, buffers)?));
        if unit.is_none() {
            self.missing = Some(name.to_string_lossy().into_owned());
        }
        unit
    }
}

/// The sections that a split unit takes from its module, borrowed for as long as the unit lives.
fn shared_sections<'unit, 'a: 'unit>(module: &Dwarf<Bytes<'a>>) -> Dwarf<Bytes<'unit>> {
    let (addresses, ranges): (Bytes<'unit>, Bytes<'unit>) =
        (*module.debug_addr.reader(), *module.ranges.debug_ranges().reader());
    let mut shared = Dwarf { debug_addr: addresses.into(), ..Dwarf::default() };
    shared.ranges.set_debug_ranges(ranges.into());
    shared
}

fn read<'unit>(
    path: &Path,
    parent: &Dwarf<Bytes<'unit>>,
    buffers: &'unit Buffers,
) -> Option<Dwarf<Bytes<'unit>>> {
    // The file is read and not mapped, since the next build may rewrite it in place.
    let elf = Elf::parse(buffers.alloc(std::fs::read(path).ok()?)).ok()?;
    let mut dwarf = sections::dwarf(&elf, SectionId::dwo_name, buffers);
    dwarf.make_dwo(parent);
    Some(dwarf)
}

fn unit_for<'unit>(skeleton: &Unit<Bytes>, dwarf: Dwarf<Bytes<'unit>>) -> Option<SplitUnit<'unit>> {
    let mut unit = dwarf.unit(dwarf.units().next().ok()??).ok()?;
    // Only the skeleton has been relocated by the linker.
    (unit.low_pc, unit.addr_base) = (skeleton.low_pc, skeleton.addr_base);
    if unit.header.version() < 5 {
        unit.rnglists_base = skeleton.rnglists_base;
    }
    (unit.dwo_id == skeleton.dwo_id).then_some((dwarf, unit))
}
