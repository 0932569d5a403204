//! Runs a program as if the command were not between it and its caller: it gets the command's signals
//! and streams, and the command stops and ends as it does.

use std::ffi::c_int;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode, ExitStatus};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use stackspy_process::os;

use super::sentinel::{Sentinel, open_descriptors};
use super::signals;

/// Rust's runtime ignores `SIGPIPE` and fills closed streams before `main`, so these are noted earlier.
static IGNORED_SIGPIPE: AtomicBool = AtomicBool::new(false);
static CLOSED_STREAMS: [AtomicBool; 3] = [const { AtomicBool::new(false) }; 3];

#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_WHAT_WAS_INHERITED: extern "C" fn() = {
    extern "C" fn note() {
        IGNORED_SIGPIPE.store(os::handler_of(libc::SIGPIPE) == libc::SIG_IGN, Relaxed);
        for (stream, was_closed) in (0..).zip(&CLOSED_STREAMS) {
            // SAFETY: The call takes no pointer.
            was_closed.store(unsafe { libc::fcntl(stream, libc::F_GETFD) } < 0, Relaxed);
        }
    }
    note
};

/// Takes all of the command's signals.
pub struct Supervisor {
    sentinel: Sentinel,
    inherited_mask: libc::sigset_t,
    ignored_sigchld: bool,
}

impl Supervisor {
    /// Blocks all signals. Call it before any thread is started.
    pub fn new() -> io::Result<Self> {
        let inherited_mask = signals::mask(libc::SIG_BLOCK, &signals::all());
        // SAFETY: The default is no function. With the signal ignored, a child would leave no status.
        let ignored_sigchld =
            unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) } == libc::SIG_IGN;
        Ok(Self { sentinel: Sentinel::start()?, inherited_mask, ignored_sigchld })
    }

    /// Starts a program with the signals and streams that the command was started with.
    pub fn spawn(&self, command: &mut Command) -> io::Result<u32> {
        let ignored =
            [(libc::SIGPIPE, IGNORED_SIGPIPE.load(Relaxed)), (libc::SIGCHLD, self.ignored_sigchld)];
        let mask = self.inherited_mask;
        let restore = move || {
            // SAFETY: Ignoring is no function, and a stream that was closed has no owner in the child.
            unsafe {
                ignored
                    .iter()
                    .filter(|it| it.1)
                    .for_each(|it| _ = libc::signal(it.0, libc::SIG_IGN));
                let closed =
                    (0..).zip(&CLOSED_STREAMS).filter(|(_, was_closed)| was_closed.load(Relaxed));
                closed.for_each(|(stream, _)| _ = libc::close(stream));
            }
            signals::mask(libc::SIG_SETMASK, &mask);
            Ok(())
        };
        // SAFETY: The closure makes only calls that are async-signal-safe.
        Ok(unsafe { command.pre_exec(restore) }.spawn()?.id())
    }

    /// Passes signals on until the program has ended.
    pub fn wait(&self, program: u32) -> ExitStatus {
        let program = program as libc::pid_t;
        loop {
            let Some(info) = signals::take(&signals::all(), None) else { continue };
            if info.si_signo != libc::SIGCHLD {
                self.pass_on(&info, program);
                continue;
            }
            // As process 1, the command is the parent of all orphans too.
            while let Some((child, status)) = changed_child() {
                match status.stopped_signal() {
                    _ if child != program => {}
                    None => return status,
                    // Whoever has stopped the program so will continue it, and not the command.
                    Some(libc::SIGSTOP) => {}
                    Some(signal) => raise_blocked(signal),
                }
            }
        }
    }

    fn pass_on(&self, info: &libc::siginfo_t, program: libc::pid_t) {
        let signal = info.si_signo;
        // SAFETY: The calls take no pointer, and the sender is read only for a signal that has one.
        unsafe {
            let sender = (info.si_code <= libc::SI_USER).then(|| info.si_pid());
            // One of our own writes has failed.
            if sender == Some(libc::getpid()) {
                return;
            }
            let was_for_group = self.sentinel.has_got(signal);
            if sender == Some(program) {
                if !was_for_group && libc::getppid() > 0 {
                    libc::kill(libc::getppid(), signal);
                }
            } else if !was_for_group || libc::getpgid(program) != libc::getpgrp() {
                libc::kill(program, signal);
            }
        }
    }
}

/// A child that has ended or stopped, with its status.
fn changed_child() -> Option<(libc::pid_t, ExitStatus)> {
    let mut status = 0;
    // SAFETY: `status` is a valid place.
    let child = unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG | libc::WUNTRACED) };
    (child > 0).then(|| (child, ExitStatus::from_raw(status)))
}

/// Has a blocked signal take its usual effect on the command.
fn raise_blocked(signal: c_int) {
    // SAFETY: The call takes no pointer.
    unsafe { libc::raise(signal) };
    let blocked = signals::mask(libc::SIG_UNBLOCK, &signals::only(signal));
    signals::mask(libc::SIG_SETMASK, &blocked);
}

/// Closes the command's copies of what the program has inherited, but for standard error. Else a pipe
/// would stay open after the program has closed it.
pub fn release_inherited_descriptors() {
    let nothing = std::fs::File::options().read(true).write(true).open("/dev/null");
    for descriptor in open_descriptors().into_iter().filter(|&it| it != libc::STDERR_FILENO) {
        // SAFETY: All that the command has opened itself closes on `exec`, so nothing owns the others.
        unsafe {
            match (libc::fcntl(descriptor, libc::F_GETFD), &nothing) {
                (0, _) if descriptor > libc::STDERR_FILENO => _ = libc::close(descriptor),
                (0, Ok(nothing)) => _ = libc::dup2(nothing.as_raw_fd(), descriptor),
                _ => {}
            }
        }
    }
}

/// Lets a signal end the command while it makes its report, but no late twin of one for the program.
pub fn allow_interruption() {
    std::thread::spawn(|| {
        std::thread::sleep(Duration::from_secs(1));
        while signals::take(&signals::all(), Some(Duration::ZERO)).is_some() {}
        for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT] {
            signals::mask(libc::SIG_UNBLOCK, &signals::only(signal));
        }
        loop {
            std::thread::park();
        }
    });
}

/// Dies of the signal that the program has died of, or else gives its exit code.
pub fn end_as(status: ExitStatus) -> ExitCode {
    let Some(signal) = status.signal() else {
        return ExitCode::from(status.code().unwrap_or(1) as u8);
    };
    // SAFETY: The calls take no pointer. The command's own core would be of no use to anyone.
    unsafe {
        libc::prctl(libc::PR_SET_DUMPABLE, 0);
        libc::signal(signal, libc::SIG_DFL);
    }
    raise_blocked(signal);
    // Process 1 cannot die so.
    ExitCode::from(128 + signal as u8)
}
