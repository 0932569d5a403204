//! Reads demangled Rust function names, under legacy and v0 mangling alike.
//! Runs in the allocator hook too.

use std::borrow::Cow;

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

/// How many methods a type may lie in. Names come from files too, and each level takes stack.
const MOST_NESTED: usize = 4;

/// A path without generic arguments, and whose it is. The path alone does not tell the library's
/// `<str>::len` from a function of a crate called `str`, as `tests/str.rs` is.
struct Item<'a> {
    path: Cow<'a, str>,
    is_library: bool,
}

impl<'a> Item<'a> {
    fn of_library(path: &'a str) -> Self {
        Self { path: path.into(), is_library: true }
    }

    fn of_type(path: &'a str) -> Self {
        Self { path: path.into(), is_library: listed(PRIMITIVES, path) || in_library_crate(path) }
    }
}

/// A type without references, `dyn` and generic arguments. One that a method declares is spelt
/// `<my::Id>::method::Type`; `depth` counts such methods so far.
fn type_head(mut ty: &str, depth: usize) -> Item<'_> {
    while let Some(rest) =
        ["&", "mut ", "*const ", "*mut ", "dyn "].iter().find_map(|lead| ty.strip_prefix(lead))
    {
        ty = rest;
    }
    match ty.as_bytes().first() {
        Some(b'[') => Item::of_library("slice"),
        Some(b'(') => Item::of_library("tuple"),
        Some(b'<') if depth == MOST_NESTED => Item::of_type("_"),
        Some(b'<') => {
            let without_bounds = split_outermost(ty, " ").map_or(ty, |(first, _)| first);
            function_at(without_bounds, depth + 1)
        }
        _ => Item::of_type(ty.split(['<', '(', ' ']).next().unwrap_or(ty).trim_end_matches(':')),
    }
}

/// The type and the trait of `<Type as Trait>::rest` or `<Type>::rest`.
fn qualifiers(name: &str) -> Option<(&str, Option<&str>, &str)> {
    let (inside, rest) = split_angled(name).filter(|(_, rest)| rest.starts_with("::"))?;
    Some(match split_outermost(inside, " as ") {
        Some((ty, tr)) => (ty, Some(tr), rest),
        None => (inside, None, rest),
    })
}

/// The function's path without generic arguments, under the type or trait that tells its crate:
/// `<my::Id as core::clone::Clone>::clone` is `my::Id::clone`.
pub fn plain(name: &str) -> String {
    function_at(name, 0).path.into_owned()
}

fn function_at(name: &str, depth: usize) -> Item<'static> {
    let (owner, mut rest) = match qualifiers(name) {
        Some((ty, Some(tr), rest)) => {
            let (ty, tr) = (type_head(ty, depth), type_head(tr, depth));
            let trait_tells_more = !ty.path.contains("::") || (ty.is_library && !tr.is_library);
            (if trait_tells_more { tr } else { ty }, rest)
        }
        // Only the library can give a pointer methods of its own, whatever that points to.
        Some((ty, None, rest)) if ty.starts_with('*') => (Item::of_library("core::ptr"), rest),
        Some((ty, None, rest)) => (type_head(ty, depth), rest),
        None => (Item { path: "".into(), is_library: in_library_crate(name) }, name),
    };
    let mut path = owner.path.into_owned();
    // A name that starts with `<` and is no qualified path is not Rust's: it stays whole.
    while let Some(open) = rest.find('<').filter(|&open| open > 0) {
        let Some((inside, after)) = split_angled(&rest[open..]) else { break };
        path.push_str(rest[..open].trim_end_matches(':'));
        if let Some(header) = inside.strip_prefix("impl ") {
            let ty = split_outermost(header, " for ").map_or(header, |(_, ty)| ty);
            path.push_str("::");
            path.push_str(last_segment(&type_head(ty, depth).path));
        }
        rest = after;
    }
    Item { path: (path + rest).into(), is_library: owner.is_library }
}

/// The [`plain`] path in the one spelling that all manglings and platforms share.
pub fn canonical(name: &str) -> String {
    let path = plain(&with_impl_as_qualifier(name));
    let segments = path.split("::").filter(|segment| !segment.starts_with("{impl#"));
    let segments = segments.map(|name| if is_closure(name) { "{{closure}}" } else { name });
    segments.collect::<Vec<_>>().join("::")
}

/// Legacy mangling writes `module::<impl Trait for Type>::f` where v0 has `<Type as Trait>::f`.
fn with_impl_as_qualifier(name: &str) -> Cow<'_, str> {
    let angled = name.find("::<impl ").and_then(|at| split_angled(&name[at + 2..]));
    let Some((inside, rest)) = angled.filter(|_| !name.starts_with('<')) else {
        return name.into();
    };
    let header = inside.trim_start_matches("impl ");
    match split_outermost(header, " for ") {
        Some((tr, ty)) => format!("<{ty} as {tr}>{rest}").into(),
        None => format!("<{header}>{rest}").into(),
    }
}

