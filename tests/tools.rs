//! Other programs read our files: `go tool pprof` and `genhtml`. It needs them
//! installed, so it runs only on request: `cargo test --test tools`.

#[path = "../examples/language/mini/mod.rs"]
pub mod mini;
pub mod support;

use std::path::Path;
use std::process::Command;
use std::time::{Duration, SystemTime};

use mini::{Machine, Options, Program};
use stackspy::probe::Engine;
use stackspy::{AllocSpy, CpuSampler, CpuTracer, Limit, Metric, Profile, SourceFilter, Tag};
use support::running::Running;
use support::{assert_has, run};

#[global_allocator]
static ALLOC: stackspy::Allocator = stackspy::Allocator::system();

fn pprof(arguments: &[&str], source: &str) -> String {
    let scratch = tempfile::tempdir().unwrap();
    let mut go = Command::new("go");
    go.args(["tool", "pprof"]).args(arguments).arg(source).env("PPROF_TMPDIR", scratch.path());
    run(&mut go).succeeded().stdout
}

/// The total that pprof states for one sample type.
fn pprof_total(source: &str, sample_type: &str) -> u64 {
    let unit = if sample_type == "cpu" { "-unit=ns" } else { "-unit=B" };
    let top = pprof(&["-top", unit, &format!("-sample_index={sample_type}")], source);
    let total =
        top.split_once("% of ").and_then(|(_, rest)| rest.split_once(" total")).expect(&top).0;
    total.trim_end_matches(char::is_alphabetic).parse().expect(&top)
}

/// The file is the profile of blocking that a Go program has written.
#[test]
fn pprof_reads_another_tools_columns_from_us_as_from_that_tool() {
    let original = concat!(env!("CARGO_MANIFEST_DIR"), "/../cli/tests/version-3/block.pb.gz");
    let folder = tempfile::tempdir().unwrap();
    let [saved, copy] = ["a.json", "a.pb.gz"].map(|name| folder.path().join(name));
    Profile::load(original).unwrap().save(&saved).unwrap();
    Profile::load(saved).unwrap().save(&copy).unwrap();
    for column in ["-sample_index=contentions", "-sample_index=delay", "-nodecount=9"] {
        let top = |source| {
            let is_of_values = |line: &&str| line.starts_with("Type") || line.contains('%');
            // Only frames of Rust keep that mark.
            let printed = pprof(&["-top", column], source).replace(" (inline)", "");
            Vec::from_iter(printed.lines().filter(is_of_values).map(str::to_owned))
        };
        assert!(top(original).len() > 5);
        assert_eq!(top(copy.to_str().unwrap()), top(original));
    }
}

#[inline(always)]
fn inlined_allocation(size: usize) -> Vec<u8> {
    std::hint::black_box(Vec::with_capacity(size))
}

#[test]
fn pprof_reads_our_files_with_our_totals() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.pb.gz").to_str().unwrap().to_owned();
    let spy = AllocSpy::builder()
        .name("my scope")
        .live(true)
        .by_thread(true)
        .context_size(Limit::All)
        .start()
        .unwrap();
    let _kept = [1234, 50, 7].map(inlined_allocation).into_iter().next();
    spy.close().unwrap().save(&path).unwrap();
    let totals = ["alloc_objects", "alloc_space", "inuse_objects", "inuse_space"]
        .map(|kind| pprof_total(&path, kind));
    assert_eq!(totals, [3, 1291, 1, 1234]);
    let raw = pprof(&["-raw"], &path);
    for part in [
        "scope:[my scope]",
        "thread:[pprof_reads_our_files_with_our_totals]",
        "tools::inlined_allocation tools.rs:",
    ] {
        assert_has(&raw, part);
    }
    let notes = run(Command::new("readelf").arg("-n").arg(std::env::current_exe().unwrap())).stdout;
    assert_has(&raw, notes.split_once("Build ID: ").unwrap().1.lines().next().unwrap());

    let sampler = CpuSampler::builder().all_threads(false).start().unwrap();
    support::time::burn(Duration::from_millis(200));
    let profile = sampler.close();
    profile.save(&path).unwrap();
    assert_eq!(pprof_total(&path, "cpu"), profile.total(Metric::Nanoseconds));
    assert_eq!(pprof_total(&path, "samples"), profile.total(Metric::Samples));
    assert_has(&pprof(&["-top", "-cum", "-nodefraction=0"], &path), "repeat_for (inline)");
}

