//! Tells from a source file's path whose code it holds. Windows parts a path with either slash.

/// The folders of Rust's `library` whose code reaches programs.
const LIBRARY_CRATES: [&str; 8] =
    ["core", "alloc", "std", "test", "panic_unwind", "panic_abort", "backtrace", "stdarch"];

/// Unoptimised, an array of the two would be a far slower pattern.
fn is_slash(character: char) -> bool {
    matches!(character, '/' | '\\')
}

/// Each folder's name, with the path from that folder on.
fn folders(path: &str) -> impl DoubleEndedIterator<Item = (&str, &str)> {
    let starts = path.match_indices(is_slash).map(|(at, _)| at + 1);
    [0].into_iter().chain(starts).filter_map(|start| {
        let (name, _) = path[start..].split_once(is_slash)?;
        Some((name, &path[start..]))
    })
}

/// What follows the first folder.
fn inside(path: &str) -> &str {
    path.split_once(is_slash).map_or("", |(_, rest)| rest)
}

fn first_folder(path: &str) -> &str {
    path.split(is_slash).next().unwrap_or_default()
}

/// `core/src/cmp.rs`, if the path is laid out like Rust's own sources, wherever those lie.
pub fn in_library_layout(path: &str) -> Option<&str> {
    let libraries = folders(path).filter(|&(name, _)| name == "library");
    libraries
        .map(|(_, rest)| inside(rest))
        .find(|rest| LIBRARY_CRATES.contains(&first_folder(rest)))
}

/// Whether the path alone proves that it lies in hashbrown, or in the standard library of Rust or C++.
pub fn is_library(path: &str) -> bool {
    // Rustup has `/rustc/HASH` and `rustlib/src/rust`; distributions have `rustc-1.96.0`,
    // `rustc-1.96.0-src` or `rust-1.96.0`.
    let is_rusts = |inner: &str| {
        let mut outer = path[..path.len() - inner.len()].rsplit(is_slash).skip(2);
        let root = outer.next().unwrap_or("rust");
        root == "rust" || matches!(without_version(root), Some("rust" | "rustc"))
    };
    matches!(
        path.split(is_slash).take(3).collect::<Vec<_>>()[..],
        ["", "rustc", _] | ["", "rust", "deps"]
    ) || in_library_layout(path).is_some_and(is_rusts)
        || in_dependency(path).is_some_and(|(package, _)| package == "hashbrown")
        || folders(path).any(|(name, _)| name == "libstdc++-v3")
        || (path.contains("/include/") && path.contains("/c++/"))
}

/// The name in `name-1.2.3`.
fn without_version(folder: &str) -> Option<&str> {
    let is_version = |text: &str| {
        let mut parts = text.splitn(3, '.');
        parts.by_ref().take(2).all(|part| part.parse::<u32>().is_ok()) && parts.next().is_some()
    };
    let (dash, _) = folder.match_indices('-').find(|&(at, _)| is_version(&folder[at + 1..]))?;
    Some(&folder[..dash])
}

/// The package's name and the path from its folder on, if the file is where Cargo keeps
/// dependencies: in a registry, a git checkout, or `vendor`.
pub fn in_dependency(path: &str) -> Option<(&str, &str)> {
    let stored = folders(path).find_map(|(store, rest)| in_store(store, inside(rest)));
    stored.or_else(|| {
        // A remapped path may keep no more than the package's folder.
        let packages = folders(path).rev().filter(|&(_, rest)| first_folder(inside(rest)) == "src");
        packages.filter_map(|(folder, rest)| Some((without_version(folder)?, rest))).next()
    })
}

fn in_store<'a>(store: &str, rest: &'a str) -> Option<(&'a str, &'a str)> {
    match (store, first_folder(rest)) {
        ("registry", "src") => {
            let package = inside(inside(rest));
            Some((without_version(first_folder(package))?, package))
        }
        ("git", "checkouts") => {
            let checkout = inside(rest);
            Some((first_folder(checkout).rsplit_once('-')?.0, checkout))
        }
        ("vendor", name) if first_folder(inside(rest)) == "src" => {
            Some((without_version(name).unwrap_or(name), rest))
        }
        _ => None,
    }
}

/// The module that a file of the library or of a dependency holds by convention: `serde_json::de`.
pub fn module(path: &str) -> Option<String> {
    let of_library = in_library_layout(path).filter(|_| is_library(path));
    let of_library = of_library.map(|inner| (first_folder(inner), inner));
    let (package, inner) = of_library.or_else(|| in_dependency(path))?;
    let (_, from_src) = folders(inner).find(|&(name, _)| name == "src")?;
    let modules = inside(from_src).strip_suffix(".rs")?.split(is_slash);
    let modules = modules.filter(|module| !matches!(*module, "lib" | "mod"));
    Some(modules.fold(package.replace('-', "_"), |path, module| path + "::" + module))
}

/// A dependency's path from its package on, and the standard library's from its crate on.
pub fn without_store(path: &str) -> &str {
    let of_library = in_library_layout(path).filter(|_| is_library(path));
    of_library.or_else(|| Some(in_dependency(path)?.1)).unwrap_or(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_library_is_known_wherever_a_toolchain_keeps_it() {
        for path in [
            "/rustc/59807616e/library/alloc/src/vec/mod.rs",
            "/rustc/59807616e\\library\\alloc\\src\\vec\\mod.rs",
            "library/alloc/src/vec/mod.rs",
            "/home/me/.rustup/toolchains/x/lib/rustlib/src/rust/library/alloc/src/vec/mod.rs",
            "C:\\rustup\\x\\lib\\rustlib\\src\\rust\\library\\alloc\\src\\vec\\mod.rs",
            "/usr/src/rustc-1.96.0/library/alloc/src/vec/mod.rs",
            "/builddir/build/BUILD/rustc-1.96.0-src/library/alloc/src/vec/mod.rs",
        ] {
            assert!(is_library(path), "{path}");
            assert_eq!(module(path).as_deref(), Some("alloc::vec"), "{path}");
        }
        assert!(is_library("/usr/src/rustc-1.96.0/vendor/hashbrown/src/raw/mod.rs"));
        assert!(is_library("/rust/deps/addr2line-0.25.1/src/lib.rs"));
        assert!(!is_library("/home/me/books/library/core/src/lib.rs"));
    }

    #[test]
    fn a_dependency_is_known_in_each_of_cargos_stores() {
        for path in [
            "/cargo/registry/src/index-1949/regex-syntax-0.8.5-rc.1/src/ast/mod.rs",
            "C:\\cargo\\registry\\src\\index-1949\\regex-syntax-0.8.5\\src\\ast\\mod.rs",
            "/cargo/git/checkouts/regex-syntax-5a2c1f/9d3e7b1/src/ast/mod.rs",
            "vendor/regex-syntax/src/ast/mod.rs",
            "/remapped/regex-syntax-0.8.5/src/ast/mod.rs",
        ] {
            assert_eq!(module(path).as_deref(), Some("regex_syntax::ast"), "{path}");
            assert!(without_store(path).starts_with("regex-syntax"), "{path}");
        }
        let c_file = "/cargo/registry/src/index-1949/libz-sys-1.1.0/zlib/crc32.c";
        assert_eq!(in_dependency(c_file), Some(("libz-sys", "libz-sys-1.1.0/zlib/crc32.c")));
        for path in ["/home/me/my-app/src/main.rs", "src/vendor/mod.rs", "src/vendor/a/b.rs", ""] {
            assert_eq!(in_dependency(path), None);
        }
    }
}
