//! Scans of programs whose true holders and lost blocks are known.
#![cfg(all(
    target_os = "linux",
    target_env = "gnu",
    target_arch = "x86_64",
    not(feature = "__portable")
))]

#[path = "support/mod.rs"]
pub mod support;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::OnceLock;

use stackspy::{Metric, Profile, View};
use support::build::{self, Program};
use support::{assert_has, assert_lacks};

/// For each function that makes records, a part of the name of their true root.
const TRUE_ROOTS: [(&str, &str); 14] = [
    ("for_list", "holders::LIST"),
    ("for_deque", "holders::DEQUE"),
    ("for_map", "holders::MAP"),
    ("for_tree", "holders::TREE"),
    ("for_boxes", "holders::BOXES"),
    ("for_counted", "thread-local holders::COUNTED"),
    ("for_shared", "holders::SHARED"),
    ("for_channel", "holders::CHANNEL"),
    ("for_buffers", "holders::BUFFERS"),
    ("for_task", "tasks"),
    ("for_local", "a local of holders::owns_a_local"),
    ("for_nobody", "[lost]"),
    ("for_cycle", "[lost in a cycle]"),
    ("for_shared_cycle", "[lost in a cycle]"),
];

const RECORDS: &str = "6000";
const DEBUG: [&str; 1] = ["-g"];
const RELEASE: [&str; 2] = ["-O", "-Cdebuginfo=1"];

fn program(flags: &[&str]) -> Program {
    static LINKED: OnceLock<Vec<String>> = OnceLock::new();
    let linked = LINKED.get_or_init(|| {
        let crates = [
            ("tokio", "1.55.0", &["rt-multi-thread"][..]),
            ("bytes", "1.12.2", &[]),
            ("mimalloc", "0.1.52", &[]),
        ];
        crates
            .into_iter()
            .flat_map(|(name, version, features)| build::dependency(name, version, features))
            .collect()
    });
    build::rust(
        "holders",
        &Vec::from_iter(linked.iter().map(String::as_str).chain(flags.iter().copied())),
    )
}

/// Runs a program, from outside unless it has the allocator line.
fn scan(program: &Program, has_line: bool, arguments: [&str; 3]) -> Profile {
    let file = program.folder.path().join("p.json");
    let mut command = support::command(if has_line { &program.path } else { build::command() });
    match has_line {
        true => command.env("STACKSPY", "holders").env("STACKSPY_OUTPUT", &file),
        false => command.args(["run", "--holders", "-o"]).args([&file, &program.path]),
    };
    support::run(command.args(arguments)).succeeded();
    Profile::load(file).unwrap()
}

/// The bytes of the records of each maker, by their root.
fn roots(
    profile: &Profile,
    metric: Metric,
    folder: &Path,
) -> BTreeMap<(&'static str, String), u64> {
    let file = folder.join("tree.folded");
    profile.clone().view(View::Holders).metric(metric).save(&file).unwrap();
    let mut sums = BTreeMap::new();
    for line in std::fs::read_to_string(file).unwrap().lines() {
        let (path, bytes) = line.rsplit_once(' ').unwrap();
        let is_maker = |maker: &&str| path.trim_end_matches(" (shared)").ends_with(maker);
        if let Some(maker) = TRUE_ROOTS.iter().map(|&(maker, _)| maker).find(is_maker) {
            *sums.entry((maker, path.split(';').next().unwrap().to_owned())).or_default() +=
                bytes.parse::<u64>().unwrap();
        }
    }
    sums
}