/// Respells a name from MSVC's debug info, such as `app::impl$4::parse::closure$0`, as DWARF has
/// it.
pub fn from_msvc(name: &str) -> String {
    let of_enum = name.strip_prefix("enum2$").and_then(split_angled);
    let mut name = of_enum.map_or(name.to_owned(), |(ty, rest)| format!("{}{rest}", ty.trim_end()));
    for kind in ["impl", "closure", "async_fn", "async_block", "async_closure", "coroutine"] {
        let lead = format!("::{kind}$");
        while let Some((before, after)) = name.split_once(&lead) {
            let digits = after.find(|c: char| !c.is_ascii_digit()).unwrap_or(after.len());
            name = format!("{before}::{{{kind}#{}}}{}", &after[..digits], &after[digits..]);
        }
    }
    name
}

/// Whether a path says where its function lies. With `line-tables-only`, an inlined function's path
/// does not.
pub fn has_module(path: &str) -> bool {
    path.split("::").filter(|segment| !is_closure(segment)).nth(1).is_some()
}

/// The last two segments that are no closures, and the closures after them.
pub fn short(path: &str) -> &str {
    let named = path.rmatch_indices("::").filter(|&(at, _)| !path[at + 2..].starts_with('{'));
    named.map(|(at, _)| &path[at + 2..]).nth(1).unwrap_or(path)
}

/// What follows the last `::`.
pub fn last_segment(path: &str) -> &str {
    path.rsplit("::").next().unwrap_or(path)
}

/// Whether `path` starts with the whole segments of `prefix`. Other languages part them with `.`
/// or `/`, and a package's `-` is its crate's `_`.
pub fn has_prefix(path: &str, prefix: &str) -> bool {
    fn segments(path: &str) -> impl Iterator<Item = &str> {
        path.split([':', '.', '/']).filter(|segment| !segment.is_empty())
    }
    fn letters(segment: &str) -> impl Iterator<Item = u8> {
        segment.bytes().map(|byte| if byte == b'-' { b'_' } else { byte })
    }
    let mut found = segments(path);
    segments(prefix).next().is_some()
        && segments(prefix)
            .all(|wanted| found.next().is_some_and(|at| letters(at).eq(letters(wanted))))
}

const LIBRARY_CRATES: &str =
    "std core alloc test hashbrown __rustc panic_unwind compiler_builtins std_detect";
const PRIMITIVES: &str = "str slice tuple char bool u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 \
    isize f32 f64";

