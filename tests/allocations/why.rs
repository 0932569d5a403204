//! The views that any live heap has: types, lifetimes and resident memory.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::fmt::Write;
use std::hint::black_box;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use stackspy::{AllocSpy, AllocSpyBuilder, Limit, Metric, Profile, View};

use crate::HAS_DEBUG_INFO;
use crate::support::{alone, assert_has, assert_lacks};

/// The profile of a live heap, while the result of `work` is alive.
pub fn profile_of<T>(builder: AllocSpyBuilder, work: impl FnOnce() -> T) -> Profile {
    let spy = builder.live(true).start().unwrap();
    let kept = work();
    black_box(&kept);
    spy.close().unwrap().profile().clone().limit(Limit::All).width(200)
}

/// The name of each row of `types`, with its blocks.
fn types_of<T>(work: impl FnOnce() -> T) -> Vec<(String, u64)> {
    let text = profile_of(AllocSpy::builder(), work)
        .view(View::Types)
        .metric(Metric::LiveBlocks)
        .to_string();
    let rows = text
        .lines()
        .skip_while(|line| !line.starts_with('─'))
        .skip(1)
        .filter(|line| line.contains('%') && !line.starts_with(' '));
    let row = |line: &str| {
        line.split_once("  ").map(|(name, rest)| {
            (name.to_owned(), rest.split_whitespace().next().unwrap().parse().unwrap())
        })
    };
    rows.filter_map(row).collect()
}

#[test]
fn all_ways_of_making_a_string_are_one_type() {
    let (text, number) = black_box(("some text", 1234));
    let types = types_of(|| {
        let mut written = String::new();
        write!(written, "{number}").unwrap();
        [
            text.to_owned(),
            text.to_string(),
            number.to_string(),
            format!("{text}{number}"),
            String::from(text),
            text.into(),
            text.chars().collect(),
            [text, text].join(" "),
            [text, text].concat(),
            text.to_uppercase(),
            text.repeat(2),
            text.replace("some", "any"),
            String::with_capacity(9),
            String::new() + text,
            written.clone(),
            written,
        ]
    });
    // Without the types of DWARF, no block may get a wrong type.
    let has_types = HAS_DEBUG_INFO && crate::HAS_FAST_WALKER;
    let expected = if has_types { &["String"][..] } else { &["String", "[unknown type]"] };
    assert!(types.iter().all(|(name, _)| expected.contains(&&**name)), "{types:?}");
    assert_eq!(types.iter().map(|(_, blocks)| blocks).sum::<u64>(), 16);
}

