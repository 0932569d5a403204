//! Decides whose code a function of a module is.

use std::cell::OnceCell;

use hashbrown::HashSet;
use stackspy_model::{Author, ModuleInfo, Origin, SourceSection, path, source};

use super::dependencies;
use super::mangling::Mangling;
use super::namesake::Namesake;
use super::table::SymbolTable;
use crate::symbols::classify::origin_of;

/// Whose code a module holds.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::symbols) enum ModuleRole {
    /// The module that has the user's code.
    Program,
    /// libc, or the standard library of Rust or C++.
    System,
    /// Any other library that lies among the system's.
    Installed,
    Other,
}

impl ModuleRole {
    pub(in crate::symbols) fn of(module: &ModuleInfo, is_program: bool) -> Self {
        const SYSTEM: [&str; 12] = [
            "libc.",
            "libc-",
            "libm.",
            "libpthread",
            "libgcc_s",
            "ld-",
            "libdl",
            "linux-vdso",
            "libstd-",
            "libstdc++.",
            "libc++.",
            "libc++abi.",
        ];
        const FOLDERS: [&str; 3] = ["/lib", "/usr/lib", "/usr/local/lib"];
        if is_program {
            Self::Program
        } else if SYSTEM.iter().any(|start| module.file_name().starts_with(start)) {
            Self::System
        } else if FOLDERS.iter().any(|start| module.path.starts_with(start)) {
            Self::Installed
        } else {
            Self::Other
        }
    }
}

/// A function, as far as it has been named.
pub(super) struct Subject<'a> {
    pub(super) offset: u64,
    /// The name that the build has for the function, which may be mangled.
    pub(super) symbol: &'a str,
    pub(super) name: &'a str,
    pub(super) section: Option<&'a SourceSection>,
}

/// What a module's files tell of its authors. Each part is read when it is first needed.
pub(super) struct Ownership {
    pub(super) role: ModuleRole,
    has_rust: OnceCell<bool>,
    dependencies: OnceCell<HashSet<String>>,
    start_of_libc: OnceCell<Option<u64>>,
    namesake: OnceCell<Option<Namesake>>,
}

impl Ownership {
    pub(super) fn new(role: ModuleRole) -> Self {
        let (has_rust, dependencies, start_of_libc, namesake) = Default::default();
        Self { role, has_rust, dependencies, start_of_libc, namesake }
    }

    /// Whether the module has any Rust code. One whose files cannot be read is taken to.
    pub(super) fn has_rust(&self, tables: &[&SymbolTable]) -> bool {
        let find = || tables.is_empty() || tables.iter().any(|table| table.file.has_rust());
        *self.has_rust.get_or_init(find)
    }

    pub(super) fn judge(&self, function: &Subject, tables: &[&SymbolTable]) -> (Origin, Author) {
        match self.is_library(function, tables) {
            true => (Origin::Library, Author::Unknown),
            false => (Origin::Program, self.author(function, tables)),
        }
    }

    fn is_library(&self, function: &Subject, tables: &[&SymbolTable]) -> bool {
        let Subject { symbol, name, section, .. } = *function;
        if self.is_libc(function, tables) {
            return true;
        }
        if section.is_none() && Mangling::of(symbol) == Mangling::Cpp {
            return path::is_cpp_library(name);
        }
        let is_users_after_all = || match name {
            "main" => !self.has_rust(tables),
            _ => {
                let path = path::plain(name);
                let find = || tables.iter().find_map(|table| Namesake::of(table));
                (path.starts_with("alloc::") || path.starts_with("test::"))
                    && self
                        .namesake
                        .get_or_init(find)
                        .as_ref()
                        .is_some_and(|it| it.has(symbol, &path))
            }
        };
        origin_of(name, section, false) == Origin::Library
            && !(section.is_none() && is_users_after_all())
    }

    fn is_libc(&self, function: &Subject, tables: &[&SymbolTable]) -> bool {
        let Subject { offset, name, section, .. } = *function;
        let is_linked_in = || {
            let find = || tables.iter().find_map(|table| table.start_of_libc());
            // The linker moves libc's cold parts ahead, and their names are nearly all reserved
            // ones.
            self.start_of_libc
                .get_or_init(find)
                .is_some_and(|start| offset >= start || name.starts_with('_'))
        };
        let is_c = section.is_none_or(|section| !section.source().ends_with(".rs"))
            && !name.contains("::");
        self.role == ModuleRole::System
            || (self.role == ModuleRole::Program && is_c && is_linked_in())
    }

    fn author(&self, function: &Subject, tables: &[&SymbolTable]) -> Author {
        let path = path::plain(function.name);
        let is_listed = |root: &str| {
            let crates =
                || tables.iter().flat_map(|table| dependencies::crates(&table.file)).collect();
            self.dependencies.get_or_init(crates).contains(root)
        };
        match (self.role, function.section, path.split_once("::")) {
            (ModuleRole::Installed, ..) => Author::Dependency,
            (_, Some(_), _) => Author::Unknown,
            (_, None, Some((root, _))) if is_listed(root) => Author::Dependency,
            (ModuleRole::Other, None, None) => Author::Dependency,
            (ModuleRole::Program, None, None) if !self.has_rust(tables) => Author::User,
            _ => Author::Unknown,
        }
    }
}

/// Whether a line can be the named function's own. A line table alone gives the line of whatever
/// was inlined there, and code without a line gets the first file of its unit. Either may belong to
/// another function.
pub(super) fn may_be_own_line(name: &str, section: &SourceSection) -> bool {
    let file = section.source();
    match source::module(file) {
        _ if !file.ends_with(".rs") => true,
        Some(_) if source::is_library(file) => {
            path::is_library_name(name) || path::may_be_library_impl(name)
        }
        Some(module) => module.split("::").next() == path::plain(name).split("::").next(),
        None => source::in_library_layout(file).is_none() && !path::is_library_name(name),
    }
}
