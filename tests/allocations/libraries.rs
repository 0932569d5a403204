//! Libraries that are replaced, deleted, many or far down a path.
#![cfg(all(target_os = "linux", not(feature = "__portable")))]

use std::hint::black_box;

use stackspy::{AllocReport, measure};

use crate::support::plugin::Plugin;
use crate::support::{alone, assert_has};

const BYTES: u64 = 4243;

#[inline(never)]
extern "C" fn allocates() {
    drop(black_box(Vec::<u8>::with_capacity(BYTES as usize)));
}

/// For each context of `allocates`, its callers up to the one that loaded the library.
fn callers(report: &AllocReport) -> Vec<String> {
    let ours = report.contexts().iter().filter(|context| context.bytes() % BYTES == 0);
    let names = |context: &stackspy::Context| {
        let names = context.frames()[1..].iter().map(|frame| frame.name());
        Vec::from_iter(names.take_while(|name| !name.contains("::"))).join(" ")
    };
    let mut callers = Vec::from_iter(ours.map(names));
    callers.sort();
    callers
}

#[test]
fn a_library_without_a_build_id_is_told_from_the_one_that_replaces_it() {
    alone(|| {
        let without_id =
            |name, padding| Plugin::with_flags(name, padding, &["-Wl,--build-id=none"]);
        let (old, new) = (without_id("older", 256), without_id("newer", 4096));
        let ((), report) = measure(|| {
            old.load_and_call(allocates);
            let new = stackspy::unrecorded(|| new.moved_to(old.path()));
            new.load_and_call(allocates);
        });
        assert_eq!(callers(&report), ["[libolder.so]", "newer"], "{report}");
        assert_has(&report.to_string(), "libolder.so was deleted or replaced");
    });
}

#[test]
fn a_deleted_library_has_its_exported_names_and_one_row_for_the_rest() {
    alone(|| {
        let plugin = Plugin::with_flags("deleted", 64, &["-DTWICE"]);
        let loaded = plugin.load(libc::RTLD_NOW);
        std::fs::remove_file(plugin.path()).unwrap();
        // SAFETY: The function has this type.
        let call = unsafe { loaded.function::<extern "C" fn(extern "C" fn())>() };
        let ((), report) = measure(|| call(allocates));
        assert_eq!(callers(&report), ["[libdeleted.so] deleted"], "{report}");
    });
}

#[test]
fn a_library_is_named_after_thousands_of_others_and_under_a_long_path() {
    alone(|| {
        let folder = tempfile::tempdir().unwrap();
        let mut other = Plugin::new("other", 64);
        let deep = folder.path().join(vec!["d".repeat(200); 3].join("/")).join("liblast.so");
        let last = Plugin::new("last", 64).moved_to(&deep);
        for number in 0..2100 {
            other = other.moved_to(&folder.path().join(format!("lib{number}.so")));
            drop(measure(|| other.load_and_call(allocates)));
        }
        assert_eq!(callers(&measure(|| last.load_and_call(allocates)).1), ["last"]);
    });
}
