//! Finds what runs the tests or benchmarks of an executable.

use stackspy_run::handover::Harness;

use super::file::ProgramFile;

/// A library whose `main` can list tests or benchmarks, and run one alone.
#[derive(Clone, Copy, PartialEq)]
pub enum Framework {
    Libtest,
    Criterion,
    Divan,
}

impl Framework {
    /// Tells the framework by a variable that it reads, which no optimisation removes.
    pub(super) fn of(program: &ProgramFile) -> Option<Self> {
        let all = [
            ("RUST_TEST_NOCAPTURE", Self::Libtest),
            ("CRITERION_HOME", Self::Criterion),
            ("DIVAN_SAMPLE_SIZE", Self::Divan),
        ];
        let is_libtests = program
            .functions
            .iter()
            .any(|it| is_in_libtest(it.symbol, "__rust_begin_short_backtrace"));
        let mut found = all.into_iter().filter(|&(_, it)| it != Self::Libtest || is_libtests);
        found.find(|(variable, _)| program.has_text(variable)).map(|(_, framework)| framework)
    }
}

/// Whether a symbol is or holds a path that starts with `test::` and then `start`.
fn is_in_libtest(symbol: &str, start: &str) -> bool {
    let is_root =
        |before: &str| !before.ends_with(|c: char| c.is_alphanumeric() || c == '_' || c == ':');
    symbol.contains("4test") && symbol.contains(start) && {
        let path = format!("{:#}", rustc_demangle::demangle(symbol));
        path.match_indices(&format!("test::{start}")).any(|(at, _)| is_root(&path[..at]))
    }
}

/// The code of libtest in a program.
pub(super) fn of(program: &ProgramFile) -> Harness {
    let addresses = |starts: &[&str]| {
        let found = program
            .functions
            .iter()
            .filter(|it| starts.iter().any(|start| is_in_libtest(it.symbol, start)));
        found.map(|function| function.addresses.clone()).collect()
    };
    Harness {
        own: addresses(&["run_test", "test_main", "console"]),
        around_tests: addresses(&["__rust_begin_short_backtrace"]),
    }
}
