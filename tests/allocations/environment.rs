//! What the variables switch on, and where reports go.

#[cfg(target_os = "linux")]
use std::os::unix::fs::PermissionsExt;
#[cfg(target_os = "linux")]
use std::os::unix::process::CommandExt;

use stackspy::AllocSpy;
use unicode_width::UnicodeWidthStr;

use crate::churn;
use crate::support::{self, assert_has, assert_lacks, build, in_child};

fn two_scopes() {
    for (name, count) in [("parse json", 3), ("render", 5)] {
        let _spy = AllocSpy::open(name);
        churn(count, 1000);
    }
}

#[test]
fn scopes_are_inert_and_silent_while_stackspy_is_off() {
    let outcome = in_child(&[("STACKSPY", "0")], || {
        let spy = AllocSpy::open("idle");
        assert!(!spy.is_enabled() && spy.close().is_none());
    });
    assert_eq!(outcome.map(|outcome| outcome.succeeded().stderr).unwrap_or_default(), "");
}

#[test]
fn scopes_and_the_process_report_past_libtests_capture() {
    let Some(outcome) = in_child(&[("STACKSPY", " Alloc ")], two_scopes) else { return };
    let printed = outcome.succeeded().stderr;
    assert_has(&printed, "Bytes in parse json: 1 context, 2.9 KiB in all");
    assert_has(&printed, "Instances in render: 1 context, 5 in all");
    assert_has(&printed, "stackspy: allocations, all threads");
    assert_has(&printed, " sites, ");
    assert_lacks(&printed, "\x1b");
}

#[test]
fn a_scope_pattern_picks_scopes_and_drops_the_process_report() {
    let variables =
        [("STACKSPY", "alloc"), ("STACKSPY_SCOPE", "parse*"), ("STACKSPY_BYTES", "off")];
    let Some(outcome) = in_child(&variables, two_scopes) else { return };
    assert_has(&outcome.stderr, "Instances in parse json");
    for absent in ["render", "all threads", "Bytes in"] {
        assert_lacks(&outcome.stderr, absent);
    }
}

#[test]
fn by_thread_gives_a_line_for_each_test_and_then_the_heaviest() {
    let mut tests = support::command(std::env::current_exe().unwrap());
    tests.args(["counting::parallel::", "--test-threads=4"]);
    tests.env("STACKSPY", "alloc").env("STACKSPY_BY_THREAD", "1");
    let printed = support::run(&mut tests).succeeded().stderr;
    let lines = printed.lines().filter(|line| line.starts_with("counting::parallel::"));
    assert_eq!(lines.count(), 32, "{printed}");
    assert_has(&printed, "Instances in counting::parallel::o: ");
    assert_lacks(&printed, "Instances in counting::parallel::a: ");
}

#[test]
fn bad_settings_get_one_message_each_and_the_program_runs_on() {
    let variables = [("STACKSPY", "aloc"), ("STACKSPY_LIMT", "3")];
    let Some(outcome) = in_child(&variables, two_scopes) else { return };
    let printed = outcome.succeeded().stderr;
    assert_eq!(printed.lines().count(), 2);
    assert_has(&printed, "ignoring STACKSPY=aloc: expected a comma list of alloc, live");
    assert_has(&printed, "ignoring STACKSPY_LIMT");
}

#[test]
fn the_environment_wins_on_how_a_report_is_shown_and_code_on_what_is_recorded() {
    let variables = [("STACKSPY_LIMIT", "all"), ("STACKSPY_CONTEXT_SIZE", "3"), ("COLUMNS", "50")];
    in_child(&variables, || {
        let spy = AllocSpy::builder().limit(0).context_size(1).start().unwrap();
        churn(1, 8);
        let report = spy.close().unwrap();
        assert_eq!(report.contexts()[0].frames().len(), 1);
        assert_has(&report.to_string(), "churn");
        assert!(report.to_string().lines().all(|line| line.width() <= 50));
    })
    .map(support::Outcome::succeeded);
}

