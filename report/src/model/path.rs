//! Reads demangled Rust function names, under legacy and v0 mangling alike.
//! Runs in the allocator hook too.

/// Byte offsets and characters of `text` that lie outside all brackets. The brackets that open
/// and close at the outermost level are included.
fn outermost(text: &str) -> impl Iterator<Item = (usize, char)> {
    let (mut depth, mut previous) = (0usize, ' ');
    text.char_indices().filter(move |&(_, character)| {
        let is_arrow = previous == '-' && character == '>';
        previous = character;
        match character {
            '<' | '(' | '[' => {
                depth += 1;
                depth == 1
            }
            '>' | ')' | ']' if !is_arrow => {
                depth = depth.saturating_sub(1);
                depth == 0
            }
            _ => depth == 0,
        }
    })
}

fn split_outermost<'a>(text: &'a str, separator: &str) -> Option<(&'a str, &'a str)> {
    let (at, _) = outermost(text).find(|&(at, _)| text[at..].starts_with(separator))?;
    Some((&text[..at], &text[at + separator.len()..]))
}

/// Splits `<inside>rest`.
fn split_angled(text: &str) -> Option<(&str, &str)> {
    text.strip_prefix('<')?;
    let (close, _) = outermost(text).nth(1)?;
    Some((text.get(1..close)?, text.get(close + 1..)?))
}

/// A type without references, `dyn` and generic arguments.
fn type_head(mut ty: &str) -> &str {
    while let Some(rest) =
        ["&", "mut ", "*const ", "*mut ", "dyn "].iter().find_map(|lead| ty.strip_prefix(lead))
    {
        ty = rest;
    }
    match ty.as_bytes().first() {
        Some(b'[') => "slice",
        Some(b'(') => "tuple",
        Some(b'<') => "_",
        _ => ty.split(['<', '(', ' ']).next().unwrap_or(ty).trim_end_matches(':'),
    }
}

/// The type and the trait of `<Type as Trait>::rest` or `<Type>::rest`.
fn qualifiers(name: &str) -> Option<(&str, Option<&str>, &str)> {
    let (inside, rest) = split_angled(name).filter(|(_, rest)| rest.starts_with("::"))?;
    Some(match split_outermost(inside, " as ") {
        Some((ty, tr)) => (type_head(ty), Some(type_head(tr)), rest),
        None => (type_head(inside), None, rest),
    })
}

/// The function's path without generic arguments, under the type or trait that tells its crate:
/// `<my::Id as core::clone::Clone>::clone` is `my::Id::clone`.
pub fn plain(name: &str) -> String {
    let (head, mut rest) = match qualifiers(name) {
        Some((ty, Some(tr), rest)) => {
            let trait_tells_more = !ty.contains("::") || (is_library(ty) && !is_library(tr));
            (if trait_tells_more { tr } else { ty }, rest)
        }
        Some((ty, None, rest)) => (ty, rest),
        None => ("", name),
    };
    let mut path = head.to_owned();
    // A name that starts with `<` and is no qualified path is not Rust's: it stays whole.
    while let Some(open) = rest.find('<').filter(|&open| open > 0) {
        let Some((inside, after)) = split_angled(&rest[open..]) else { break };
        path.push_str(rest[..open].trim_end_matches(':'));
        if let Some(header) = inside.strip_prefix("impl ") {
            let ty = split_outermost(header, " for ").map_or(header, |(_, ty)| ty);
            path.push_str("::");
            path.push_str(last_segment(type_head(ty)));
        }
        rest = after;
    }
    path + rest
}

/// What follows the last `::`.
pub fn last_segment(path: &str) -> &str {
    path.rsplit("::").next().unwrap_or(path)
}

/// Whether `path` starts with the whole segments of `prefix`.
pub fn has_prefix(path: &str, prefix: &str) -> bool {
    path.strip_prefix(prefix).is_some_and(|rest| rest.is_empty() || rest.starts_with("::"))
}

// Users name their test crates `alloc` and `test` too, so these two are told by their modules.
const ALLOC_MODULES: &str = "alloc borrow boxed bstr collections ffi fmt raw_vec rc slice str \
    string sync task vec wtf8";
const LIBTEST_ITEMS: &str = "__rust_begin_short_backtrace assert_test_result bench cli console \
    convert_benchmarks_to_tests event filter_tests fold_err formatters helpers make_owned_test \
    options run_test run_test_in_process run_tests stats term test_main test_main_static \
    test_main_with_exit_callback test_result time types";
const LIBRARY_CRATES: &str = "std core hashbrown __rustc panic_unwind compiler_builtins std_detect";
const PRIMITIVES: &str = "str slice tuple char bool u8 u16 u32 u64 usize i8 i16 i32 i64 isize";

/// Whether a [`plain`] path looks like the standard library, libtest or hashbrown.
pub fn is_library(path: &str) -> bool {
    let listed = |list: &str, word: &str| list.split(' ').any(|listed| listed == word);
    let mut segments = path.split("::");
    match (segments.next(), segments.next()) {
        (Some("alloc"), Some(module)) => listed(ALLOC_MODULES, module),
        (Some("test"), Some(item)) => listed(LIBTEST_ITEMS, item),
        (Some(root), Some(_)) => listed(LIBRARY_CRATES, root) || listed(PRIMITIVES, root),
        (Some(symbol), None) => matches!(symbol, "_start" | "main" | "__rust_try"),
        (None, _) => false,
    }
}