#[test]
#[cfg_attr(
    any(not(debug_assertions), not(target_os = "linux"), feature = "__portable"),
    ignore = "needs the types of DWARF"
)]
fn each_container_has_the_type_that_the_user_wrote() {
    let mut wrong = Vec::new();
    macro_rules! check {
        ($($value:expr => $names:expr,)*) => {$(
            let mut found = Vec::from_iter(types_of(|| $value).into_iter().map(|(name, _)| name));
            found.sort();
            if found != $names {
                wrong.push(format!("{} is {found:?}", stringify!($value)));
            }
        )*};
    }
    // Another crate's code for a type may be shared, and have no debug info.
    #[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
    struct Id(u32);
    #[derive(Clone)]
    struct Word(#[expect(dead_code, reason = "it is only cloned")] String);
    let words = vec![Word("word".to_owned())];
    check! {
        vec![Id(1), Id(2)] => ["Vec<Id>"],
        vec![Id(0); 9] => ["Vec<Id>"],
        [Id(1)].to_vec() => ["Vec<Id>"],
        Vec::from_iter((0..9).filter(|it| it % 2 == 0).map(Id)) => ["Vec<Id>"],
        words.clone() => ["String", "Vec<Word>"],
        Vec::from_iter(words.iter().cloned()) => ["String", "Vec<Word>"],
        vec![vec![Id(1)]; 2] => ["Vec<Id>", "Vec<Vec<Id>>"],
        VecDeque::<Id>::with_capacity(4) => ["VecDeque<Id>"],
        VecDeque::from_iter((0..9).map(Id)) => ["VecDeque<Id>"],
        HashSet::from([Id(1)]) => ["HashSet<Id>"],
        BTreeSet::from([Id(1)]) => ["BTreeSet<Id>"],
        Box::new([Id(1), Id(2)]) => ["Box<[Id; 2]>"],
        Box::<str>::from("text") => ["Box<str>"],
        Box::<[Id]>::from_iter((0..9).map(Id)) => ["Box<[Id]>"],
        Rc::new(Id(1)) => ["Rc<Id>"],
        Arc::<[Id]>::from([Id(1)].as_slice()) => ["Arc<[Id]>"],
        std::path::Path::new("a").join("b") => ["PathBuf"],
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[inline(never)]
fn makes_and_drops(count: usize) {
    for _ in 0..count {
        black_box(vec![black_box("held").to_owned()]);
    }
}

#[inline(never)]
fn makes_to_keep(count: usize) -> Vec<Vec<u8>> {
    (0..count).map(|_| vec![1; 1000]).collect()
}

#[test]
fn a_vec_that_holds_a_string_dies_young_and_one_that_waits_does_not() {
    const COUNT: usize = 20_000;
    let profile = profile_of(AllocSpy::builder(), || {
        let waiting = makes_to_keep(COUNT / 10);
        makes_and_drops(COUNT);
        std::thread::sleep(Duration::from_millis(2));
        drop(waiting);
    });
    let young = [Metric::LifeTo10Us, Metric::LifeTo100Us, Metric::LifeTo1Ms];
    let sites = profile.sites();
    for site in sites.iter().filter(|site| site.allocations() >= COUNT as u64 / 10) {
        let (young, all) =
            (young.map(|class| site.value(class)).iter().sum::<u64>(), site.allocations());
        // Each site has over 500 samples, so a quarter is five standard errors.
        let expected = if all >= COUNT as u64 { all * 3 / 4..=all * 5 / 4 } else { 0..=0 };
        assert!(expected.contains(&young), "{young} of {all} in {}", site.frame());
    }
    let text = profile.view(View::Lifetimes).to_string();
    // Without lines, the two sites in one function are one.
    assert_eq!(
        text.matches("a candidate for the stack").count(),
        if HAS_DEBUG_INFO { 2 } else { 1 },
        "{text}"
    );
}

#[test]
fn a_sampled_heap_has_lifetimes_and_says_that_it_has_no_holders() {
    let profile =
        profile_of(AllocSpy::builder().sample_every(256).holders(true), || makes_and_drops(5000));
    assert_has(&profile.clone().view(View::Lifetimes).to_string(), "a candidate for the stack");
    let cause = if crate::HAS_FAST_WALKER { "this heap is sampled" } else { "needs Linux" };
    assert_has(&profile.view(View::Holders).to_string(), cause);
}

#[cfg(all(target_os = "linux", target_env = "gnu", target_arch = "x86_64"))]
mod resident {
    use super::*;

    const MIB: u64 = 1 << 20;

    fn of_all_threads<T>(work: impl FnOnce() -> T) -> Profile {
        profile_of(AllocSpy::builder().all_threads(true), work)
    }

    #[inline(never)]
    fn survivor() -> Box<[u8; 40]> {
        Box::new([1; 40])
    }

    #[test]
    fn the_survivors_of_a_burst_are_named_with_the_pages_that_they_keep() {
        alone(|| {
            let mut kernels = 0;
            let profile = of_all_threads(|| {
                let (burst, survivors): (Vec<_>, Vec<_>) =
                    (0..16_000).map(|_| (vec![1u8; 4000], survivor())).unzip();
                drop(black_box(burst));
                kernels = crate::support::anonymous_bytes();
                survivors
            });
            let site = profile
                .sites()
                .into_iter()
                .max_by_key(|site| site.value(Metric::KeptBytes))
                .unwrap();
            assert!(
                site.frame().name().ends_with("survivor")
                    && (55 * MIB..65 * MIB).contains(&site.value(Metric::KeptBytes)),
                "{site:?}"
            );
            let recording =
                <stackspy_model::Recording as stackspy_report::ProfileContents>::of(&profile);
            let resident = recording.facts.resident.unwrap();
            let anonymous = resident.total() - resident.files;
            assert!(anonymous.abs_diff(kernels) < 4 * MIB, "{resident:?} of {kernels}");
            assert!(resident.files > 0 && resident.live < MIB, "{resident:?}");
            assert_has(&profile.to_string(), "The view `resident` tells why");
            assert_has(
                &profile.view(View::Resident).to_string(),
                "Verdict: a few survivors keep pages",
            );
        });
    }

    #[test]
    fn a_block_that_was_never_touched_takes_no_memory() {
        alone(|| {
            let profile = of_all_threads(|| (vec![0u8; 200 << 20], vec![1u8; 100 << 20]));
            assert!((195 * MIB..=200 * MIB).contains(&profile.total(Metric::UntouchedBytes)));
            assert_lacks(&profile.to_string(), "The view `resident`");
            assert_has(
                &profile.view(View::Resident).to_string(),
                "Verdict: the largest part is alive",
            );
        });
    }

    #[test]
    fn what_c_code_allocates_is_not_called_free() {
        alone(|| {
            // SAFETY: Each block has the size that is written.
            let fill =
                |_| unsafe { black_box(libc::malloc(4000)).cast::<u8>().write_bytes(1, 4000) };
            let text = of_all_threads(|| (black_box(survivor()), (0..25_000).for_each(fill)))
                .view(View::Resident)
                .to_string();
            assert_has(&text, "blocks that are not recorded may take it");
        });
    }
}

#[test]
#[cfg_attr(
    any(not(debug_assertions), not(target_os = "linux"), feature = "__portable"),
    ignore = "needs the types of DWARF"
)]
fn a_vec_that_is_filled_with_one_byte_has_its_type() {
    assert_eq!(types_of(|| vec![1u8; black_box(100)]), [("Vec<u8>".to_owned(), 1)]);
}