/// Checks each kind of holder by itself, with small batches and with a single large one.
fn check(flags: &[&str]) -> Profile {
    let (program, mut last) = (program(flags), None);
    for arguments in [["1", RECORDS, "40"], ["2", RECORDS, RECORDS]] {
        let profile = last.insert(scan(&program, flags.contains(&"--cfg=line"), arguments));
        for metric in [Metric::PeakBytes, Metric::LiveBytes] {
            let found = roots(profile, metric, program.folder.path());
            let is_there =
                |&&(maker, _): &&(&str, &str)| metric == Metric::PeakBytes || maker != "for_local";
            for &(maker, true_root) in TRUE_ROOTS.iter().filter(is_there) {
                let bytes = |is_wanted: &dyn Fn(&str) -> bool| -> u64 {
                    found
                        .iter()
                        .filter(|((its, root), _)| *its == maker && is_wanted(root))
                        .map(|(_, bytes)| bytes)
                        .sum()
                };
                let (right, all) = (bytes(&|root| root.contains(true_root)), bytes(&|_| true));
                println!("{flags:?} {arguments:?} {metric:?} {maker}: {right} of {all}");
                assert!(
                    all > 0 && right * 100 >= all * 95,
                    "{maker}, {arguments:?}, {metric:?}: {found:#?}"
                );
                assert!(
                    true_root.starts_with("[lost") || bytes(&|root| root.starts_with("[lost")) == 0,
                    "{found:#?}"
                );
            }
        }
    }
    last.unwrap()
}

#[test]
fn in_a_debug_build_bytes_go_to_their_holders() {
    let profile = check(&[&DEBUG[..], &["--cfg=line"]].concat());
    let types = profile.clone().view(View::Types).limit(100).to_string();
    let expected = [
        "\nVec<u8> ",
        "\nVecDeque<Record> ",
        "\nHashMap<u64, Record> ",
        "\nBTreeMap<u64, Record> ",
        "\nBox<Record> ",
        "\nRc<Record> ",
        "\nArc<Record> ",
        "\nchannel<Record> ",
        "\ntask holders::waits_for_ever ",
    ];
    expected.iter().for_each(|row| assert_has(&types, row));
    let lost = profile.clone().view(View::Lost).to_string();
    ["a cycle of Rc<Link>", "a cycle of Arc<SharedLink>", "Statics hold"]
        .iter()
        .for_each(|it| assert_has(&lost, it));
    let holders = profile.limit(100).to_string();
    assert_has(&holders, "Arc<Record> (shared)");
    assert_lacks(&holders, "Rc<Record> (shared)");
}

#[test]
fn in_a_release_build_bytes_go_to_their_holders() {
    let types =
        check(&[&RELEASE[..], &["--cfg=line"]].concat()).view(View::Types).limit(100).to_string();
    assert_has(&types, "\ntask holders::waits_for_ever ");
}

#[test]
fn on_mimalloc_bytes_go_to_their_holders() {
    drop(check(&[&DEBUG[..], &["--cfg=line", "--cfg=mimalloc"]].concat()));
    drop(check(&[&RELEASE[..], &["--cfg=line", "--cfg=mimalloc"]].concat()));
}

#[test]
fn from_outside_bytes_go_to_their_holders() {
    drop(check(&RELEASE));
    drop(check(&[&RELEASE[..], &["--cfg=mimalloc"]].concat()));
}

#[test]
fn without_debug_info_no_block_that_is_held_is_called_lost() {
    let program = program(&["-O", "--cfg=line"]);
    let found = roots(
        &scan(&program, true, ["3", RECORDS, "40"]),
        Metric::LiveBytes,
        program.folder.path(),
    );
    let lost = Vec::from_iter(
        found.keys().filter(|(_, root)| root.starts_with("[lost")).map(|&(maker, _)| maker),
    );
    assert_eq!(lost, ["for_cycle", "for_nobody", "for_shared_cycle"], "{found:#?}");
}

/// memcheck takes the stale pointers in the queue for holders, so the batches are of one record.
#[test]
fn the_lost_bytes_are_those_that_memcheck_finds() {
    let (program, arguments) = (program(&RELEASE), ["4", "2000", "1"]);
    let mut valgrind = support::command("valgrind");
    let printed =
        support::run(valgrind.arg("--leak-check=summary").arg(&program.path).args(arguments))
            .succeeded()
            .stderr;
    let bytes = |kind: &str| -> u64 {
        let rest = printed.split(kind).nth(1).expect(&printed);
        rest.split_whitespace().next().unwrap().replace(',', "").parse().unwrap()
    };
    let expected = bytes("definitely lost:") + bytes("indirectly lost:");
    let found = scan(&program, false, arguments).total(Metric::LostBytes);
    println!("lost: {found}, and by memcheck {expected}");
    // Each of the two containers may still point to one record, of under 600 bytes with its cycle.
    assert!(expected > 0 && found.abs_diff(expected) <= 2 * 600, "{found} and {expected}");
}
