//! Reports in the handler of a signal that would have ended the process, and then dies of it.
//! Runs in the signal handler.
//!
//! Hazard: the signal may interrupt code that holds a lock which the report needs. The handler
//! then has a timer send the signal again a moment later. The same timer ends a report that hangs.

use std::ffi::{c_int, c_void};
use std::mem::zeroed;
use std::ptr;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64};
use std::time::Duration;

use super::signal_timing::{DEADLINE, DUPLICATES_WITHIN, POSTPONEMENTS};
use super::{interrupted, last_report};
use crate::os::{self, KeepErrno};
use crate::{alternate_stack, gate, lifecycle};

const ENDING_SIGNALS: [c_int; 3] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP];
const RETRY_AFTER: Duration = Duration::from_micros(500);
/// How long to wait for a thread to leave the C library. Code that stays there for so long is
/// hardly in the allocator. On a busy machine, the thread runs for only a small part of this time.
const LONGEST_WAIT_FOR_C_LIBRARY: Duration = Duration::from_secs(2);

static ARE_CAUGHT: AtomicBool = AtomicBool::new(false);
/// Whether the program is one of stackspy's own commands, and no host.
static IS_COMMAND: AtomicBool = AtomicBool::new(false);
/// The microseconds at which the first signal came, above its number in the low byte; else 0.
static FIRST: AtomicU64 = AtomicU64::new(0);
/// The kernel's number for the timer, or -1.
static TIMER: AtomicI32 = AtomicI32::new(-1);

/// Installs our handler for each of `SIGINT`, `SIGTERM` and `SIGHUP` that is at its default.
pub fn catch_fatal_signals() {
    os::stay_loaded();
    interrupted::prepare();
    ARE_CAUGHT.store(true, Relaxed);
    ENDING_SIGNALS.into_iter().for_each(catch);
}

/// Like [`catch_fatal_signals`], for a command of stackspy's. It also takes over `SIGPIPE`, and
/// as process 1 it exits with 128 plus the signal's number.
pub fn catch_fatal_signals_of_command() {
    IS_COMMAND.store(true, Relaxed);
    catch_fatal_signals();
    catch(libc::SIGPIPE);
}

/// Takes over `SIGABRT` too, since an allocation has failed. Runs in the allocator hook.
#[cold]
#[inline(never)]
pub fn expect_abort() {
    if ARE_CAUGHT.load(Relaxed) && !gate::is_own_work() {
        let _errno = KeepErrno::now();
        catch(libc::SIGABRT);
    }
}

fn catch(signal: c_int) {
    if os::handler_of(signal) == libc::SIG_DFL {
        // SAFETY: The handler has the type of one that takes a signal's information.
        unsafe { os::set_handler(signal, on_signal as *const () as usize) };
    }
}

/// Takes a signal over again that the host has put back to its default. A handler that does so is
/// about to die of it, and may have interrupted anything.
pub(super) fn catch_again(signal: c_int) {
    if ARE_CAUGHT.load(Relaxed) && ENDING_SIGNALS.contains(&signal) && !may_be_in_handler() {
        catch(signal);
    }
}

/// Whether a handler is the one that [`catch_fatal_signals`] has installed for a signal.
pub(super) fn is_our_handler(signal: c_int, handler: usize) -> bool {
    ENDING_SIGNALS.contains(&signal) && handler == on_signal as *const () as usize
}

/// A child inherits neither its parent's timer nor the signal that its parent is to die of.
pub(super) fn forget_signals_of_parent() {
    FIRST.store(0, SeqCst);
    TIMER.store(-1, Relaxed);
}

/// Whether this thread may be running a signal handler of the host's.
pub(super) fn may_be_in_handler() -> bool {
    // SAFETY: All zeros is a valid set, and without a new mask the call changes nothing.
    let is_blocked = unsafe {
        let mut mask = zeroed();
        libc::pthread_sigmask(libc::SIG_BLOCK, ptr::null(), &mut mask);
        move |signal| libc::sigismember(&mask, signal) == 1 && !is_caught(signal)
    };
    alternate_stack::is_in_use() || interrupted::has_handler_among(is_blocked)
}

/// Whether the handler of a signal is the one that reports and dies.
pub fn is_caught(signal: c_int) -> bool {
    os::handler_of(signal) == on_signal as *const () as usize
}

extern "C" fn on_signal(signal: c_int, info: *const libc::siginfo_t, context: *const c_void) {
    let _errno = KeepErrno::now();
    // The host's own handler may call the one that it has replaced, and with any arguments.
    if !is_caught(signal) {
        return;
    }
    if !last_report::is_owed() {
        return die_of(signal);
    }
    // SAFETY: The kernel has called this handler, and passes a valid `info` and `context`.
    let (info, context) = unsafe { (&*info, &*context.cast::<libc::ucontext_t>()) };
    let now = microseconds();
    let earlier = FIRST.compare_exchange(0, now << 8 | signal as u64, SeqCst, SeqCst).err();
    let waited = Duration::from_micros(earlier.map_or(0, |first| now.saturating_sub(first >> 8)));
    let must_not_return = is_sent_by_this_process(info);
    let first = first_signal().unwrap_or(signal);
    match earlier {
        None => create_timer(signal_for_timer(signal)),
        Some(_) if is_from_timer(info) && waited >= DEADLINE => {
            return give_up(b"stackspy: no report: it took more than 20 seconds\n", first);
        }
        Some(_) if is_from_timer(info) => {}
        // Each write to a closed pipe raises another `SIGPIPE`, which no user sent.
        Some(_) if signal == libc::SIGPIPE => return,
        Some(_) if waited > DUPLICATES_WITHIN => return die_of(signal),
        // `abort` would go on to end the process.
        Some(_) if signal == libc::SIGABRT => return die_if_signalled(),
        Some(_) => return,
    }
    let is_postponed = POSTPONEMENTS.load(SeqCst) > 0 && first != libc::SIGABRT;
    if is_postponed && first == libc::SIGINT {
        return;
    }
    let is_in_c_library = !must_not_return
        && waited < LONGEST_WAIT_FOR_C_LIBRARY
        && interrupted::was_in_c_library(context);
    let may_hold_lock = gate::is_own_work() || is_in_c_library;
    let must_retry = !is_postponed && !last_report::is_under_way() && may_hold_lock;
    if !set_timer(if must_retry { RETRY_AFTER } else { DEADLINE.saturating_sub(waited) }) {
        return give_up(b"stackspy: no report: the system refused a timer\n", first);
    }
    let has_reported = !must_retry && !is_postponed && last_report::make_once(let_signals_in);
    // If the report has begun elsewhere, the process dies when that is done.
    if has_reported || last_report::is_done() {
        die_of(first);
    }
}

