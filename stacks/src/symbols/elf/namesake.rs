//! Tells a user's crate called `alloc` or `test` from the library's, where no source file does.
//!
//! The library comes compiled with v0 mangling, in which each crate has an id. So the program's own
//! symbols tell the library's id, and its modules.

use hashbrown::HashSet;

use super::table::SymbolTable;

/// Each such crate, with a path that only the library's has.
const CRATES: [(&str, &str); 2] = [("alloc", "raw_vec::"), ("test", "test_main")];

/// The program's own crate, which has the name of one of the library's.
pub(super) struct Namesake {
    name: &'static str,
    /// What the paths of the library's crate start with, as in `alloc[1f2e]::`.
    library_root: Option<String>,
    library_modules: HashSet<String>,
}

/// The root with its id, and the rest, of each path in a v0 name that starts with this crate.
fn paths_in<'a>(name: &'a str, crate_name: &str) -> Vec<(&'a str, &'a str)> {
    let starts =
        name.match_indices(&format!("{crate_name}[")).map(|(at, _)| at).collect::<Vec<_>>();
    let is_whole_word =
        |&at: &usize| !name[..at].ends_with(|c: char| c.is_alphanumeric() || c == '_');
    let split = |at: usize| Some(name[at..].split_at(name[at..].find("]::")? + 3));
    starts.into_iter().filter(is_whole_word).filter_map(split).collect()
}

fn first_segment(path: &str) -> &str {
    path.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap_or_default()
}

/// The last segment of a mangled `main`.
const MAIN: &str = "4main";

impl Namesake {
    /// The crate that has the program's `main`, if it is such a one.
    pub(super) fn of(table: &SymbolTable) -> Option<Self> {
        let (_, texts) = table.file.loaded_section(".strtab")?;
        // The texts are searched once, since that is slow when unoptimised.
        let ends = Vec::from_iter(memchr::memmem::find_iter(texts, MAIN).map(|at| at + MAIN.len()));
        let has_main = |name: &str| {
            let (mangled, main) = (format!("{}{name}{MAIN}", name.len()), format!("{name}::main"));
            let is_main = |symbol: &str| {
                symbol.contains(&mangled)
                    && format!("{:#}", rustc_demangle::demangle(symbol)) == main
            };
            ends.iter().any(|&end| texts[..end].ends_with(mangled.as_bytes()))
                && table.names().any(is_main)
        };
        let (name, only_in_library) = CRATES.into_iter().find(|(name, _)| has_main(name))?;
        let with_ids = table.names().filter(|symbol| symbol.starts_with("_R"));
        let with_ids = Vec::from_iter(with_ids.map(|it| rustc_demangle::demangle(it).to_string()));
        let paths = Vec::from_iter(with_ids.iter().flat_map(|symbol| paths_in(symbol, name)));
        let library_root =
            paths.iter().find(|(_, rest)| rest.starts_with(only_in_library)).map(|it| it.0);
        let of_library = paths.iter().filter(|(root, _)| Some(*root) == library_root);
        let library_modules = of_library.map(|(_, rest)| first_segment(rest).to_owned()).collect();
        Some(Self { name, library_root: library_root.map(str::to_owned), library_modules })
    }

    /// Whether a function with this symbol and plain path is in the user's crate.
    pub(super) fn has(&self, symbol: &str, path: &str) -> bool {
        let Some(inside) = path.strip_prefix(self.name).and_then(|it| it.strip_prefix("::")) else {
            return false;
        };
        let name = rustc_demangle::demangle(symbol).to_string();
        match paths_in(&name, self.name).first() {
            Some((root, _)) => Some(*root) != self.library_root.as_deref(),
            // The library's generic functions are compiled with the program, and get its mangling.
            None => {
                !self.library_modules.contains(first_segment(inside))
                    && !["<T", "<K"].iter().any(|parameter| name.contains(parameter))
            }
        }
    }
}