#[test]
fn each_report_gets_files_of_its_own_and_says_where() {
    if support::is_child() {
        two_scopes();
        return two_scopes();
    }
    let folder = tempfile::tempdir().unwrap();
    let mut test = support::this_test();
    test.current_dir(&folder).env("STACKSPY", "alloc").env("STACKSPY_OUTPUT", "%k.folded, out.txt");
    let read = |name| std::fs::read_to_string(folder.path().join(name)).unwrap();
    // The second run replaces the files of the first.
    for _ in 0..2 {
        let printed = support::run(&mut test).succeeded().stderr;
        assert_eq!(
            printed.matches(&format!("stackspy: wrote {}", folder.path().display())).count(),
            10,
            "{printed}"
        );
        assert_eq!(folder.path().read_dir().unwrap().count(), 10);
    }
    for file in ["alloc.render.folded", "alloc.render.2.folded"] {
        assert_has(&read(file), "allocations::environment::two_scopes;allocations::churn 5000\n");
    }
    assert_has(&read("out.txt"), "stackspy: allocations, all threads");
}

#[test]
#[cfg(target_os = "linux")]
fn colour_needs_a_terminal_and_no_no_color() {
    use std::os::fd::{FromRawFd, OwnedFd};
    if support::is_child() {
        return two_scopes();
    }
    for (no_color, has_colour) in [("", true), ("1", false)] {
        let (mut leader, mut follower) = (0, 0);
        let size = libc::winsize { ws_row: 24, ws_col: 47, ws_xpixel: 0, ws_ypixel: 0 };
        // SAFETY: The places are valid, and the new descriptors get one owner each.
        let (leader, follower) = unsafe {
            let (name, modes) = (std::ptr::null_mut(), std::ptr::null());
            assert_eq!(libc::openpty(&mut leader, &mut follower, name, modes, &size), 0);
            (std::fs::File::from_raw_fd(leader), OwnedFd::from_raw_fd(follower))
        };
        let mut test = support::this_test();
        test.envs([("STACKSPY", "alloc"), ("STACKSPY_SCOPE", "render"), ("TERM", "xterm")]);
        test.env("NO_COLOR", no_color).env_remove("COLUMNS");
        assert!(support::wait(test.stderr(follower).stdout(std::process::Stdio::null())).success());
        let mut lines = std::io::BufRead::lines(std::io::BufReader::new(leader));
        let title = lines.next().unwrap().unwrap();
        assert_eq!(title.contains("\x1b["), has_colour);
        assert!(has_colour || title.width() <= 47);
    }
}

/// Making a setuid program of another user takes root. `.ci/run` has it, and checks that.
#[test]
#[ignore = "slow: `.ci/run slow` runs it"]
#[cfg(target_os = "linux")]
fn a_setuid_program_ignores_the_variables() {
    // SAFETY: Takes nothing and cannot fail.
    if unsafe { libc::geteuid() } != 0 {
        return assert!(std::env::var_os("TEST_NEEDS_ROOT").is_none(), "not root");
    }
    let program = build::rust("callers", &[]);
    let folder = tempfile::tempdir().unwrap();
    let copy = folder.path().join("callers");
    support::run(std::process::Command::new("cp").arg(&program.path).arg(&copy)).succeeded();
    let printed = |mode| {
        for (path, mode) in [(folder.path(), 0o755), (&copy, mode)] {
            std::fs::set_permissions(path, PermissionsExt::from_mode(mode)).unwrap();
        }
        let mut command = support::command(&copy);
        support::run(command.uid(65534).current_dir("/").env("STACKSPY", "alloc"))
            .succeeded()
            .stderr
    };
    assert_has(&printed(0o755), "all threads");
    assert_lacks(&printed(0o4755), "all threads");
}

#[test]
fn a_run_that_ends_in_process_exit_reports_and_keeps_its_status() {
    // Windows ignores the case of names.
    let variable = if cfg!(windows) { "stackspy" } else { "STACKSPY" };
    let Some(outcome) = support::in_child(&[(variable, "live")], || {
        // Other threads are still at work, as when a test run fails.
        std::thread::spawn(|| {
            loop {
                churn(1, 8)
            }
        });
        churn(100, 1 << 20);
        std::process::exit(101);
    }) else {
        return;
    };
    assert_eq!(
        (outcome.status.code(), outcome.stderr.matches("all threads").count()),
        (Some(101), 1)
    );
    assert_has(&outcome.stderr, "allocations::churn");
}

#[test]
fn a_relative_output_is_written_where_the_program_started() {
    if support::is_child() {
        return std::env::set_current_dir("..").unwrap();
    }
    let folder = tempfile::tempdir().unwrap();
    let variables = [("STACKSPY", "alloc"), ("STACKSPY_OUTPUT", "report.json")];
    support::run(support::this_test().envs(variables).current_dir(&folder)).succeeded();
    assert_eq!(
        stackspy::Profile::load(folder.path().join("report.json")).unwrap().name(),
        "allocations"
    );
}
