//! One program with known culprits, in the ways in which people build and start theirs.

use std::path::Path;
use std::process::Command;

use crate::support::build::{self, Program};
use crate::support::{self, Outcome, assert_has, assert_lacks};

/// How much a build can tell.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Tells {
    WholeNames,
    /// Inlined functions have no module, and go by their file.
    BareInlined,
    /// There are no inlined functions, and the note has this advice.
    OnlyPhysical(&'static str),
}
use Tells::*;

const NO_LINES: Tells = OnlyPhysical("debug = \"limited\"");

fn tool(program: &Program, name: &str, arguments: &[&str]) {
    support::run(Command::new(name).args(arguments).current_dir(&program.folder)).succeeded();
}

fn start(program: &Program) -> Command {
    let mut command = support::command(&program.path);
    command.current_dir(&program.folder);
    command
}

fn run(mut command: Command, arguments: &[&str], mode: &str) -> Outcome {
    support::run(command.args(arguments).env("STACKSPY", mode)).succeeded()
}

/// Checks a budget's failure, the process-wide run and a time report.
#[track_caller]
fn check(tells: Tells, start: impl Fn() -> Command) {
    let Outcome { stdout, stderr: failure, .. } = run(start(), &[], "0");
    let mut sites: Vec<_> = stdout.lines().filter_map(|line| line.split_once(" in ")).collect();
    sites.sort_by_key(|&(_, function)| function);
    if !matches!(tells, OnlyPhysical(_)) {
        let mut command = start();
        command.env("STACKSPY_VIEW", "histogram");
        let printed = run(command, &["closures"], "alloc").stderr;
        assert_eq!(printed.matches("has_two_closures::{closure").count(), 2, "{printed}");
    }
    let function_of =
        |calls: &[&str]| sites.iter().find(|(call, _)| calls.contains(call)).expect(&stdout).1;
    let [pushes, formats] = [function_of(&["Vec::push"]), function_of(&["format!"])];
    match tells {
        WholeNames => {
            assert_eq!([pushes, formats], ["culprits::inlined", "culprits::formats::{{closure}}"])
        }
        BareInlined => {
            assert!(
                pushes.starts_with("inlined (") && pushes.ends_with("culprits.rs)"),
                "{stdout}"
            );
            assert_eq!(formats, "culprits::formats::{{closure}}");
        }
        OnlyPhysical(_) => assert_eq!(
            [pushes, formats.trim_end_matches("::{{closure}}")],
            ["culprits::pushes", "culprits::formats"]
        ),
    }
    let boxes = sites.iter().find(|(_, function)| *function == "culprits::boxes").expect(&stdout).0;
    match tells {
        OnlyPhysical(advice) => {
            assert!(["Box::new or vec!", "alloc"].contains(&boxes), "{stdout}");
            assert_has(&failure.replace('\n', " "), advice);
        }
        _ => assert_eq!((boxes, failure.contains("note:")), ("Box::new", false), "{failure}"),
    }
    assert_eq!(sites.len(), 4, "{stdout}");
    assert_has(&failure, " in helper::allocate");
    assert_has(&failure, " for culprits::uses_helper");

    let process = run(start(), &["work"], "live").stderr;
    assert_has(&process, " in helper::allocate");
    assert_has(&process, " for *culprits::uses_helper");
    assert_has(&process, " 0 B in 0 blocks still alive");

    let time = run(start(), &["spin"], "cpu").stderr;
    let first_row = time.lines().skip_while(|line| !line.starts_with('─')).nth(1).expect(&time);
    assert!(first_row.trim_start_matches('*').starts_with("culprits::spins "), "{time}");
    assert_lacks(&time, "__rust_");
}

/// Each line is a test of a build with these flags.
macro_rules! cells {
    ($($name:ident: $tells:expr, $flags:literal;)*) => {$(
        #[test]
        #[ignore = "slow: `.ci/run slow` runs it"]
        fn $name() {
            let program = build::culprits($flags);
            check($tells, || start(&program));
        }
    )*};
}

