//! Loads the units of split debug info that addr2line asks for.

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use addr2line::SplitDwarfLoad;
use gimli::{Dwarf, DwarfPackage};

use super::file::{Bytes, ElfFile};

/// It must outlive the units that it loads.
pub(super) struct SplitFiles {
    /// Borrows from `files`, and is declared first so that it is dropped first.
    package: Option<DwarfPackage<Bytes>>,
    files: Vec<ElfFile>,
    module: PathBuf,
    /// The name of a file that was asked for in vain.
    pub(super) missing: Option<String>,
}

impl SplitFiles {
    pub(super) fn of(module: &Path) -> Self {
        let mut file = ElfFile::map(&module.with_added_extension("dwp")).ok();
        let package = file.as_mut().and_then(|file| {
            let section = |id: gimli::SectionId| {
                // SAFETY: The file goes into `files`.
                Ok::<_, gimli::Error>(unsafe { file.debug_section(id.dwo_name()) })
            };
            DwarfPackage::load(section, Bytes::default()).ok()
        });
        Self { package, files: Vec::from_iter(file), module: module.to_owned(), missing: None }
    }

    pub(super) fn load(&mut self, wanted: &SplitDwarfLoad<Bytes>) -> Option<Arc<Dwarf<Bytes>>> {
        let in_package =
            |package: &DwarfPackage<Bytes>| package.find_cu(wanted.dwo_id, &wanted.parent).ok()?;
        if let Some(unit) = self.package.as_ref().and_then(in_package) {
            return Some(Arc::new(unit));
        }
        let path =
            |bytes: Option<Bytes>| PathBuf::from(&*bytes.unwrap_or_default().to_string_lossy());
        let as_built = path(wanted.comp_dir).join(path(wanted.path));
        let name = as_built.file_name().unwrap_or_default();
        // For remapped paths, and a target folder that has been moved.
        let beside =
            [self.module.with_file_name(name), self.module.with_file_name("deps").join(name)];
        let unit =
            [&as_built].into_iter().chain(&beside).find_map(|path| self.load_file(path, wanted));
        if unit.is_none() {
            self.missing = Some(name.to_string_lossy().into_owned());
        }
        unit
    }

    fn load_file(
        &mut self,
        path: &Path,
        wanted: &SplitDwarfLoad<Bytes>,
    ) -> Option<Arc<Dwarf<Bytes>>> {
        let mut file = ElfFile::read(path).ok()?;
        // SAFETY: The file goes into `files`, or else is dropped after `dwarf`.
        let Ok(mut dwarf) =
            Dwarf::load(|id| Ok::<_, Infallible>(unsafe { file.debug_section(id.dwo_name()) }));
        dwarf.make_dwo(&wanted.parent);
        let unit = dwarf.unit(dwarf.units().next().ok()??).ok()?;
        (unit.dwo_id == Some(wanted.dwo_id)).then(|| {
            self.files.push(file);
            Arc::new(dwarf)
        })
    }
}
