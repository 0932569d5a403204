//! The program keeps its arguments, streams, terminal, signals and exit status.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Stdio};
use std::time::Duration;

use crate::support::{self, assert_has, build};
use crate::{Scratch, terminal};

const PATIENCE: Duration = Duration::from_secs(60);

fn signal(process: i32, signal: i32) {
    // SAFETY: The call takes no pointer, and the process is a child that nothing has waited for.
    assert_eq!(unsafe { libc::kill(process, signal) }, 0);
}

#[test]
fn it_starts_with_the_signals_descriptors_and_arguments_of_the_command() {
    let scratch = Scratch::with_habits();
    for setup in [":", "trap '' PIPE CHLD HUP", "exec <&- 7</dev/null"] {
        let described = |through: &[&str]| {
            let mut shell = scratch.command("bash");
            shell.args(["-c", &format!("{setup}; exec \"$@\""), "bash"]).args(through);
            support::run(shell.args(["./habits", "describes-itself", "", "--cpu", "a b", "--"]))
                .succeeded()
                .stdout
        };
        assert_eq!(
            described(&[build::command().to_str().unwrap(), "run"]),
            described(&[]),
            "{setup}"
        );
    }
}

#[test]
fn it_keeps_its_terminal() {
    let [_outer, inner] = terminal();
    let scratch = Scratch::new();
    support::run(scratch.stackspy("run -- test -t 0").stdin(inner)).succeeded();
}

#[test]
fn the_command_ends_as_it_does() {
    let scratch = Scratch::with_habits();
    assert_eq!(scratch.run_script("--live", "exit 7").status.code(), Some(7));
    let terminated = scratch.run_script("--live", "kill -TERM $$");
    assert_eq!(terminated.status.signal(), Some(libc::SIGTERM));
    assert_has(&terminated.stderr, "stackspy: sh, all threads");
    let crashed = scratch.run("run -- ./habits crashes");
    assert_eq!(crashed.status.signal(), Some(libc::SIGSEGV));
    assert_has(&crashed.stderr, "habits was ended by signal 11 before it could report");
    assert_eq!(scratch.run("run -- ./absent").status.code(), Some(127));
}

/// Starts a program that counts `SIGTERM`, in a group of its own, and waits until it does.
fn counting_signals(scratch: &Scratch) -> Child {
    let mut command = scratch.stackspy("run -o p.json -- ./habits counts-signals");
    let mut child = command.stderr(Stdio::piped()).process_group(0).spawn().unwrap();
    BufReader::new(child.stderr.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    child
}

#[test]
fn a_signal_for_the_command_or_for_its_group_arrives_once() {
    let scratch = Scratch::with_habits();
    for sign in [1, -1] {
        let mut child = counting_signals(&scratch);
        signal(sign * child.id() as i32, libc::SIGTERM);
        assert_eq!(support::wait_for_end(PATIENCE, &mut child).unwrap().code(), Some(11), "{sign}");
    }
}

#[test]
fn the_command_stops_and_goes_on_with_it() {
    let scratch = Scratch::with_habits();
    let mut child = counting_signals(&scratch);
    let (command, mut status) = (child.id() as i32, 0);
    signal(-command, libc::SIGTSTP);
    // SAFETY: `status` is a valid place.
    assert_eq!(unsafe { libc::waitpid(command, &mut status, libc::WUNTRACED) }, command);
    assert!(libc::WIFSTOPPED(status));
    signal(-command, libc::SIGCONT);
    signal(command, libc::SIGTERM);
    assert_eq!(support::wait_for_end(PATIENCE, &mut child).unwrap().code(), Some(11));
}

#[test]
fn a_pipe_ends_when_it_closes_that() {
    let scratch = Scratch::with_habits();
    let mut child = scratch
        .stackspy("run -o p.json -- ./habits closes-stdout")
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    child.stdout.take().unwrap().read_to_end(&mut Vec::new()).unwrap();
    assert!(child.try_wait().unwrap().is_none());
    scratch.write("stop", "");
    assert!(support::wait_for_end(PATIENCE, &mut child).unwrap().success());
}

#[test]
fn the_report_comes_though_it_closes_stderr_and_nothing_of_ours_goes_to_its_own() {
    let scratch = Scratch::with_habits();
    let outcome =
        scratch.run_script("--live", "exec 2>errors; ./habits allocates; exec 2>&-").succeeded();
    assert_has(&outcome.stderr, "in keeps");
    assert_eq!(std::fs::read(scratch.path("errors")).unwrap(), b"");
}
