//! Turns the mangled names of Rust and C++ into those that their authors wrote.

/// The language whose compiler has mangled a name.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Mangling {
    Rust,
    Cpp,
    /// The name is not mangled, as C's are not.
    None,
}

impl Mangling {
    pub(super) fn of(name: &str) -> Self {
        // C++'s mangling is that of Rust's legacy names too.
        match name {
            _ if rustc_demangle::try_demangle(name).is_ok() => Self::Rust,
            _ if name.starts_with("_Z") => Self::Cpp,
            _ => Self::None,
        }
    }
}

/// The name without hashes, parameters or a result type.
pub(in crate::symbols) fn demangle(name: &str) -> String {
    match Mangling::of(name) {
        Mangling::Rust => format!("{:#}", rustc_demangle::demangle(name)),
        Mangling::Cpp => demangle_cpp(name).unwrap_or_else(|| name.to_owned()),
        Mangling::None => name.to_owned(),
    }
}

#[cfg(feature = "cpp-names")]
fn demangle_cpp(name: &str) -> Option<String> {
    // What follows a dot marks a part or a copy of the function, such as `.cold`.
    let symbol = cpp_demangle::Symbol::new(name.split('.').next()?).ok()?;
    let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
    symbol.demangle_with_options(&options).ok()
}

#[cfg(not(feature = "cpp-names"))]
fn demangle_cpp(_: &str) -> Option<String> {
    None
}

#[cfg(all(test, feature = "cpp-names"))]
mod tests {
    use super::*;

    #[test]
    fn a_cpp_name_loses_its_parameters_and_the_mark_of_a_part() {
        for (mangled, expected) in [
            ("_Znwm", "operator new"),
            ("_ZN5store5Table4fillEl.cold", "store::Table::fill"),
            (
                "_ZNSt6vectorIlSaIlEE9push_backERKl",
                "std::vector<long, std::allocator<long> >::push_back",
            ),
            ("_Zebra", "_Zebra"),
        ] {
            assert_eq!(demangle(mangled), expected);
        }
    }
}
