//! Names addresses from the files of this process's modules. [`own_name`] runs in the allocator
//! hook.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hashbrown::HashMap;
use once_cell::race::OnceBox;
use stackspy_model::{Author, FrameData, ModuleInfo, Origin, Segment};
use stackspy_process::preloaded::is_preloaded;
use stackspy_process::room::{Need, Shortage};
use stackspy_process::{ProcessLock, os, startup};

#[cfg(feature = "tasks")]
pub(crate) use super::elf::search::FunctionSearch;
use super::elf::{ElfFile, ModuleFiles, ModuleRole, SymbolTable, demangle, hexadecimal};
use super::known::KnownNames;
use super::lack::Lack;
use crate::RawFrame;
use crate::raw_frame::Decoded;
use crate::unwind::eh_frame;
use crate::unwind::identities::{self, Identity};
use crate::unwind::modules::{self, Module};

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
    match identities::of(index).unwrap_or_default().path {
        [] => stackspy_process::program_path().unwrap_or_default(),
        path => PathBuf::from(OsStr::from_bytes(path)),
    }
}

/// What a report says of a module, before its file is read.
fn info_of(index: u16) -> ModuleInfo {
    let Identity { build_id, checksum, .. } = identities::of(index).unwrap_or_default();
    let path = path_of(index).to_string_lossy().into_owned();
    ModuleInfo { path, build_id: hexadecimal(build_id), checksum, code: None }
}

/// Opens a file, if it is of the module's build.
pub(super) fn open_build(module: &ModuleInfo, path: &Path) -> Option<ElfFile> {
    let file = ElfFile::map(path).ok()?;
    let read = |part: Segment| {
        file.contents().get(part.file_offset as usize..)?.get(..part.bytes as usize)
    };
    let is_of_build = match module.checksum {
        Some(checksum) => identities::checksum(file.contents(), read) == Some(checksum),
        None => module.build_id.is_empty() || hexadecimal(file.build_id()) == module.build_id,
    };
    is_of_build.then_some(file)
}

/// Opens a module's file, unless that has been replaced by another build, and says where it is.
fn file_of(index: u16) -> Option<(ElfFile, PathBuf)> {
    let (given, info, path) = (identities::of(index)?.path, info_of(index), path_of(index));
    let open = |path: &Path| open_build(&info, path);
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
    let as_mapped = || os::mapped_file(identities::last_start(index)?);
    let from_start = startup::folder().join(&path);
    let mapped = path.is_relative().then(as_mapped).flatten();
    mapped.into_iter().chain([from_start, path]).find_map(|path| Some((open(&path)?, path)))
}

#[cfg(feature = "tasks")]
impl FunctionSearch {
    /// Opens the file of the module with this index.
    pub(crate) fn open(module: u16) -> Option<Self> {
        file_of(module).map(|(file, _)| Self(file))
    }
}

/// What naming takes besides the names: a unit's tables, and the pages of the file that are read.
const NAMING_BYTES: u64 = 6 << 20;
/// What the names of an address take, with the frames that a report makes of them.
const BYTES_OF_ADDRESS: u64 = 2 << 10;
/// The names of this many addresses take about 8 MiB. A module with more starts afresh.
const MOST_KEPT_ADDRESSES: usize = 25_000;

/// Names addresses, and keeps the names for later reports. No file stays open or mapped.
#[derive(Default)]
pub(super) struct Symbols {
    modules: HashMap<u16, NamedModule>,
    /// The modules that were loaded when this report first asked.
    loaded: Option<Vec<Module>>,
    /// The modules that this report has asked for.
    asked: Vec<u16>,
}

struct NamedModule {
    info: Arc<ModuleInfo>,
    names: KnownNames,
    /// What the module's files lack.
    lack: Option<Lack>,
    /// The names that hold for this report alone, since the files could not be read for it.
    stand_ins: KnownNames,
    /// The limit that kept this report from reading the files.
    shortage: Option<Shortage>,
}

impl Symbols {
    /// Names those of a report's distinct frames that no earlier report had.
    pub(super) fn learn(&mut self, frames: impl Iterator<Item = RawFrame>) {
        let mut new = BTreeMap::<u16, Vec<u64>>::new();
        for frame in frames {
            let place = match frame.decode() {
                Decoded::InModule { module, offset } => Some((module, offset)),
                Decoded::Absolute(address) | Decoded::NativeCall(address) => self.place_of(address),
                _ => None,
            };
            let Some((index, offset)) = place else { continue };
            if !self.modules.get(&index).is_some_and(|module| module.names.contains(offset)) {
                new.entry(index).or_default().push(offset);
            }
        }
        for (index, mut offsets) in new {
            offsets.sort_unstable();
            offsets.dedup();
            self.modules
                .entry(index)
                .or_insert_with(|| NamedModule::new(index))
                .learn(index, &offsets);
        }
    }

    /// The module and offset of an address whose module the capture did not know.
    fn place_of(&mut self, address: usize) -> Option<(u16, u64)> {
        let loaded = self.loaded.get_or_insert_with(modules::loaded);
        let module = loaded.iter().find(|module| module.range.contains(&address))?;
        Some((module.index, (address - module.bias) as u64))
    }

    /// The functions at an address that has been [learnt](Self::learn).
    pub(super) fn at_address(&mut self, address: usize) -> Vec<FrameData> {
        match self.place_of(address) {
            Some((index, offset)) => self.in_module(index, offset),
            None => {
                let name = "[generated code]".to_owned();
                vec![FrameData { name, origin: Origin::Marker, ..FrameData::default() }]
            }
        }
    }