fn listed(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

/// Whether a [`plain`] path is a method of a primitive type, as v0 spells those.
pub fn is_of_primitive(path: &str) -> bool {
    path.split_once("::").is_some_and(|(root, _)| listed(PRIMITIVES, root))
}

fn in_library_crate(path: &str) -> bool {
    match path.split_once("::") {
        Some((root, _)) => listed(LIBRARY_CRATES, root),
        None => matches!(path, "_start" | "main" | "__rust_try"),
    }
}

/// Whether a [`plain`] path looks like the standard library, libtest or hashbrown. Users name their
/// test crates `alloc` and `test` too, which only a source file or the program's symbols can tell.
pub fn is_library(path: &str) -> bool {
    in_library_crate(path) || is_of_primitive(path)
}

/// As [`is_library`], for a whole name, which also tells a primitive type from a crate of its name.
pub fn is_library_name(name: &str) -> bool {
    function_at(name, 0).is_library
}

/// Whether a C++ name is that of its standard library or runtime.
pub fn is_cpp_library(name: &str) -> bool {
    ["std::", "__gnu_cxx::", "__cxxabiv1::", "operator new", "operator delete"]
        .iter()
        .any(|start| name.starts_with(start))
}

/// Whether a v0 name may be the library's code although its type is not the library's, as
/// `<my::Id as ToString>::to_string` is.
pub fn may_be_library_impl(name: &str) -> bool {
    matches!(qualifiers(name), Some((_, Some(tr), _)) if type_head(tr, 0).is_library)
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
    let last = last_segment(path);
    last.starts_with('{') && !last.starts_with("{impl#")
}

/// The function that a [`canonical`] path's closures lie in.
pub fn without_closures(path: &str) -> &str {
    path.trim_end_matches("::{{closure}}")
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
    fn a_type_or_a_trait_inside_a_method_belongs_to_that_method() {
        for (name, expected) in [
            ("<<my::Id>::f::Guard as core::ops::Drop>::drop", "my::Id::f::Guard::drop"),
            ("<&<my::Id<u8>>::f::<u8>::Guard<u8>>::new", "my::Id::f::Guard::new"),
            ("<<my::Id as serde::De>::de::Ids as serde::Visit>::visit", "my::Id::de::Ids::visit"),
            (
                "<<u8 as my::Parse>::parse::Bad as core::fmt::Debug>::fmt",
                "my::Parse::parse::Bad::fmt",
            ),
            ("<dyn <my::Id>::f::Show + core::marker::Send>::show", "my::Id::f::Show::show"),
            (
                "<u8 as <[_]>::to_vec_in::ConvertVec>::to_vec::<A>",
                "slice::to_vec_in::ConvertVec::to_vec",
            ),
        ] {
            assert_eq!(plain(name), expected);
        }
        assert!(may_be_library_impl("<my::Id as <[_]>::to_vec_in::ConvertVec>::to_vec"));
    }

    #[test]
    fn a_pointers_own_methods_are_the_librarys() {
        let names = ["<*mut my::Id>::add", "<*const _>::is_null::runtime", "<*mut fn()>::read"];
        assert_eq!(names.map(|name| is_library(&plain(name))), [true; 3]);
        assert_eq!(plain("<*mut my::Id as my::Free>::free"), "my::Id::free");
    }

    #[test]
    fn a_crate_may_have_the_name_of_a_primitive() {
        for name in [
            "<str>::len",
            "<[slice::Id]>::to_vec",
            "<&u8 as core::fmt::Debug>::fmt",
            "<*mut slice::Id>::add",
            "<u8 as <[_]>::to_vec_in::ConvertVec>::to_vec",
        ] {
            assert!(is_library_name(name), "{name}");
        }
        for name in [
            "str::f",
            "<&mut slice::Id as core::fmt::Debug>::fmt",
            "<u8 as char::Tr>::f",
            "<dyn slice::Tr>::f",
            "<*const slice::Id as core::fmt::Debug>::fmt",
            "<<slice::Id>::f::Guard>::new",
        ] {
            assert!(!is_library_name(name), "{name}");
        }
        assert_eq!(plain("<alloc::vec::Vec<u8> as slice::Tr>::f"), "slice::Tr::f");
        assert!(!may_be_library_impl("<my::Id as slice::Tr>::f"));
    }

    #[test]
    fn a_name_of_any_depth_takes_little_stack() {
        let name = format!("{}my::Id{}", "<".repeat(100_000), ">::f".repeat(100_000));
        assert_eq!(plain(&name), format!("_{}", "::f".repeat(MOST_NESTED + 1)));
    }

    #[test]
    fn prefixes_are_whole_segments() {
        assert!(has_prefix("serde::de::any", "serde"));
        assert!(!has_prefix("serde_json::de::any", "serde"));
        assert!(has_prefix("scala/collection/List.map", "scala.collection"));
        assert!(has_prefix("example.org/my-pkg.(*T).Run", "example.org/my_pkg"));
        assert!(!has_prefix("scala.collections.f", "scala.collection") && !has_prefix("a", ""));
    }

    #[test]
    fn the_library_may_gain_modules_and_functions() {
        assert!(is_library("alloc::vec::Vec::push") && is_library("test::run_test"));
        assert!(is_library("alloc::io::BufReader::new") && is_library("test::test_main_inner"));
    }

    #[test]
    fn legacy_v0_and_msvc_agree_on_the_canonical_path() {
        for names in [
            ["my::f::{{closure}}", "my::f::<u8>::{closure#1}", "my::f::closure$1<u8>"],
            ["my::get::{{closure}}", "my::get::{closure#0}", "my::get::async_fn$0"],
            ["my::E<T>::f", "<my::E<u8>>::f", "enum2$<my::E<u8> >::f<u8>"],
            ["my::io::<impl my::Id>::f", "<my::Id>::f", "my::Id::f"],
            ["my::de::<impl serde::De for my::Id>::de", "<my::Id as serde::De>::de", "my::Id::de"],
        ] {
            let [legacy, v0, msvc] = names;
            assert_eq!(
                [canonical(v0), canonical(&from_msvc(msvc))],
                [(); 2].map(|()| canonical(legacy))
            );
        }
        assert_eq!(canonical(&from_msvc("my::impl$4::f::closure$0")), "my::f::{{closure}}");
        assert!(is_library(&plain(&from_msvc("enum2$<core::option::Option<u8> >::map<u8,u8>"))));
    }

    #[test]
    fn an_owner_does_not_give_a_closure_a_module() {
        assert!(has_module("my::f::{closure#0}") && !has_module("f::{closure#0}"));
        assert_eq!(short("a::b::c::{closure#0}"), "b::c::{closure#0}");
    }

    #[test]
    fn element_types_lose_their_paths() {
        let name =
            "push<alloc::vec::Vec<(u8, my::Id), alloc::alloc::Global>, alloc::alloc::Global>";
        assert_eq!(first_type_argument(name).map(short_type).as_deref(), Some("Vec<(u8, Id)>"));
        assert_eq!(first_type_argument("<alloc::vec::Vec<u32>>::push"), Some("u32"));
    }
}