#[test]
fn a_heap_profile_has_its_own_time_and_pprof_finds_its_code() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.pb.gz").to_str().unwrap().to_owned();
    let spy = AllocSpy::builder().live(true).start().unwrap();
    let _kept = inlined_allocation(1234);
    std::thread::sleep(Duration::from_millis(1100));
    let before = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap().as_secs();
    spy.snapshot().unwrap().save(&path).unwrap();

    let raw = pprof(&["-raw"], &path);
    support::assert_lacks(&raw, "Duration");
    let time = raw.lines().find_map(|line| line.strip_prefix("Time: ")).unwrap();
    let time = time.rsplit_once(' ').unwrap().0;
    let seconds = run(Command::new("date").args(["+%s", "--date", time])).succeeded().stdout;
    assert!(seconds.trim().parse::<u64>().unwrap() >= before, "{time}");

    let this = "a_heap_profile_has_its_own_time";
    assert_has(&pprof(&["-traces", "-symbolize=force"], &path), this);
    let listing =
        pprof(&[&format!("-disasm={this}"), "-sample_index=inuse_space", "-unit=B"], &path);
    assert!(
        listing.lines().any(|line| line.contains("1234B") && line.contains("CALL")),
        "{listing}"
    );
}

#[test]
fn gos_profiles_are_read_with_the_totals_that_pprof_states() {
    let folder = tempfile::tempdir().unwrap();
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("programs/profiled.go");
    run(Command::new("go").arg("run").arg(source).current_dir(&folder)).succeeded();
    for (file, sample_type, metric, function) in [
        ("cpu.pprof", "cpu", Metric::Nanoseconds, "main.spin"),
        ("heap.pprof", "inuse_space", Metric::LiveBytes, "main.keep"),
        ("goroutine.pprof", "goroutine", Metric::Samples, "main.main"),
    ] {
        let path = folder.path().join(file);
        let profile = Profile::load(&path).unwrap();
        assert_eq!(profile.total(metric), pprof_total(path.to_str().unwrap(), sample_type));
        assert_has(&profile.limit(Limit::All).width(200).to_string(), function);
    }
}

#[test]
fn pprof_scrapes_a_program_that_has_only_the_variable_set() {
    if support::is_child() {
        let _entered = stackspy::Labels::new().with("route", "/big").enter();
        let _kept = inlined_allocation(64 << 20);
        drop(inlined_allocation(128 << 20));
        support::time::burn(Duration::from_secs(300));
    }
    let service = Running::start(support::this_test().env("STACKSPY_SERVE", "0"));
    let url = |route: &str| format!("http://{}/debug/pprof/{route}", service.address());
    let labelled = |route| pprof(&["-top", "-tagfocus=route=/big", "-unit=MB"], &url(route));
    let cpu = labelled("profile?seconds=2");
    assert!(cpu.contains("Type: cpu") && cpu.contains("support::time::burn"), "{cpu}");
    assert_has(&labelled("heap"), "accounting for 64MB");
    assert_has(&labelled("allocs"), "accounting for 192MB");
    assert_has(&pprof(&["-tags"], &url("heap")), "/big");
}

#[test]
fn a_stripped_programs_pprof_file_is_named_by_pprof_and_by_the_command() {
    let folder = tempfile::tempdir().unwrap();
    let (host, stripped) = (env!("CARGO_BIN_EXE_host"), folder.path().join("stripped"));
    let path = folder.path().join("a.pb.gz").to_str().unwrap().to_owned();
    run(Command::new("strip").arg(host).arg("-o").arg(&stripped)).succeeded();
    let variables = [("STACKSPY", "live"), ("STACKSPY_OUTPUT", &path)];
    run(support::command(&stripped).arg("keeps_one_block").envs(variables)).succeeded();
    support::assert_lacks(&pprof(&["-raw", "-symbolize=none"], &path), "stripped+0x");

    let traces = pprof(&["-traces", host], &path);
    assert_has(&traces, "after_exec");
    support::assert_lacks(&traces, "stackspy_alloc_spy");
    let mut show = support::command(support::build::command());
    let text = run(show.args(["show", &path, "--symbols", host])).succeeded().stdout;
    assert_has(&text, "profiled::after_exec");
    assert_has(&text, "profiled.rs:");
}

#[test]
fn genhtml_accepts_our_coverage() {
    let (folder, engine) = (tempfile::tempdir().unwrap(), Engine::new());
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/language/default.mini");
    let tracer = CpuTracer::find(&engine);
    tracer.set_filter(SourceFilter::new().tag(Tag::ROOT).tag(Tag::STATEMENT)).unwrap();
    tracer.set_collecting(true);
    let text = std::fs::read_to_string(&source).unwrap();
    Machine::new(&Program::load(source.to_str().unwrap(), &text, Options::new(&engine)).unwrap())
        .run()
        .unwrap();
    tracer.profile().save(folder.path().join("a.lcov")).unwrap();
    let outcome = run(Command::new("genhtml").args(["a.lcov", "-o", "pages"]).current_dir(&folder))
        .succeeded();
    let coverage = tracer.coverage();
    let source = &coverage.sources()[0];
    let lines =
        source.lines().map(|(line, _)| line).chain(source.functions().map(|(_, line, _)| line));
    let lines = std::collections::BTreeSet::from_iter(lines).len();
    assert_has(&outcome.stdout, &format!("({} of {lines} lines)", lines - 1));
    assert_has(&outcome.stdout, "(8 of 8 functions)");
}