cells! {
    debug: WholeNames, "-g";
    debug_with_line_tables: BareInlined, "-Cdebuginfo=line-tables-only";
    debug_without_info: NO_LINES, "-Cstrip=debuginfo";
    debug_v0_split: WholeNames, "-g -Csymbol-mangling-version=v0 -Csplit-debuginfo=unpacked";
    release: NO_LINES, "-O -Cstrip=debuginfo";
    release_v0: NO_LINES, "-O -Cstrip=debuginfo -Csymbol-mangling-version=v0";
    release_limited: WholeNames, "-O -Cdebuginfo=limited";
    release_with_line_tables: BareInlined, "-O -Cdebuginfo=line-tables-only";
    release_with_line_directives: OnlyPhysical(""), "-O -Cdebuginfo=line-directives-only";
    release_full_v0_abort: WholeNames, "-O -g -Csymbol-mangling-version=v0 -Cpanic=abort";
    small_with_frame_pointers: WholeNames, "-Copt-level=z -g -Cforce-frame-pointers=yes";
    fixed_position_by_bfd: WholeNames, "-O -g -Crelocation-model=static -Clink-arg=-fuse-ld=bfd";
    fat_lto: WholeNames, "-Copt-level=1 -Cdebuginfo=limited -Clto=fat";
    split_packed: WholeNames, "-O -g -Csplit-debuginfo=packed";
    static_libc: WholeNames, "-O -g -Ctarget-feature=+crt-static";
    static_libc_without_info: NO_LINES, "-O -Cstrip=debuginfo -Ctarget-feature=+crt-static";
    remapped: WholeNames, "-O -g --remap-path-prefix=/=/elsewhere/";
}

#[test]
#[ignore = "slow: `.ci/run slow` runs it"]
fn split_unpacked_and_then_without_its_files() {
    let program = build::culprits("-O -g -Csplit-debuginfo=unpacked");
    check(WholeNames, || start(&program));
    let files = program.folder.path().read_dir().unwrap().map(|entry| entry.unwrap().path());
    files
        .filter(|path| path.extension() == Some("dwo".as_ref()))
        .for_each(|path| std::fs::remove_file(path).unwrap());
    check(OnlyPhysical("keep the .dwo files"), || start(&program));
}

#[test]
#[ignore = "slow: `.ci/run slow` runs it"]
fn separate_debug_info_with_and_without_a_build_id() {
    for (flags, place) in
        [("-O -g", "culprits.debug"), ("-O -g -Clink-arg=-Wl,--build-id=none", ".debug/other")]
    {
        let program = build::culprits(flags);
        std::fs::create_dir(program.folder.path().join(".debug")).unwrap();
        tool(&program, "objcopy", &["--only-keep-debug", "culprits", place]);
        tool(
            &program,
            "objcopy",
            &["--strip-all", &format!("--add-gnu-debuglink={place}"), "culprits"],
        );
        check(WholeNames, || start(&program));

        std::fs::copy("/bin/sh", program.folder.path().join(place)).unwrap();
        assert_has(&run(start(&program), &[], "0").stderr, "the program has no symbols");
    }
}

#[test]
#[ignore = "slow: `.ci/run slow` runs it"]
fn the_librarys_sources_where_distributions_or_remapping_put_them() {
    let program = build::culprits("-O -g");
    let (built, version) = (
        std::fs::read(&program.path).unwrap(),
        support::run(Command::new("rustc").arg("-vV")).stdout,
    );
    let usual = format!(
        "/rustc/{}",
        version.split_once("commit-hash: ").unwrap().1.lines().next().unwrap()
    );
    let places: Vec<_> = memchr::memmem::find_iter(&built, &usual).collect();
    assert!(!places.is_empty());
    for folder in ["/usr/src/rustc-1.96.0", "/build/rustc-1.96.0-src", "/anywhere"] {
        let (mut bytes, padded) = (built.clone(), format!("/{folder:x>0$}", usual.len() - 1));
        places
            .iter()
            .for_each(|&at| bytes[at..at + usual.len()].copy_from_slice(padded.as_bytes()));
        support::write_program(&program.path, &bytes);
        check(WholeNames, || start(&program));
    }
}

#[test]
#[ignore = "slow: `.ci/run slow` runs it"]
fn started_by_the_loader_by_a_link_or_in_a_folder_that_it_leaves() {
    let program = build::culprits("-g");
    let inside = |name: &str| program.folder.path().join(name);
    let by = |launcher: &Path, arguments: &[&str]| {
        let mut command = support::command(launcher);
        command.args(arguments).current_dir(&program.folder);
        command
    };
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let loader = Path::new(maps.split_whitespace().find(|word| word.contains("/ld-")).unwrap());
    check(WholeNames, || by(loader, &["./culprits", "leave"]));
    std::os::unix::fs::symlink("culprits", inside("link")).unwrap();
    check(WholeNames, || by(&inside("link"), &[]));

    let mut leaving = by(loader, &["./culprits", "leave"]);
    leaving.env("STACKSPY_OUTPUT", "report.txt");
    run(leaving, &["work"], "alloc");
    assert_has(
        &std::fs::read_to_string(inside("report.txt")).unwrap(),
        "stackspy: culprits, all threads",
    );

    assert_has(&run(start(&program), &["delete"], "0").stdout, "Vec::push in culprits::inlined");
}