    /// The functions at an offset that has been [learnt](Self::learn), inlined ones first.
    pub(super) fn in_module(&mut self, index: u16, offset: u64) -> Vec<FrameData> {
        if !self.asked.contains(&index) {
            self.asked.push(index);
        }
        let frames =
            self.modules.get(&index).and_then(|NamedModule { info, names, stand_ins, .. }| {
                names.get(info, offset).or_else(|| stand_ins.get(info, offset))
            });
        frames.unwrap_or_default()
    }

    /// Says what this report's modules lacked, and forgets what may not hold for the next.
    pub(super) fn end_report(&mut self) -> Option<Lack> {
        let asked = || self.asked.iter().filter_map(|index| self.modules.get(index));
        let shortage = asked().find_map(|module| module.shortage).map(Lack::Memory);
        let of_modules =
            identities::have_run_out().then_some(Lack::Modules { most: identities::MOST_MODULES });
        let lack =
            shortage.or(of_modules).or_else(|| asked().find_map(|module| module.lack.clone()));
        self.modules.retain(|_, module| {
            (module.stand_ins, module.shortage) = Default::default();
            module.names.count() <= MOST_KEPT_ADDRESSES
        });
        (self.loaded, self.asked) = Default::default();
        lack
    }

    pub(super) fn release(&mut self) {
        *self = Self::default();
    }
}

impl NamedModule {
    fn new(index: u16) -> Self {
        let info = Arc::new(info_of(index));
        let (names, lack, stand_ins, shortage) = Default::default();
        Self { info, names, lack, stand_ins, shortage }
    }

    fn learn(&mut self, index: u16, offsets: &[u64]) {
        if is_preloaded() {
            return self.leave_to_command(index, offsets);
        }
        let role = ModuleRole::of(&self.info, own_index() == Some(index));
        let opened = self.open(index, role, offsets.len());
        self.shortage = opened.as_ref().err().copied();
        let (files, names) = match opened {
            Ok(Some(files)) => (files, &mut self.names),
            Ok(None) if !matches!(role, ModuleRole::Program | ModuleRole::System) => {
                self.lack = Some(Lack::File { path: self.info.path.clone() });
                return self.name_without_file(index, offsets);
            }
            _ => {
                let info = ModuleInfo::clone(&self.info);
                (ModuleFiles::new(info, role, None, Path::new("")), &mut self.stand_ins)
            }
        };
        // The kernel's own module has no file, and the unwind tables of any other are in memory too.
        let start_in_memory = |offset: u64| {
            let module = modules::permanent(index)?;
            let start = eh_frame::function_start(&module, module.bias + offset as usize)?;
            Some((start - module.bias) as u64)
        };
        let unnamed = |offset| files.info.name_by_offset(start_in_memory(offset).unwrap_or(offset));
        files.look_up(offsets, &unnamed, &mut |offset, frames| names.insert(offset, &frames));
        // A file of split debug info that was missing before stays so for the names that are kept.
        let earlier = self.lack.take().filter(|lack| matches!(lack, Lack::SplitFile(_)));
        self.lack = files.lack().filter(|_| self.shortage.is_none()).or(earlier);
        self.info = files.info;
    }

    /// Names a library whose file is gone, by what it exports.
    fn name_without_file(&mut self, index: u16, offsets: &[u64]) {
        let is_system = ModuleRole::of(&self.info, false) == ModuleRole::System;
        let origin = if is_system { Origin::Library } else { Origin::Program };
        for (&offset, symbol) in offsets.iter().zip(modules::exported_names(index, offsets)) {
            let name = symbol.map_or_else(|| self.info.name_of_all(), |symbol| demangle(&symbol));
            let frame =
                FrameData { name, origin, author: Author::Dependency, ..FrameData::default() };
            self.stand_ins.insert(offset, &[frame]);
        }
    }

    /// Gives each offset a frame that the command will name. Our own library's offsets get none.
    fn leave_to_command(&mut self, index: u16, offsets: &[u64]) {
        if own_index() == Some(index) {
            return offsets.iter().for_each(|&offset| self.stand_ins.insert(offset, &[]));
        }
        let Some((file, path)) = file_of(index) else {
            return self.name_without_file(index, offsets);
        };
        let (path, code) = (path.to_string_lossy().into_owned(), file.code_segment());
        self.info = Arc::new(ModuleInfo { path, code, ..info_of(index) });
        for &offset in offsets {
            let frame =
                FrameData { name: self.info.name_by_offset(offset), ..FrameData::default() };
            self.stand_ins.insert(offset, &[frame]);
        }
    }

    /// The module's files; `None` if they cannot be read.
    fn open(
        &self,
        index: u16,
        role: ModuleRole,
        addresses: usize,
    ) -> Result<Option<ModuleFiles>, Shortage> {
        let memory = NAMING_BYTES + addresses as u64 * BYTES_OF_ADDRESS;
        let mapped_files = std::fs::metadata(&self.info.path).map_or(0, |file| file.len());
        Need { memory, mapped_files }.check()?;
        let Some((file, path)) = file_of(index) else { return Ok(None) };
        let info = ModuleInfo {
            path: path.to_string_lossy().into_owned(),
            ..ModuleInfo::clone(&self.info)
        };
        let files = ModuleFiles::new(info, role, Some(file), &path);
        if let decompressed @ 1.. = files.decompressed_bytes() {
            Need { memory: memory + decompressed, mapped_files: 0 }.check()?;
        }
        Ok(Some(files))
    }
}
