//! Timed writes, the server, and processes that outlive the command.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Stdio};
use std::time::Duration;

use crate::Scratch;
use crate::support::{self, assert_has};

const PATIENCE: Duration = Duration::from_secs(60);

#[track_caller]
fn wait_until(mut holds: impl FnMut() -> bool) {
    support::answer_within(PATIENCE, || holds().then_some(())).expect("it never came to that");
}

fn stop(scratch: &Scratch, child: &mut Child) {
    scratch.write("stop", "");
    assert!(support::wait_for_end(PATIENCE, child).unwrap().success());
}

#[test]
fn timed_writes_hold_a_forked_worker_on_one_time_axis() {
    let scratch = Scratch::with_habits();
    let mut command =
        scratch.stackspy("run --every 200ms -o p.json -- env ./habits forks-a-worker");
    let mut child = command.stderr(Stdio::null()).spawn().unwrap();
    wait_until(|| {
        let growth = scratch.run("show p.json --view growth").stdout;
        growth.contains("1 site still growing") && growth.contains("keeps")
    });
    stop(&scratch, &mut child);
}

#[test]
fn a_program_that_is_killed_leaves_its_last_write() {
    let scratch = Scratch::with_habits();
    let script =
        "(until grep -qs keeps p.json; do sleep 0.1; done; kill -KILL $$) & exec ./habits leaks";
    let outcome = scratch.run_script("--every 200ms -o p.json", script);
    assert_has(
        &outcome.stderr,
        "habits was ended by signal 9 before it could report. Its profile is that of its last write",
    );
    assert_has(&scratch.run("show p.json").stdout, "keeps");
}

#[test]
fn the_command_serves_the_programs_profiles() {
    let scratch = Scratch::with_habits();
    let mut child =
        scratch.stackspy("run --serve 0 -- ./habits leaks").stderr(Stdio::piped()).spawn().unwrap();
    let (mut stderr, mut line) = (BufReader::new(child.stderr.take().unwrap()), String::new());
    stderr.read_line(&mut line).unwrap();
    let address = line.trim().trim_start_matches("stackspy: serving http://").trim_end_matches('/');
    let get = |path: &str| {
        let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), Vec::new());
        write!(stream, "GET {path} HTTP/1.1\r\n\r\n").unwrap();
        stream.read_to_end(&mut answer).unwrap();
        String::from_utf8_lossy(&answer).into_owned()
    };
    wait_until(|| get("/heap.txt?metric=live_bytes").contains("in keeps"));
    for path in ["/", "/debug/pprof/heap", "/debug/pprof/profile?seconds=1"] {
        assert!(get(path).starts_with("HTTP/1.1 200"), "{path}");
    }
    assert_has(&get("/cpu.txt"), "was not started with --cpu");
    stop(&scratch, &mut child);
}

#[test]
fn a_daemon_does_not_hold_the_command_and_writes_its_own_file() {
    let scratch = Scratch::with_habits();
    let outcome = scratch.run("run -o p.txt -- ./habits becomes-a-daemon").succeeded();
    let (_, rest) = outcome.stderr.split_once("still running: habits (").expect(&outcome.stderr);
    let file = scratch.path(&format!("p.pid{}.txt", rest.split(')').next().unwrap()));
    std::thread::sleep(Duration::from_millis(200));
    scratch.write("stop", "");
    wait_until(|| file.exists());
    assert_has(&std::fs::read_to_string(file).unwrap(), "in keeps");
}
