//! Names the addresses of one module from its files.

mod calls;
mod dependencies;
mod dwarf;
mod file;
mod function_names;
mod lines;
mod pages;
mod sections;
mod separate;
mod split;
mod table;
mod units;

use std::cell::OnceCell;
use std::path::Path;
use std::sync::Arc;

use hashbrown::{HashMap, HashSet};
use stackspy_model::{CodeAddress, FrameData, ModuleInfo, Origin, SourceSection, path, source};

use self::dwarf::{DebugInfo, Function};
pub(super) use self::file::{ElfFile, hexadecimal};
use self::pages::PageLimit;
pub(super) use self::table::SymbolTable;
use super::classify::origin_of;
use super::lack::Lack;

pub(super) fn demangle(name: &str) -> String {
    format!("{:#}", rustc_demangle::demangle(name))
}

/// Whose code a module holds.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ModuleRole {
    /// The module that has the user's Rust code.
    Program,
    /// libc, or the standard library.
    System,
    Other,
}

impl ModuleRole {
    pub(super) fn of(module: &ModuleInfo, is_program: bool) -> Self {
        const SYSTEM: [&str; 9] = [
            "libc.",
            "libc-",
            "libm.",
            "libpthread",
            "libgcc_s",
            "ld-",
            "libdl",
            "linux-vdso",
            "libstd-",
        ];
        match is_program {
            true => Self::Program,
            false if SYSTEM.iter().any(|start| module.file_name().starts_with(start)) => {
                Self::System
            }
            false => Self::Other,
        }
    }
}

/// The open files of one module.
pub(super) struct ModuleFiles {
    pub(super) info: Arc<ModuleInfo>,
    role: ModuleRole,
    /// The debug info of the module's own file, or of its debug file. `None` if no file could be
    /// read.
    debug: Option<DebugInfo>,
    /// The symbols of the file that `debug` was not read from, if there are two.
    more_symbols: Option<SymbolTable>,
    /// The name of a file of split debug info that was asked for in vain.
    missing_file: OnceCell<String>,
    dependencies: OnceCell<HashSet<String>>,
    start_of_libc: OnceCell<Option<u64>>,
}

impl ModuleFiles {
    /// Reads a module. `file` is the module's own or its debug file, and lies at `path`.
    pub(super) fn new(
        mut info: ModuleInfo,
        role: ModuleRole,
        file: Option<ElfFile>,
        path: &Path,
    ) -> Self {
        info.code = info.code.or_else(|| file.as_ref()?.code_segment());
        let stripped = file.as_ref().filter(|file| !file.has_debug_info());
        let separate = stripped
            .and_then(|file| separate::debug_file(file, path, Path::new(separate::SYSTEM_FOLDER)));
        let own = file.map(SymbolTable::new);
        let (debug, more_symbols) = match separate {
            // The system's debug info is large, and tells of nobody's code that reports show.
            Some((file, found)) if role != ModuleRole::System => {
                (Some(DebugInfo::open(SymbolTable::new(file), &found, path)), own)
            }
            separate => (
                own.map(|own| DebugInfo::open(own, path, path)),
                separate.map(|(file, _)| SymbolTable::new(file)),
            ),
        };
        let (missing_file, dependencies, start_of_libc) = Default::default();
        let info = Arc::new(info);
        Self { info, role, debug, more_symbols, missing_file, dependencies, start_of_libc }
    }

    /// Makes these the files of a module in a saved profile.
    #[cfg(feature = "symbol-files")]
    pub(super) fn stand_for(&mut self, module: Arc<ModuleInfo>) {
        if ModuleRole::of(&module, false) == ModuleRole::System {
            self.role = ModuleRole::System;
        }
        self.info = module;
    }

    fn tables(&self) -> impl Iterator<Item = &SymbolTable> {
        self.debug.iter().map(|debug| &debug.table).chain(&self.more_symbols)
    }

    fn files(&self) -> impl Iterator<Item = &ElfFile> {
        let more = self.more_symbols.iter().map(|table| &table.file);
        self.debug.iter().flat_map(DebugInfo::files).chain(more)
    }

    /// The bytes that compressed debug info takes while it is read.
    pub(super) fn decompressed_bytes(&self) -> u64 {
        self.debug.iter().flat_map(DebugInfo::files).map(ElfFile::decompressed_bytes).sum()
    }

    /// What the module has been found to lack, apart from lines.
    pub(super) fn lack(&self) -> Option<Lack> {
        match &self.debug {
            _ if self.role == ModuleRole::Program
                && !self.tables().any(|table| table.file.has_symbols()) =>
            {
                Some(Lack::Symbols { build_id: self.info.build_id.clone() })
            }
            Some(debug)
                if self.role != ModuleRole::System && debug.table.file.needs_decompressor() =>
            {
                Some(Lack::Decompressor)
            }
            _ => self.missing_file.get().cloned().map(Lack::SplitFile),
        }
    }

