//! Output files: failures, many writers at once, and one report after another.

use std::os::unix::process::CommandExt;
use std::process::Stdio;

use stackspy::{Metric, Profile, measure};

use crate::churn;
use crate::support::{self, alone, assert_has, assert_lacks};

#[test]
fn a_file_that_cannot_be_written_gets_one_message_and_the_report_goes_to_stderr() {
    if support::is_child() {
        return churn(1, 8);
    }
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("old.json"), "old").unwrap();
    std::os::unix::fs::symlink("/dev/full", folder.path().join("full.json")).unwrap();
    let cases = [
        ("missing/a.json", libc::ENOENT),
        ("old.json/a.json", libc::ENOTDIR),
        ("full.json", libc::ENOSPC),
        ("old.json", libc::EFBIG),
    ];
    for (path, cause) in cases {
        let mut test = support::this_test();
        test.current_dir(&folder).envs([("STACKSPY", "alloc"), ("STACKSPY_OUTPUT", path)]);
        // Stands for a disk that fills up: writes fail after the first hundred bytes.
        let limit_files = move || {
            // SAFETY: Both calls are async-signal-safe.
            (cause == libc::EFBIG).then(|| unsafe {
                libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
                libc::setrlimit(libc::RLIMIT_FSIZE, &libc::rlimit { rlim_cur: 100, rlim_max: 100 })
            });
            Ok(())
        };
        // SAFETY: `limit_files` makes only async-signal-safe calls.
        let output = unsafe { test.pre_exec(limit_files) }.output().unwrap();
        let printed = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success());
        assert_eq!(printed.matches("cannot write").count(), 1, "{printed}");
        assert_has(&printed, &format!("/{path}: {}\n", std::io::Error::from_raw_os_error(cause)));
        assert_has(&printed, "all threads");
    }
    assert_eq!(std::fs::read_to_string(folder.path().join("old.json")).unwrap(), "old");
    assert_eq!(folder.path().read_dir().unwrap().count(), 2);
}

#[test]
fn a_closed_stderr_does_not_end_the_program() {
    if support::is_child() {
        // SAFETY: Restores the default, as many command-line programs do.
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
        return drop(stackspy::AllocSpy::open("scope"));
    }
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    assert!(
        support::wait(
            support::this_test().env("STACKSPY", "alloc").stderr(writer).stdout(Stdio::null())
        )
        .success()
    );
}

#[test]
fn the_processes_of_one_run_never_overwrite_each_other() {
    if support::is_child() {
        return churn(1, 8);
    }
    let folder = tempfile::tempdir().unwrap();
    let test = support::this_test();
    // The shell stands for `cargo test`: six at once, then two in turn.
    let mut shell = std::process::Command::new("sh");
    shell.args(["-c", r#"for n in 1 2 3 4 5 6; do "$@" & done; wait; "$@"; "$@"; true"#, "sh"]);
    shell.arg(test.get_program()).args(test.get_args()).current_dir(&folder);
    shell.envs(test.get_envs().filter_map(|(name, value)| Some((name, value?))));
    support::run(shell.envs([("STACKSPY", "alloc"), ("STACKSPY_OUTPUT", "out.json")])).succeeded();
    let files: Vec<_> = folder
        .path()
        .read_dir()
        .unwrap()
        .map(|file| Profile::load(file.unwrap().path()).unwrap())
        .collect();
    assert_eq!(files.len(), 8);
    assert!(files.iter().all(|profile| profile.total(Metric::Allocations) > 0));
}

#[test]
#[cfg(target_env = "gnu")]
fn a_second_report_does_not_show_the_firsts_work_and_symbols_can_be_given_back() {
    use stackspy::{AllocSpy, Limit};
    use stackspy_workloads::Workload;
    let in_use = || {
        // SAFETY: Takes nothing and cannot fail.
        let heap = unsafe { libc::mallinfo2() };
        // Large blocks have mappings of their own.
        heap.uordblks + heap.hblkhd
    };
    alone(|| {
        // A release build has few addresses to name in each.
        let works = [Workload::Regex, Workload::Syn, Workload::Rhai].map(Workload::prepare);
        let spy = AllocSpy::builder().context_size(Limit::All).start().unwrap();
        works.iter().for_each(|work| work());
        let first = spy.close().unwrap();
        let second = measure(|| (first.contexts().len(), churn(2, 8))).1;
        assert_eq!(second.allocations(), 2);
        assert_lacks(&second.to_string(), "gimli");
        let with_symbols = in_use();
        stackspy::release_symbols();
        assert!(in_use() + (100 << 10) < with_symbols);
        assert_has(&measure(|| churn(1, 8)).1.to_string(), "churn");
    });
}
