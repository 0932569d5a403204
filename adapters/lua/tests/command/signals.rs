//! A signal that ends the command leaves a report.

use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ChildStdin, Stdio};
use std::time::{Duration, Instant};

use crate::c_module;
use crate::support::{self, Outcome, assert_has};

/// The command, with a script that has begun. Its input stays open.
struct Started {
    child: Child,
    _stdin: ChildStdin,
    _folder: tempfile::TempDir,
}

impl Started {
    fn new(flag: &str, rest: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let script = format!("if not began then began = true print() io.stdout:flush() end {rest}");
        std::fs::write(folder.path().join("a.lua"), script).unwrap();
        let mut command = support::command(env!("CARGO_BIN_EXE_stackspy-lua"));
        support::reset_ignored_signals(command.current_dir(&folder).args([flag, "a.lua"]));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
        Self { _stdin: child.stdin.take().unwrap(), child, _folder: folder }
    }

    fn send(&self, signal: i32) {
        // SAFETY: The call takes no pointer, and nothing has waited for the child yet.
        assert_eq!(unsafe { libc::kill(self.child.id() as i32, signal) }, 0);
    }

    /// Sends the signal, which the command must die of, and returns what it wrote to stderr.
    #[track_caller]
    fn dies_of(mut self, signal: i32) -> String {
        // A report is shorter than a pipe's buffer.
        let status = support::wait_for_end(Duration::from_secs(120), &mut self.child);
        let stderr = self.child.stderr.map(|pipe| std::io::read_to_string(pipe).unwrap());
        let stderr = stderr.unwrap_or_default();
        assert_eq!(status.and_then(|status| status.signal()), Some(signal), "{stderr}");
        stderr
    }
}

/// Runs a script that loads a C module, which runs these statements.
fn run_in_c(flag: &str, statements: &str) -> Outcome {
    let folder = c_module(&format!(
        "#include <signal.h>\n#include <stdio.h>\n#include <sys/wait.h>\n#include <unistd.h>
        static void (*replaced)(int);
        static void chain(int signal) {{ if (replaced != SIG_DFL) replaced(signal); }}
        int luaopen_module(void *state) {{ {statements} return 0; }}"
    ));
    std::fs::write(folder.path().join("a.lua"), "require 'module'").unwrap();
    let mut command = support::command(env!("CARGO_BIN_EXE_stackspy-lua"));
    support::reset_ignored_signals(command.current_dir(&folder).args([flag, "a.lua"]));
    support::run(&mut command)
}

#[test]
fn the_command_reports_and_then_dies_of_the_signal() {
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        for (flag, rest, expected) in [
            ("--cpu", "while true do end", "of CPU time"),
            ("--alloc", "io.read()", "allocation"),
            ("--trace", "while true do end", "1 execution"),
            ("--repeat=1000000", "for _ = 1, 1e6 do end", "repetitions"),
        ] {
            let started = Started::new(flag, rest);
            started.send(signal);
            assert_has(&started.dies_of(signal), expected);
        }
    }
}

#[test]
fn a_signal_that_comes_twice_at_once_counts_once() {
    let outcome = run_in_c("--repeat=2", "raise(SIGINT); raise(SIGINT);");
    assert_eq!(outcome.status.signal(), Some(libc::SIGINT));
    assert_has(&outcome.stderr, "a.lua, repetitions");
}

#[test]
fn a_later_signal_does_not_wait_for_the_report() {
    let mut started = Started::new("--repeat=2", "io.read()");
    let began = Instant::now();
    while started.child.try_wait().unwrap().is_none() {
        started.send(libc::SIGINT);
        std::thread::sleep(Duration::from_millis(50));
    }
    assert!(began.elapsed() >= Duration::from_secs(1));
    assert_eq!(started.dies_of(libc::SIGINT), "");
}

#[test]
#[ignore = "slow: `.ci/run slow` runs it"]
fn sigterm_ends_a_repetition_that_does_not_end() {
    let started = Started::new("--repeat=2", "io.read()");
    started.send(libc::SIGTERM);
    assert_eq!(
        started.dies_of(libc::SIGTERM),
        "stackspy: no report: it took more than 20 seconds\n"
    );
}

#[test]
fn a_forked_child_dies_of_its_signal_alone() {
    let outcome = run_in_c(
        "--cpu",
        r#"int status;
        if (fork() == 0) { raise(SIGINT); _exit(0); }
        wait(&status);
        printf("%d", WTERMSIG(status));"#,
    );
    assert_eq!(outcome.succeeded().stdout, libc::SIGINT.to_string());
}

#[test]
fn a_modules_handler_may_call_the_one_that_it_replaced() {
    let outcome = run_in_c("--cpu", "replaced = signal(SIGINT, chain); raise(SIGINT);");
    assert_has(&outcome.succeeded().stderr, "of CPU time");
}

#[test]
fn a_signal_ends_the_command_when_nothing_reads_its_report() {
    // Ctrl-C also ends the other commands of a pipeline.
    let mut started = Started::new("--cpu", "io.read()");
    drop(started.child.stderr.take());
    started.send(libc::SIGINT);
    started.dies_of(libc::SIGINT);
}

#[test]
fn a_script_ends_when_nothing_reads_its_output() {
    let mut started = Started::new("--cpu", "while true do print('more') end");
    drop(started.child.stdout.take());
    assert_has(&started.dies_of(libc::SIGPIPE), "of CPU time");
}

#[test]
fn a_program_that_the_script_runs_does_not_ignore_sigpipe() {
    let script = "io.write(io.popen('kill -s PIPE $$; echo survived'):read('*a'))";
    let (status, stdout, ..) = crate::run(script, "app/main.lua");
    assert_eq!((status, stdout.as_str()), (0, ""));
}

#[test]
fn signals_that_were_ignored_stay_so() {
    let folder = tempfile::tempdir().unwrap();
    let script = "os.execute('for s in INT TERM HUP PIPE; do kill -s $s $PPID; done') print('on')";
    std::fs::write(folder.path().join("a.lua"), script).unwrap();
    let mut shell = support::command("sh");
    shell.args(["-c", "trap '' INT TERM HUP PIPE; exec \"$0\" a.lua"]);
    let outcome = support::run(shell.arg(env!("CARGO_BIN_EXE_stackspy-lua")).current_dir(&folder));
    assert_eq!(outcome.succeeded().stdout, "on\n");
}