    /// Passes each of the sorted offsets to `receive`, with the functions there, inlined ones first.
    /// `unnamed` gives the name of one without a symbol, if the files do not tell where it starts.
    pub(super) fn look_up(
        &self,
        offsets: &[u64],
        unnamed: &dyn Fn(u64) -> String,
        receive: &mut dyn FnMut(u64, Vec<FrameData>),
    ) {
        let pages = PageLimit::new(self.files().collect());
        // Where the debug info lacks a closure's first line, that of its first address serves. Such an
        // address is looked up too, and comes before the closure's others.
        let start_of_closure =
            |offset| self.tables().find_map(|table| table.start_of_closure(offset));
        let starts = offsets.iter().filter_map(|&offset| start_of_closure(offset));
        let mut first_lines: HashMap<u64, Option<u32>> =
            starts.map(|start| (start, None)).collect();
        let mut all = Vec::from_iter(offsets.iter().chain(first_lines.keys()).copied());
        all.sort_unstable();
        all.dedup();
        let mut describe = |offset, mut functions: Vec<Function>| {
            if let Some((physical, start)) = functions.last_mut().zip(start_of_closure(offset)) {
                let line = first_lines.entry(start).or_default();
                *line = line.or(physical.section.as_ref().map(SourceSection::line));
                physical.first_line = physical.first_line.or(*line);
            }
            if offsets.binary_search(&offset).is_ok() {
                receive(offset, self.frames(offset, functions, unnamed));
            }
            pages.enforce();
        };
        match &self.debug {
            Some(debug) => {
                if let Some(missing) = debug.look_up(&all, &pages, &mut describe) {
                    self.missing_file.get_or_init(|| missing);
                }
            }
            None => offsets.iter().for_each(|&offset| describe(offset, Vec::new())),
        }
    }

    fn frames(
        &self,
        offset: u64,
        mut functions: Vec<Function>,
        unnamed: &dyn Fn(u64) -> String,
    ) -> Vec<FrameData> {
        if functions.is_empty() {
            functions.push(Function::default());
        }
        let physical = functions.len() - 1;
        let describe = |(at, function): (usize, Function)| {
            let is_described = function.name.is_some();
            let linked = |name: &String| rustc_demangle::try_demangle(name).is_ok();
            let name = match function.name {
                Some(name) if at < physical || linked(&name) => demangle(&name),
                bare => self.symbol(offset).or(bare).unwrap_or_else(|| {
                    let start = self.tables().find_map(|table| table.file.function_start(offset));
                    start.map_or_else(|| unnamed(offset), |start| self.info.name_by_offset(start))
                }),
            };
            let is_certain = |section: &SourceSection| {
                is_described && (section.line() != 0 || !path::has_module(&name))
            };
            let section = function
                .section
                .filter(|section| is_certain(section) || may_be_own_line(&name, section));
            let origin =
                origin_of(&name, section.as_ref(), self.is_libc(&name, section.as_ref(), offset));
            let type_argument =
                path::first_type_argument(function.instance.as_ref().unwrap_or(&name))
                    .filter(|_| origin == Origin::Library);
            FrameData {
                type_argument: type_argument.map(str::to_owned),
                is_dependency: origin == Origin::Program
                    && section.is_none()
                    && self.is_dependency(&name),
                closure_line: function.first_line.filter(|_| name.ends_with("{{closure}}")),
                name,
                origin,
                section,
                inlined: Some(at < physical),
                code: Some(CodeAddress { module: self.info.clone(), offset }),
                ..FrameData::default()
            }
        };
        functions.into_iter().enumerate().map(describe).collect()
    }

    fn symbol(&self, offset: u64) -> Option<String> {
        self.tables().find_map(|table| table.name(offset)).map(demangle)
    }

    fn is_libc(&self, name: &str, section: Option<&SourceSection>, offset: u64) -> bool {
        let is_linked_in = || {
            let start = self
                .start_of_libc
                .get_or_init(|| self.tables().find_map(SymbolTable::start_of_libc));
            // The linker moves libc's cold parts ahead, and their names are nearly all reserved
            // ones.
            start.is_some_and(|start| offset >= start || name.starts_with('_'))
        };
        let is_c = section.is_none_or(|section| !section.source().ends_with(".rs"))
            && !name.contains("::");
        self.role == ModuleRole::System
            || (self.role == ModuleRole::Program && is_c && is_linked_in())
    }

    fn is_dependency(&self, name: &str) -> bool {
        let crates = || self.tables().flat_map(|table| dependencies::crates(&table.file)).collect();
        match path::plain(name).split_once("::") {
            Some((root, _)) => self.dependencies.get_or_init(crates).contains(root),
            None => self.role == ModuleRole::Other,
        }
    }
}

/// Whether a line can be the named function's own. A line table alone gives the line of whatever
/// was inlined there, and code without a line gets the first file of its unit. Either may belong to
/// another function.
fn may_be_own_line(name: &str, section: &SourceSection) -> bool {
    let (file, path) = (section.source(), path::plain(name));
    match source::module(file) {
        _ if !file.ends_with(".rs") => true,
        Some(_) if source::is_library(file) => {
            path::is_library(&path) || path::may_be_library_impl(name)
        }
        Some(module) => module.split("::").next() == path.split("::").next(),
        None => source::in_library_layout(file).is_none() && !path::is_library(&path),
    }
}
