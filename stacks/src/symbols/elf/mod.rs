//! Names the addresses of one module from its files.

mod calls;
mod dependencies;
mod dwarf;
mod file;
mod function_names;
mod lines;
mod mangling;
mod namesake;
mod ownership;
mod pages;
mod radix_sort;
#[cfg(all(feature = "tasks", target_os = "linux"))]
pub(super) mod search;
mod sections;
mod separate;
mod split;
mod table;
mod units;

use std::cell::OnceCell;
use std::path::Path;
use std::sync::Arc;

use hashbrown::HashMap;
use stackspy_model::{CodeAddress, FrameData, ModuleInfo, Origin, SourceSection, path};

use self::dwarf::{DebugInfo, Function};
pub(super) use self::file::{ElfFile, hexadecimal};
use self::mangling::Mangling;
pub(super) use self::mangling::demangle;
pub(super) use self::ownership::ModuleRole;
use self::ownership::{Ownership, Subject, may_be_own_line};
use self::pages::PageLimit;
pub(super) use self::table::SymbolTable;
use super::lack::Lack;

/// The open files of one module.
pub(super) struct ModuleFiles {
    pub(super) info: Arc<ModuleInfo>,
    ownership: Ownership,
    /// The debug info of the module's own file, or of its debug file. `None` if no file could be
    /// read.
    debug: Option<DebugInfo>,
    /// The symbols of the file that `debug` was not read from, if there are two.
    more_symbols: Option<SymbolTable>,
    /// The name of a file of split debug info that was asked for in vain.
    missing_file: OnceCell<String>,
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
        let (info, ownership) = (Arc::new(info), Ownership::new(role));
        Self { info, ownership, debug, more_symbols, missing_file: OnceCell::new() }
    }

    /// Makes these the files of a module in a saved profile.
    #[cfg(feature = "symbol-files")]
    pub(super) fn stand_for(&mut self, module: Arc<ModuleInfo>) {
        if ModuleRole::of(&module, false) == ModuleRole::System {
            self.ownership.role = ModuleRole::System;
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

    /// What the module has been found to lack, apart from the lines of Rust's frames.
    pub(super) fn lack(&self) -> Option<Lack> {
        let (role, tables) = (self.ownership.role, Vec::from_iter(self.tables()));
        let is_foreign = || !self.ownership.has_rust(&tables);
        if role == ModuleRole::Program && !tables.iter().any(|table| table.file.has_symbols()) {
            let build_id = self.info.build_id.clone();
            return Some(if is_foreign() {
                Lack::ForeignSymbols { build_id }
            } else {
                Lack::Symbols { build_id }
            });
        }
        match self.debug.as_ref().map(|debug| &debug.table.file) {
            Some(file) if role != ModuleRole::System && file.needs_decompressor() => {
                Some(Lack::Decompressor)
            }
            Some(file) if role == ModuleRole::Program && !file.has_debug_info() && is_foreign() => {
                Some(Lack::ForeignLines)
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
        let tables = Vec::from_iter(self.tables());
        let describe = |(at, function): (usize, Function)| {
            let is_described = function.name.is_some();
            let symbol = match function.name {
                Some(name) if at < physical || Mangling::of(&name) != Mangling::None => name,
                bare => self.symbol(offset, bare).unwrap_or_else(|| {
                    let start = self.tables().find_map(|table| table.file.function_start(offset));
                    start.map_or_else(|| unnamed(offset), |start| self.info.name_by_offset(start))
                }),
            };
            let name = demangle(&symbol);
            let is_certain = |section: &SourceSection| {
                is_described && (section.line() != 0 || !path::has_module(&name))
            };
            let section = function
                .section
                .filter(|section| is_certain(section) || may_be_own_line(&name, section));
            let subject =
                Subject { offset, symbol: &symbol, name: &name, section: section.as_ref() };
            let (origin, author) = self.ownership.judge(&subject, &tables);
            let type_argument =
                path::first_type_argument(function.instance.as_ref().unwrap_or(&name))
                    .filter(|_| origin == Origin::Library);
            FrameData {
                type_argument: type_argument.map(str::to_owned),
                closure_line: function.first_line.filter(|_| name.ends_with("{{closure}}")),
                name,
                origin,
                author,
                section,
                inlined: Some(at < physical),
                code: Some(CodeAddress { module: self.info.clone(), offset }),
                ..FrameData::default()
            }
        };
        functions.into_iter().enumerate().map(describe).collect()
    }

    /// The symbol of the function at an offset, or else its bare name. That name also serves where the
    /// symbol only adds the mark of a part or a copy, as `parse.cold` does.
    fn symbol(&self, offset: u64, bare: Option<String>) -> Option<String> {
        match (self.tables().find_map(|table| table.name(offset)), bare) {
            (Some(symbol), Some(bare)) if symbol.split('.').next() == Some(&bare) => Some(bare),
            (symbol, bare) => symbol.map(str::to_owned).or(bare),
        }
    }
}
