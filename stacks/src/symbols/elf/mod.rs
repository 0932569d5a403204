//! Names addresses from the files of their modules. [`own_name`] runs in the allocator hook.

mod dwarf;
mod table;

use std::path::PathBuf;
use std::sync::Arc;

use hashbrown::HashMap;
use once_cell::race::OnceBox;
use stackspy_process::ProcessLock;
use stackspy_report::model::path;
use stackspy_report::{CodeAddress, FrameData, ModuleInfo, Origin};

use self::dwarf::{DebugInfo, Function};
use self::table::SymbolTable;
use crate::RawFrame;
use crate::raw_frame::Decoded;
use crate::symbols::naming::origin_of;
use crate::unwind::modules::{self, Module};
use crate::unwind::rules;

/// The index and symbols of the module that stackspy is linked into, where the Rust code is.
static OWN: OnceBox<Option<(u16, SymbolTable)>> = OnceBox::new();

pub(crate) fn prepare_own() {
    // Parallel tests all start at once, and one of them doing the work is enough.
    static TURN: ProcessLock<()> = ProcessLock::new();
    if OWN.get().is_none() {
        let _turn = TURN.lock();
        OWN.get_or_init(|| {
            let own = modules::locate(modules::own_address());
            Box::new(own.and_then(|own| Some((own.index, SymbolTable::of_module(own.index)?))))
        });
    }
}

/// The demangled symbol of a frame in our own module, and whether its mangling is v0.
pub(crate) fn own_name(frame: RawFrame) -> Option<(String, bool)> {
    let (own, table) = OWN.get()?.as_ref()?;
    let Decoded::InModule { module, offset } = frame.decode() else { return None };
    let mangled = table.name(offset).filter(|_| module == *own)?;
    Some((demangle(mangled), mangled.starts_with("_R")))
}

fn demangle(name: &str) -> String {
    format!("{:#}", rustc_demangle::demangle(name))
}

/// What has been read of one module.
struct Opened {
    info: Arc<ModuleInfo>,
    debug: Option<DebugInfo>,
    /// The full symbols of a stripped system library, if its debug file is installed.
    detached: Option<SymbolTable>,
    /// Where it is loaded, if it stays.
    permanent: Option<Module>,
}

/// Names addresses, and keeps what it has read for the next report.
#[derive(Default)]
pub(crate) struct Symbols {
    opened: HashMap<u16, Opened>,
    /// The modules that were loaded when this report first asked.
    loaded: Option<Vec<Module>>,
}

impl Symbols {
    /// The functions at an address whose module the capture did not know.
    pub(crate) fn at_address(&mut self, address: usize) -> Vec<FrameData> {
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
    pub(crate) fn in_module(&mut self, index: u16, offset: u64) -> Vec<FrameData> {
        self.opened.entry(index).or_insert_with(|| Opened::new(index)).frames(offset)
    }

    /// Whether some module's debug info is compressed, and this build cannot read that.
    pub(crate) fn needs_decompressor(&self) -> bool {
        self.opened.values().flat_map(|opened| &opened.debug).any(DebugInfo::needs_decompressor)
    }

    /// Closes the files of modules that may be unloaded, since those may then be rewritten.
    pub(crate) fn end_report(&mut self) {
        self.opened.retain(|_, opened| opened.permanent.is_some());
        self.loaded = None;
    }

    pub(crate) fn release(&mut self) {
        *self = Self::default();
    }
}

impl Opened {
    fn new(index: u16) -> Self {
        let (path, build_id) = modules::identity(index).unwrap_or_default();
        let build_id: String = build_id.iter().map(|byte| format!("{byte:02x}")).collect();
        let path = match path {
            [] => {
                stackspy_process::program_path().unwrap_or_default().to_string_lossy().into_owned()
            }
            path => String::from_utf8_lossy(path).into_owned(),
        };
        let table = SymbolTable::of_module(index);
        let detached = build_id.split_at_checked(2).and_then(|(folder, file)| {
            table.as_ref().filter(|table| table.is_stripped())?;
            SymbolTable::open(&PathBuf::from(format!(
                "/usr/lib/debug/.build-id/{folder}/{file}.debug"
            )))
        });
        Self {
            info: Arc::new(ModuleInfo { path, build_id }),
            debug: table.map(DebugInfo::new),
            detached,
            permanent: modules::permanent(index),
        }
    }

    fn file_name(&self) -> &str {
        self.info.path.rsplit('/').next().unwrap_or_default()
    }

    fn frames(&self, offset: u64) -> Vec<FrameData> {
        const SYSTEM: [&str; 7] =
            ["libc.", "libc-", "libpthread", "libgcc_s", "ld-", "libdl", "linux-vdso"];
        let in_libc = SYSTEM.iter().any(|start| self.file_name().starts_with(start));
        let mut functions = self.debug.as_ref().map(|d| d.functions(offset)).unwrap_or_default();
        if functions.is_empty() {
            functions.push(Function { name: None, section: None, instance: None });
        }
        let physical = functions.len() - 1;
        let describe = |(at, function): (usize, Function)| {
            let linked = |name: &String| rustc_demangle::try_demangle(name).is_ok();
            let name = match function.name {
                Some(name) if at < physical || linked(&name) => demangle(&name),
                bare => self.symbol(offset).or(bare).unwrap_or_else(|| self.unnamed(offset)),
            };
            let origin = origin_of(&name, function.section.as_ref(), in_libc);
            let type_argument =
                path::first_type_argument(function.instance.as_ref().unwrap_or(&name))
                    .filter(|_| origin == Origin::Library);
            FrameData {
                type_argument: type_argument.map(str::to_owned),
                name,
                origin,
                section: function.section,
                inlined: Some(at < physical),
                code: Some(CodeAddress { module: self.info.clone(), offset }),
                ..FrameData::default()
            }
        };
        functions.into_iter().enumerate().map(describe).collect()
    }

    fn symbol(&self, offset: u64) -> Option<String> {
        let tables = self.debug.iter().map(|debug| &debug.table).chain(&self.detached);
        tables.filter_map(|table| table.name(offset)).map(demangle).next()
    }

    /// `module+0x1234`, with the offset of the function's start so that its samples add up.
    fn unnamed(&self, offset: u64) -> String {
        let start = self.permanent.as_ref().and_then(|module| {
            Some(rules::function_start(module, module.bias + offset as usize)? - module.bias)
        });
        format!("{}+{:#x}", self.file_name(), start.map_or(offset, |start| start as u64))
    }
}