#[test]
#[ignore = "slow: `.ci/run slow` runs it"]
fn a_dynamic_standard_library_fails_a_budget_and_is_named_in_a_report() {
    let program = build::culprits("-g -Cprefer-dynamic -Crpath");
    let budget = run(start(&program), &[], "0");
    assert_eq!(budget.stdout, "");
    let process = run(start(&program), &["work"], "alloc").stderr;
    assert_has(&process, "culprits::boxes");
    for printed in [budget.stderr, process] {
        assert_has(&printed.replace('\n', " "), "Build without `-C prefer-dynamic`");
    }
}

/// What `stackspy show` prints, in the program's folder.
fn show(program: &Program, arguments: &[&str]) -> Outcome {
    support::run(
        support::command(build::command()).arg("show").args(arguments).current_dir(&program.folder),
    )
}

#[test]
#[ignore = "slow: `.ci/run slow` runs it"]
fn the_users_frame_is_found_late_in_a_run_too_and_in_a_difference() {
    let program = build::culprits("-g");
    let callers = |size: &str| {
        let mut command = start(&program);
        command.env("STACKSPY_CONTEXT_SIZE", size);
        let printed = run(command, &["late", "work"], "alloc").stderr;
        printed.lines().find(|line| line.starts_with("   for ")).map(str::to_owned)
    };
    let (by_default, whole) = (callers("").unwrap(), callers("all").unwrap());
    assert_has(&whole, "*culprits::uses_helper");
    assert_eq!((by_default, callers("5")), (whole, None));
    let mut command = start(&program);
    command.env("STACKSPY_CONTEXT_SIZE", "");
    let printed = run(command, &["turns"], "alloc").stderr;
    let line = printed.lines().find(|line| line.starts_with("   for ")).expect(&printed);
    assert_has(line, "*culprits::uses_helper_later");
    let share = line.split_once("(about ").and_then(|(_, rest)| rest.split_once("%, +1 more)"));
    assert!((share.expect(line).0.parse::<f64>().unwrap() - 95.0).abs() < 2.0, "{line}");

    for (name, arguments) in [("old.json", &["work"][..]), ("new.json", &["late", "work"])] {
        let mut command = start(&program);
        command.env("STACKSPY_OUTPUT", name);
        run(command, arguments, "alloc");
    }
    let mut diff = support::command(build::command());
    let printed =
        support::run(diff.args(["diff", "old.json", "new.json"]).current_dir(&program.folder))
            .stdout;
    for part in
        ["    in *culprits::boxes ", "    in helper::allocate ", "   for *culprits::uses_helper "]
    {
        assert_has(&printed, part);
    }
}

#[test]
#[ignore = "slow: `.ci/run slow` runs it"]
fn symbols_given_afterwards_make_the_report_of_the_unstripped_run() {
    let other = build::culprits("-Cstrip=debuginfo");
    for flags in ["-g", "-O -Cdebuginfo=line-tables-only"] {
        let program = build::culprits(flags);
        let save = |name: &str, arguments: &[&str], mode: &str| {
            let mut command = start(&program);
            command.env("STACKSPY_OUTPUT", name);
            run(command, arguments, mode);
        };
        let report = |arguments: &[&str]| {
            let views = [
                &["--view=sites"][..],
                &["--view=contexts", "--context-size=all", "--exclude=none"],
            ];
            views.map(|view| {
                let shown = show(&program, &[arguments, view, &["--limit=all"]].concat());
                // Our own memory differs by a page from run to run.
                let is_of_program = |line: &&str| !line.starts_with("stackspy itself has");
                shown
                    .succeeded()
                    .stdout
                    .split_inclusive('\n')
                    .filter(is_of_program)
                    .collect::<String>()
            })
        };
        save("whole.json", &["work"], "live");
        tool(&program, "cp", &["culprits", "unstripped"]);
        tool(&program, "objcopy", &["--only-keep-debug", "culprits", "debug"]);
        for strip in ["--strip-debug", "--strip-all"] {
            tool(&program, "strip", &[strip, "culprits"]);
            let name = format!("stripped{strip}.json");
            save(&name, &["work"], "live");
            assert_has(&report(&[&name])[0], "note: ");
            for symbols in ["unstripped", "debug"] {
                assert_eq!(
                    report(&[&name, "--symbols", symbols]),
                    report(&["whole.json"]),
                    "{flags} {strip}"
                );
            }
        }
        save("time.json", &["spin"], "cpu");
        assert_has(
            &show(&program, &["time.json", "--symbols=debug", "--limit=1"]).stdout,
            "culprits::spins ",
        );

        for (file, cause) in [
            (other.path.to_str().unwrap(), "is of another build: its build id is "),
            ("culprits", "it is stripped too"),
            ("whole.json", "it is no whole 64-bit ELF file"),
        ] {
            let refused = show(&program, &["time.json", "--symbols", file]);
            assert_eq!((refused.status.code(), refused.stdout.as_str()), (Some(2), ""));
            assert_has(&refused.stderr, cause);
        }
    }
}
