//! Loads the units of split debug info that addr2line asks for.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use addr2line::SplitDwarfLoad;
use gimli::{Dwarf, DwarfPackage, SectionId};

use super::file::{Elf, ElfFile};
use super::sections::{self, Buffers, Bytes};

pub(super) struct SplitFiles<'a> {
    package: Option<DwarfPackage<Bytes<'a>>>,
    module: PathBuf,
    /// The name of a file that was asked for in vain.
    pub(super) missing: Option<String>,
}

impl<'a> SplitFiles<'a> {
    /// A loader for one module. `package` is the `.dwp` file beside the module, if there is one.
    pub(super) fn new(module: &Path, package: Option<&'a ElfFile>, buffers: &'a Buffers) -> Self {
        let package = package.and_then(|file| {
            let section = |id: SectionId| {
                Ok::<_, gimli::Error>(sections::section(file.elf(), id.dwo_name(), buffers))
            };
            DwarfPackage::load(section, Bytes::default()).ok()
        });
        Self { package, module: module.to_owned(), missing: None }
    }

    pub(super) fn load(
        &mut self,
        wanted: &SplitDwarfLoad<Bytes<'a>>,
        buffers: &'a Buffers,
    ) -> Option<Arc<Dwarf<Bytes<'a>>>> {
        if let Some(package) = &self.package
            && let Ok(Some(unit)) = package.find_cu(wanted.dwo_id, &wanted.parent)
        {
            return Some(Arc::new(unit));
        }
        let path =
            |bytes: Option<Bytes>| PathBuf::from(&*bytes.unwrap_or_default().to_string_lossy());
        let as_built = path(wanted.comp_dir).join(path(wanted.path));
        let name = as_built.file_name().unwrap_or_default();
        // The places beside the module serve remapped paths, and a target folder that has been
        // moved.
        let beside =
            [self.module.with_file_name(name), self.module.with_file_name("deps").join(name)];
        let mut candidates = [&as_built].into_iter().chain(&beside);
        let unit = candidates.find_map(|path| load_file(path, wanted, buffers));
        if unit.is_none() {
            self.missing = Some(name.to_string_lossy().into_owned());
        }
        unit
    }
}

fn load_file<'a>(
    path: &Path,
    wanted: &SplitDwarfLoad<Bytes<'a>>,
    buffers: &'a Buffers,
) -> Option<Arc<Dwarf<Bytes<'a>>>> {
    // The file is read and not mapped, since the next build may rewrite it in place.
    let elf = Elf::parse(buffers.alloc(std::fs::read(path).ok()?)).ok()?;
    let mut dwarf = sections::dwarf(&elf, SectionId::dwo_name, buffers);
    dwarf.make_dwo(&wanted.parent);
    let unit = dwarf.unit(dwarf.units().next().ok()??).ok()?;
    (unit.dwo_id == Some(wanted.dwo_id)).then(|| Arc::new(dwarf))
}
