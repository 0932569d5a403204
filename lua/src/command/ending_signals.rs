//! Catches the signals that would end the command, so that it can report before it dies of them.

use std::ffi::c_int;
use std::io::{self, Read};
use std::os::fd::{IntoRawFd, RawFd};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};
use std::{mem, ptr, thread};

const SIGNALS: [c_int; 4] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGPIPE];
/// `timeout` signals both its child and the child's group. A later signal means that the user insists.
const DUPLICATES_WITHIN: Duration = Duration::from_secs(1);
/// Service managers commonly wait 30 seconds before they kill.
const DEADLINE: Duration = Duration::from_secs(20);

struct Caught {
    process: u32,
    since: Instant,
    /// Wakes the thread that reports.
    pipe: RawFd,
    /// In the order of `SIGNALS`.
    replaced: [libc::sigaction; SIGNALS.len()],
}

static CAUGHT: OnceLock<Caught> = OnceLock::new();
/// The milliseconds at which the first signal came, above its number in the low byte; else 0.
static FIRST: AtomicU64 = AtomicU64::new(0);
/// Rust ignores `SIGPIPE` before `main`, while `lua` keeps what it was started with.
static STARTED_IGNORING_SIGPIPE: AtomicBool = AtomicBool::new(false);

#[used]
#[cfg_attr(target_vendor = "apple", unsafe(link_section = "__DATA,__mod_init_func"))]
#[cfg_attr(not(target_vendor = "apple"), unsafe(link_section = ".init_array"))]
static BEFORE_MAIN: extern "C" fn() = note_sigpipe;

extern "C" fn note_sigpipe() {
    STARTED_IGNORING_SIGPIPE.store(action_of(libc::SIGPIPE).sa_sigaction == libc::SIG_IGN, Relaxed);
}

/// Runs `react` at the first signal. It gets a thread of its own, since a script may wait for input,
/// or loop in code that no hook reaches.
pub fn catch(react: impl FnOnce() + Send + 'static) -> io::Result<()> {
    if !STARTED_IGNORING_SIGPIPE.load(Relaxed) {
        // SAFETY: The default is no function of ours.
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
    }
    let (mut reader, writer) = io::pipe()?;
    let caught = CAUGHT.get_or_init(|| Caught {
        process: std::process::id(),
        since: Instant::now(),
        pipe: writer.into_raw_fd(),
        replaced: SIGNALS.map(action_of),
    });
    thread::Builder::new().spawn(move || {
        stackspy::unrecorded(|| {
            reader.read_exact(&mut [0])?;
            // Whoever pressed Ctrl-C can do so again.
            if first() != Some(libc::SIGINT) {
                start_deadline();
            }
            react();
            io::Result::Ok(())
        })
    })?;
    for (signal, replaced) in SIGNALS.into_iter().zip(caught.replaced) {
        // As in a shell's background job, or under `nohup`.
        if replaced.sa_sigaction == libc::SIG_IGN {
            continue;
        }
        let ours = libc::sigaction {
            sa_sigaction: on_signal as *const () as usize,
            sa_flags: libc::SA_RESTART,
            ..replaced
        };
        // SAFETY: The handler has the type that the flags state, and is async-signal-safe.
        unsafe { libc::sigaction(signal, &ours, ptr::null_mut()) };
    }
    Ok(())
}

pub fn has_come() -> bool {
    first().is_some()
}

/// If a signal has come, does what it would have done.
pub fn pass_on() {
    if let Some(signal) = first() {
        die_of(signal);
    }
}

fn first() -> Option<c_int> {
    Some(c_int::from(FIRST.load(Relaxed) as u8)).filter(|&signal| signal != 0)
}

extern "C" fn on_signal(signal: c_int) {
    // A C module's handler may call the one that it has replaced.
    if action_of(signal).sa_sigaction != on_signal as *const () as usize {
        return;
    }
    // A child that a C module has forked shares the pipe, but has no report to make.
    let Some(caught) = CAUGHT.get().filter(|caught| caught.process == std::process::id()) else {
        return die_of(signal);
    };
    let now = caught.since.elapsed().as_millis() as u64;
    match FIRST.compare_exchange(0, now << 8 | signal as u64, Relaxed, Relaxed) {
        Ok(_) => {
            // SAFETY: The pipe is never closed, and has room for this one byte.
            unsafe { libc::write(caught.pipe, [0u8].as_ptr().cast(), 1) };
        }
        // Each write to a closed pipe brings one, and no user sent it.
        Err(_) if signal == libc::SIGPIPE => {}
        Err(first) => {
            if Duration::from_millis(now.saturating_sub(first >> 8)) > DUPLICATES_WITHIN {
                die_of(signal);
            }
        }
    }
}

/// Ends the command if a repetition or the report takes too long.
fn start_deadline() {
    let started = thread::Builder::new().spawn(|| {
        thread::sleep(DEADLINE);
        pass_on();
    });
    if started.is_err() {
        pass_on();
    }
}

/// Returns only if a `STACKSPY` variable had the signal caught, for a report of its own.
fn die_of(signal: c_int) {
    let index = SIGNALS.iter().position(|&ending| ending == signal);
    let (Some(caught), Some(index)) = (CAUGHT.get(), index) else { return };
    let replaced = &caught.replaced[index];
    // SAFETY: The action is the one that the process had, and the set is valid when it is read.
    unsafe {
        libc::sigaction(signal, replaced, ptr::null_mut());
        let mut blocked_in_handler: libc::sigset_t = mem::zeroed();
        libc::sigaddset(&mut blocked_in_handler, signal);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &blocked_in_handler, ptr::null_mut());
        libc::raise(signal);
        // The kernel spares process 1, whose script would wait for the locked stdout for good.
        if replaced.sa_sigaction == libc::SIG_DFL {
            libc::_exit(128 + signal);
        }
    }
}

fn action_of(signal: c_int) -> libc::sigaction {
    // SAFETY: All zeros is a valid action, and nothing is changed.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        action
    }
}
