//! Finds the files that hold what was stripped from a module, where GDB looks for them.

use std::path::{Path, PathBuf};

use object::Object;

use super::file::{ElfFile, hexadecimal};

pub(super) const SYSTEM_FOLDER: &str = "/usr/lib/debug";

fn by_build_id(build_id: &[u8], root: &Path) -> Option<PathBuf> {
    let (first, rest) = build_id.split_at_checked(1)?;
    Some(root.join(format!(".build-id/{}/{}.debug", hexadecimal(first), hexadecimal(rest))))
}

/// The debug file of the module at `path`, and where that is.
pub(super) fn debug_file(module: &ElfFile, path: &Path, root: &Path) -> Option<(ElfFile, PathBuf)> {
    let (folder, link) = (path.parent()?, module.elf().gnu_debuglink().ok().flatten());
    let mut candidates = Vec::from_iter(by_build_id(module.build_id(), root));
    if let Some((name, _)) = link {
        let below_root = root.join(folder.strip_prefix("/").unwrap_or(folder));
        let folders = [folder.to_owned(), folder.join(".debug"), below_root];
        candidates.extend(folders.map(|folder| folder.join(&*String::from_utf8_lossy(name))));
    }
    let is_of_this_build = |file: &ElfFile| match module.build_id() {
        // A link without a build id cannot be checked here: the checksum's crate comes with the
        // decompressor.
        #[cfg(not(feature = "compressed-debug-info"))]
        [] => false,
        #[cfg(feature = "compressed-debug-info")]
        [] => link.is_some_and(|(_, checksum)| crc32fast::hash(file.elf().data()) == checksum),
        build_id => file.build_id() == build_id,
    };
    let opened = candidates.into_iter().filter_map(|path| Some((ElfFile::map(&path).ok()?, path)));
    // The link may have the module's own name.
    opened.filter(|(_, found)| found != path).find(|(file, _)| is_of_this_build(file))
}

/// The file into which `dwz` has moved what several debug files share.
pub(super) fn supplement(debug_file: &ElfFile, path: &Path) -> Option<ElfFile> {
    let (name, build_id) = debug_file.elf().gnu_debugaltlink().ok()??;
    let linked = std::fs::canonicalize(path).ok()?.with_file_name(&*String::from_utf8_lossy(name));
    let candidates = [Some(linked), by_build_id(build_id, Path::new(SYSTEM_FOLDER))];
    let mut opened = candidates.into_iter().flatten().filter_map(|path| ElfFile::map(&path).ok());
    opened.find(|file| file.build_id() == build_id)
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_found_by_build_id_and_only_if_it_has_that() {
        let (root, this) = (tempfile::tempdir().unwrap(), std::env::current_exe().unwrap());
        let module = ElfFile::map(&this).unwrap();
        let installed = by_build_id(module.build_id(), root.path()).unwrap();
        let found = || debug_file(&module, &this, root.path()).map(|(_, path)| path);
        std::fs::create_dir_all(installed.parent().unwrap()).unwrap();
        std::fs::copy("/bin/sh", &installed).unwrap();
        assert_eq!(found(), None);
        std::fs::copy(&this, &installed).unwrap();
        assert_eq!(found(), Some(installed.clone()));
    }
}