/// Whether a v0 name may be the library's code although its type is not the library's, as
/// `<my::Id as ToString>::to_string` is.
pub fn may_be_library_impl(name: &str) -> bool {
    matches!(qualifiers(name), Some((_, Some(tr), _)) if is_library(tr))
}

/// Whether a source path lies in the standard library or hashbrown.
pub fn is_library_source(path: &str) -> bool {
    let path = path.replace('\\', "/");
    ["/rustc/", "/rust/deps/", "library/core/", "library/alloc/", "library/std/"]
        .iter()
        .any(|start| path.starts_with(start))
        || path.contains("/lib/rustlib/src/rust/library/")
        || package_source(&path).is_some_and(|(package, _)| package == "hashbrown")
}

/// Splits `…/name-1.2.3/src/file.rs` into the package's name and the path from its folder on.
pub fn package_source(path: &str) -> Option<(&str, &str)> {
    let folder_end = path.rfind("/src/")?;
    let folder_start = path[..folder_end].rfind('/').map_or(0, |slash| slash + 1);
    let folder = &path[folder_start..folder_end];
    let is_version = |text: &str| {
        let mut parts = text.splitn(3, '.');
        parts.by_ref().take(2).all(|part| part.parse::<u32>().is_ok()) && parts.next().is_some()
    };
    let (dash, _) = folder.match_indices('-').find(|&(at, _)| is_version(&folder[at + 1..]))?;
    Some((&folder[..dash], &path[folder_start..]))
}

/// The module that a dependency's source file holds by convention: `serde_json::de`.
pub fn module_of_source(path: &str) -> Option<String> {
    let (package, inside) = package_source(path)?;
    let (_, file) = inside.split_once("/src/")?;
    let modules = file.trim_end_matches(".rs").split('/').filter(|m| !matches!(*m, "lib" | "mod"));
    Some(modules.fold(package.replace('-', "_"), |path, module| path + "::" + module))
}

/// The first generic argument in `push<u32, Global>` or `<Vec<u32>>::push`.
pub fn first_type_argument(name: &str) -> Option<&str> {
    let (_, open) = name.split_at(name.get(1..)?.find('<')? + 1);
    let (arguments, _) = split_angled(open)?;
    Some(split_outermost(arguments, ",").map_or(arguments, |(first, _)| first))
}

/// A type without module paths and default allocators: `Vec<String>`.
pub fn short_type(ty: &str) -> String {
    let is_path = |c: char| c.is_alphanumeric() || matches!(c, '_' | ':' | '{' | '}' | '#');
    let short: String = ty.split_inclusive(|c| !is_path(c)).map(last_segment).collect();
    short.replace(", Global>", ">")
}

/// Whether the last segment names a closure.
pub fn is_closure(path: &str) -> bool {
    last_segment(path).starts_with('{')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_manglings_give_the_same_plain_path() {
        for (name, expected) in [
            ("alloc::vec::Vec<T,A>::push", "alloc::vec::Vec::push"),
            ("<alloc::vec::Vec<u32>>::push", "alloc::vec::Vec::push"),
            ("my::f::<[u8; 2]>", "my::f"),
            ("my::f::<fn() -> u8>::{closure#0}", "my::f::{closure#0}"),
            ("<my::Id as core::clone::Clone>::clone", "my::Id::clone"),
            ("<&mut my::De<R> as serde::De>::any", "my::De::any"),
            ("<alloc::vec::Vec<T> as my::Parse>::parse", "my::Parse::parse"),
            ("<T as alloc::string::ToString>::to_string", "alloc::string::ToString::to_string"),
            ("my::de::<impl serde::De for my::Value>::de", "my::de::Value::de"),
            ("<anonymous>", "<anonymous>"),
            ("operator<", "operator<"),
        ] {
            assert_eq!(plain(name), expected);
        }
    }

    #[test]
    fn prefixes_are_whole_segments() {
        assert!(has_prefix("serde::de::any", "serde"));
        assert!(!has_prefix("serde_json::de::any", "serde"));
    }

    #[test]
    fn a_users_crate_named_alloc_or_test_is_not_the_library() {
        assert!(is_library("alloc::vec::Vec::push") && is_library("test::run_test"));
        assert!(!is_library("alloc::parses_email") && !is_library("test::parses_email"));
    }

    #[test]
    fn a_dependencys_file_tells_its_module() {
        let module = module_of_source("/cargo/src/x/regex-syntax-0.8.5-rc.1/src/ast/mod.rs");
        assert_eq!(module.as_deref(), Some("regex_syntax::ast"));
        assert_eq!(module_of_source("/home/me/my-app/src/main.rs"), None);
    }

    #[test]
    fn element_types_lose_their_paths() {
        let name =
            "push<alloc::vec::Vec<(u8, my::Id), alloc::alloc::Global>, alloc::alloc::Global>";
        assert_eq!(first_type_argument(name).map(short_type).as_deref(), Some("Vec<(u8, Id)>"));
        assert_eq!(first_type_argument("<alloc::vec::Vec<u32>>::push"), Some("u32"));
    }
}
