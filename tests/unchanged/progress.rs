//! Long work shows on a terminal, and nowhere else.

use std::fs::File;
use std::io::{Read, Write};
use std::process::{Child, Stdio};
use std::time::Duration;

use crate::support::assert_has;
use crate::{Scratch, terminal};

/// Starts a command that reads until its input is closed.
fn reading(scratch: &Scratch, stderr: Stdio) -> Child {
    let mut command = scratch.stackspy("show /dev/stdin");
    command.env("TERM", "xterm").stdin(Stdio::piped()).stdout(Stdio::null()).stderr(stderr);
    let child = command.spawn().unwrap();
    writeln!(child.stdin.as_ref().unwrap(), "this is no stack").unwrap();
    child
}

fn read_until(terminal: &mut File, end: &str) -> String {
    let (mut shown, mut byte) = (Vec::new(), [0]);
    while !shown.ends_with(end.as_bytes()) {
        terminal.read_exact(&mut byte).unwrap();
        shown.push(byte[0]);
    }
    String::from_utf8(shown).unwrap()
}

#[test]
fn a_terminal_is_told_of_a_long_step_until_something_is_printed() {
    let (scratch, [outer, inner]) = (Scratch::new(), terminal());
    let (mut child, mut outer) = (reading(&scratch, inner.into()), File::from(outer));
    assert!(read_until(&mut outer, " s, reading /dev/stdin").starts_with("\r\x1b[Kstackspy: "));
    assert_eq!(child.wait().unwrap().code(), Some(2));
    assert_has(&read_until(&mut outer, "\n"), "\r\x1b[Kstackspy: cannot read /dev/stdin");
}

#[test]
fn a_pipe_gets_only_the_messages() {
    let scratch = Scratch::new();
    let child = reading(&scratch, Stdio::piped());
    std::thread::sleep(Duration::from_millis(1500));
    let printed = String::from_utf8(child.wait_with_output().unwrap().stderr).unwrap();
    assert!(printed.starts_with("stackspy: cannot read /dev/stdin"), "{printed}");
}
