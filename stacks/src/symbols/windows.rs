//! Names the frames in modules on Windows, where the system's own have no symbols but their exports.

use std::path::Path;

use stackspy_model::{Author, FrameData, Origin};

use super::portable::Symbols;
use crate::ranges::RangeReader;
use crate::unwind::{function_tables, modules};

impl Symbols {
    /// The functions at an offset in a module, inlined ones first.
    pub(super) fn in_module(&mut self, index: u16, offset: u64) -> Vec<FrameData> {
        let (path, start) = modules::describe(index);
        let (address, is_system) = (start.map(|start| start + offset as usize), is_system(&path));
        let has_symbols = |_: &usize| !is_system;
        if let Some(frames) = address.filter(has_symbols).and_then(|it| self.resolve(it)) {
            return frames;
        }
        let file = path.file_name().unwrap_or_default().to_string_lossy();
        let name = address.and_then(|it| name_without_symbols(it, index, &file));
        let origin = if is_system { Origin::Library } else { Origin::Program };
        let name = name.unwrap_or_else(|| file.into_owned());
        vec![FrameData { name, origin, author: Author::Dependency, ..FrameData::default() }]
    }
}

fn is_system(module: &Path) -> bool {
    let lower = |path: &std::ffi::OsStr| path.to_string_lossy().to_lowercase();
    let folder = std::env::var_os("SystemRoot").map(|root| lower(&root) + r"\system32\");
    folder.is_some_and(|folder| lower(module.as_os_str()).starts_with(&folder))
}

/// The exported name of the function around an address, or else its file and start. `None` if the
/// module has gone.
fn name_without_symbols(address: usize, index: u16, file: &str) -> Option<String> {
    /// A function without an entry in the table is a stub, and no longer than this.
    const LONGEST_STUB: u32 = 32;
    let _keeps_module = RangeReader::new();
    let image = modules::locate(address).filter(|module| module.index == index)?.image;
    let offset = (address - image.range.start) as u32;
    // SAFETY: The reader keeps the module mapped.
    let (start, export) =
        unsafe { (function_tables::function_start(&image, offset), image.export_before(offset)) };
    let is_around =
        |&(at, _): &(u32, String)| start.map_or(offset - at < LONGEST_STUB, |it| it == at);
    let by_offset = || format!("{file}+{:#x}", start.unwrap_or(offset));
    Some(export.filter(is_around).map_or_else(by_offset, |(_, name)| name))
}