pub(super) fn has_come() -> bool {
    first_signal().is_some()
}

fn first_signal() -> Option<c_int> {
    Some(c_int::from(FIRST.load(SeqCst) as u8)).filter(|&signal| signal != 0)
}

/// `SIGPIPE` is blocked while a report is written, so the deadline needs another signal.
fn signal_for_timer(first: c_int) -> c_int {
    match first {
        libc::SIGPIPE => {
            ENDING_SIGNALS.into_iter().find(|&other| is_caught(other)).unwrap_or(first)
        }
        _ => first,
    }
}

/// If a signal has come, waits for the report and dies of the signal.
pub(super) fn die_if_signalled() {
    if let Some(signal) = first_signal().filter(|_| last_report::is_of_this_process()) {
        let came_at = FIRST.load(SeqCst) >> 8;
        let has_time = || microseconds().saturating_sub(came_at) < DEADLINE.as_micros() as u64;
        while last_report::is_owed() && !lifecycle::works_at_exit() && has_time() {
            std::thread::sleep(Duration::from_millis(1));
        }
        die_of(signal);
    }
}

fn give_up(message: &[u8], signal: c_int) {
    // Standard error may be what the report hangs on.
    let mut stderr = libc::pollfd { fd: 2, events: libc::POLLOUT, revents: 0 };
    // SAFETY: `stderr` is one valid entry.
    if unsafe { libc::poll(&mut stderr, 1, 0) } == 1 {
        os::write_stderr(message);
    }
    die_of(signal);
}

/// Ends the process by the signal. This returns only in a host that is process 1, to which the
/// kernel delivers no signal that is at its default.
fn die_of(signal: c_int) {
    // SAFETY: The default is no function of ours, and the other calls take no pointer.
    unsafe {
        os::set_handler(signal, libc::SIG_DFL);
        os::unblock_signals(&[signal]);
        libc::raise(signal);
        if IS_COMMAND.load(Relaxed) {
            libc::_exit(128 + signal);
        }
    }
}

/// On our own stack, lets the timer, a second signal and an abort reach this thread.
fn let_signals_in() {
    let none = libc::stack_t { ss_sp: ptr::null_mut(), ss_flags: libc::SS_DISABLE, ss_size: 0 };
    // SAFETY: Our own handler's frames lie on the alternate stack, so no other must use it. The
    // kernel puts it back when that handler returns.
    unsafe { libc::sigaltstack(&none, ptr::null_mut()) };
    os::unblock_signals(&ENDING_SIGNALS);
    os::unblock_signals(&[libc::SIGABRT]);
}

fn microseconds() -> u64 {
    os::monotonic_time().as_micros() as u64
}

fn is_sent_by_this_process(info: &libc::siginfo_t) -> bool {
    // SAFETY: Signals with these two codes have a sender.
    matches!(info.si_code, libc::SI_USER | libc::SI_TKILL)
        && unsafe { info.si_pid() } as u32 == std::process::id()
}

fn timer_mark() -> *mut c_void {
    TIMER.as_ptr().cast()
}

fn is_from_timer(info: &libc::siginfo_t) -> bool {
    // SAFETY: A timer's signal has a value.
    info.si_code == libc::SI_TIMER && unsafe { info.si_value() }.sival_ptr == timer_mark()
}

/// Creates the timer by the system call, since the C library's wrapper may allocate.
fn create_timer(signal: c_int) {
    // SAFETY: All zeros is a valid event, and the kernel fills an `int` with the timer's number.
    unsafe {
        let mut event: libc::sigevent = zeroed();
        (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_SIGNAL, signal);
        event.sigev_value.sival_ptr = timer_mark();
        libc::syscall(libc::SYS_timer_create, libc::CLOCK_MONOTONIC, &event, TIMER.as_ptr());
    }
}

fn set_timer(after: Duration) -> bool {
    let time = |time: Duration| libc::timespec {
        tv_sec: time.as_secs() as _,
        tv_nsec: time.subsec_nanos().into(),
    };
    let once = libc::itimerspec { it_interval: time(Duration::ZERO), it_value: time(after) };
    let no_old = ptr::null_mut::<libc::itimerspec>();
    // SAFETY: The setting is valid, and a wrong number is an error.
    unsafe { libc::syscall(libc::SYS_timer_settime, TIMER.load(Relaxed), 0, &once, no_old) == 0 }
}
