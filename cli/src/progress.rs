//! Shows on a terminal what the command is doing, once that has taken a while.

use std::io::{IsTerminal, Write};
use std::sync::{Mutex, Once};
use std::time::{Duration, Instant};

use stackspy_process::{lock, os};
use stackspy_report::text;

/// Shorter work shows nothing.
const QUIET_TIME: Duration = Duration::from_secs(1);
const TIME_BETWEEN_DRAWS: Duration = Duration::from_millis(200);
const CLEAR_LINE: &str = "\r\x1b[K";

/// The work since the command last printed something.
struct Work {
    began: Instant,
    step: String,
    is_shown: bool,
}

static WORK: Mutex<Option<Work>> = Mutex::new(None);

/// Tells what the command does from now on, such as `reading old.json`.
pub fn step(step: impl Into<String>) {
    static DRAWING: Once = Once::new();
    let new = || Work { began: Instant::now(), step: String::new(), is_shown: false };
    lock(&WORK).get_or_insert_with(new).step = step.into();
    DRAWING.call_once(|| {
        let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
        if std::io::stderr().is_terminal() && !is_dumb {
            // The work can do without this thread.
            let _ = std::thread::Builder::new().spawn(keep_drawing);
        }
    });
}

/// Takes the line away until the next [`step`]. Call this before anything is printed.
pub fn end() {
    if lock(&WORK).take().is_some_and(|work| work.is_shown) {
        write(CLEAR_LINE);
    }
}

fn keep_drawing() {
    loop {
        std::thread::sleep(TIME_BETWEEN_DRAWS);
        // The lock is held while drawing, so that no line follows `end`.
        if let Some(work) = &mut *lock(&WORK)
            && work.began.elapsed() >= QUIET_TIME
        {
            let (seconds, step) = (work.began.elapsed().as_secs(), text::escape(&work.step));
            let line = format!("stackspy: {seconds} s, {step}");
            // A line that wraps could not be cleared.
            let width =
                os::stderr_columns().map_or(usize::MAX, |columns| columns.saturating_sub(1));
            write(&(CLEAR_LINE.to_owned() + &text::keep_start(&line, width)));
            work.is_shown = true;
        }
    }
}

fn write(text: &str) {
    // There is nowhere left to report a failure to.
    let _ = std::io::stderr().write_all(text.as_bytes());
}
