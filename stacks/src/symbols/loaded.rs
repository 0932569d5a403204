//! Names addresses from the files of this process's modules. [`own_name`] runs in the allocator
//! hook.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use hashbrown::HashMap;
use once_cell::race::OnceBox;
use stackspy_model::{FrameData, ModuleInfo, Origin};
use stackspy_process::{ProcessLock, os, startup};

use super::elf::{ElfFile, ModuleFiles, ModuleRole, SymbolTable, demangle, hexadecimal};
use super::lack::Lack;
use crate::RawFrame;
use crate::raw_frame::Decoded;
use crate::unwind::modules::{self, Module};
use crate::unwind::rules;

/// The index and symbols of the module that stackspy is linked into, where the Rust code is.
static OWN: OnceBox<Option<(u16, SymbolTable)>> = OnceBox::new();

pub(crate) fn prepare_own() {
    // Parallel tests all start at once, and one of them doing the work is enough.
    static READING: ProcessLock<()> = ProcessLock::new();
    if OWN.get().is_none() {
        let _locked = READING.lock();
        OWN.get_or_init(|| {
            let table = |index| Some((index, SymbolTable::new(file_of(index)?.0)));
            Box::new(own_index().and_then(table))
        });
    }
}

fn own_index() -> Option<u16> {
    Some(modules::locate(modules::own_address())?.index)
}

/// The demangled symbol of a frame in our own module, and whether its mangling is v0.
pub(crate) fn own_name(frame: RawFrame) -> Option<(String, bool)> {
    let (own, table) = OWN.get()?.as_ref()?;
    let Decoded::InModule { module, offset } = frame.decode() else { return None };
    let mangled = table.name(offset).filter(|_| module == *own)?;
    Some((demangle(mangled), mangled.starts_with("_R")))
}

/// The path that the loader was given, or the program's.
fn path_of(index: u16) -> PathBuf {
    match modules::identity(index).unwrap_or_default() {
        ([], _) => stackspy_process::program_path().unwrap_or_default(),
        (path, _) => PathBuf::from(OsStr::from_bytes(path)),
    }
}

/// Opens a module's file, unless that has been replaced by another build, and says where it is.
fn file_of(index: u16) -> Option<(ElfFile, PathBuf)> {
    let ((given, build_id), path) = (modules::identity(index)?, path_of(index));
    let open = |path: &Path| {
        ElfFile::map(path).ok().filter(|file| build_id.is_empty() || file.build_id() == build_id)
    };
    // These links open even when the executable has been replaced. The first goes when the main
    // thread ends, and under an emulator the second leads to the emulator.
    let links = ["/proc/self/exe", "/proc/thread-self/exe"].map(Path::new);
    if given.is_empty()
        && !os::was_started_by_loader()
        && let Some(file) = links.into_iter().find_map(open)
    {
        return Some((file, path));
    }
    // A relative path held for the working directory of its time.
    let as_mapped = || {
        let loaded = modules::loaded().into_iter().find(|module| module.index == index);
        os::mapped_file(loaded?.range.start)
    };
    let from_start = startup::folder().join(&path);
    let mapped = path.is_relative().then(as_mapped).flatten();
    mapped.into_iter().chain([from_start, path]).find_map(|path| Some((open(&path)?, path)))
}

/// Names addresses, and keeps what it has read for the next report.
#[derive(Default)]
pub(super) struct Symbols {
    opened: HashMap<u16, ModuleFiles>,
    /// The modules that were loaded when this report first asked.
    loaded: Option<Vec<Module>>,
    /// The modules that this report has asked for.
    asked: Vec<u16>,
}

impl Symbols {
    /// The functions at an address whose module the capture did not know.
    pub(super) fn at_address(&mut self, address: usize) -> Vec<FrameData> {
        let loaded = self.loaded.get_or_insert_with(modules::loaded);
        match loaded.iter().find(|module| module.range.contains(&address)).cloned() {
            Some(module) => self.in_module(module.index, (address - module.bias) as u64),
            None => {
                let name = "[generated code]".to_owned();
                vec![FrameData { name, origin: Origin::Marker, ..FrameData::default() }]
            }
        }
    }

    /// The functions at an offset in a module, inlined ones first.
    pub(super) fn in_module(&mut self, index: u16, offset: u64) -> Vec<FrameData> {
        if !self.asked.contains(&index) {
            self.asked.push(index);
        }
        // The kernel's own module has no file.
        let start_in_memory = || {
            let module = modules::permanent(index)?;
            Some(
                (rules::function_start(&module, module.bias + offset as usize)? - module.bias)
                    as u64,
            )
        };
        let files = self.opened.entry(index).or_insert_with(|| open(index));
        files.frames(offset, |files| files.name_by_offset(start_in_memory().unwrap_or(offset)))
    }

    /// Says what this report's modules lacked. It closes the files of those that may be unloaded,
    /// since they may then be rewritten.
    pub(super) fn end_report(&mut self) -> Option<Lack> {
        let lack = self.asked.drain(..).find_map(|index| self.opened.get(&index)?.lack());
        self.opened.retain(|&index, _| modules::permanent(index).is_some());
        self.loaded = None;
        lack
    }

    pub(super) fn release(&mut self) {
        *self = Self::default();
    }
}

fn open(index: u16) -> ModuleFiles {
    let (_, build_id) = modules::identity(index).unwrap_or_default();
    let (file, path) = file_of(index).unzip();
    let path = path.unwrap_or_else(|| path_of(index));
    let info = ModuleInfo {
        path: path.to_string_lossy().into_owned(),
        build_id: hexadecimal(build_id),
        code: None,
    };
    let role = ModuleRole::of(&info.path, own_index() == Some(index));
    ModuleFiles::new(info, role, file, &path)
}
