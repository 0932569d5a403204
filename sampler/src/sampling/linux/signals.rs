//! Keeps our signal handler first, and passes the host's own signals on. Runs in the handler.
//!
//! Ticks are `SIGURG`. If the host handles that, they move to `SIGWINCH`: a signal is dropped while
//! a tick of its kind is pending, and Go then waits for ever. Both are ignored by default, so no
//! tick can kill the program, even after it has reset its handlers or called `exec`. Our handlers
//! stay for good.
//!
//! The kernel keeps a thread's pending signals apart from the process's, and ticks go to threads.
//! So only a `SIGWINCH` that the host sends to one thread can still be dropped. A real-time signal
//! would drop none, but kills where it has no handler.
//!
//! Hazard: a handler of the host's may call the one that it replaced, which is ours, while ours
//! calls the host's. So each action of the host's gets an entry point of its own, which leads to
//! that action alone, and no chain can loop.

use std::ffi::{c_int, c_void};
use std::mem::{transmute, zeroed};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::{io, ptr};

use stackspy_process::threads::ThreadId;
use stackspy_process::{ProcessLock, os};

use super::tick_signal::{move_ticks_to_sigwinch, tick_signal};
use super::{checked, handler, perf, threads};
use crate::sampling::routes::Token;

/// The code of a signal from a descriptor that has become readable.
const POLL_IN: c_int = 1;

/// The signals that our handler blocks. While we are on a stack of our own, the kernel would start
/// another handler at the top of the alternate stack, over our frame. So all are blocked, also
/// libc's own, which `sigfillset` omits. Our signal is blocked without its bit, and the gap marks
/// the handler of any copy of stackspy.
fn handler_mask() -> u64 {
    !(bit(tick_signal()) | bit(libc::SIGKILL) | bit(libc::SIGSTOP))
}

fn bit(signal: c_int) -> u64 {
    1 << (signal - 1)
}

/// `siginfo_t` on 64-bit Linux.
#[derive(Default)]
#[repr(C)]
struct Info {
    signal: c_int,
    errno: c_int,
    code: c_int,
    sender: u64,
    /// The value of a timer or a queued signal. For a descriptor's signal, the low half is that
    /// descriptor's number.
    value: u64,
    rest: [u64; 12],
}

type Handler = unsafe extern "C" fn(c_int, *mut Info, *mut c_void);

macro_rules! entry_points {
    ($($index:literal)*) => { [$(entry_point::<$index>),*] };
}

static ENTRY_POINTS: [Handler; 16] = entry_points!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);

/// What the host had installed.
struct HostAction {
    action: libc::sigaction,
    /// Whether the action asked to run only once, and has.
    is_spent: AtomicBool,
}

/// The host's action behind each entry point in use. The actions are never freed.
static HOST_ACTIONS: [AtomicPtr<HostAction>; 16] = [const { AtomicPtr::new(ptr::null_mut()) }; 16];
static INSTALLING: ProcessLock<()> = ProcessLock::new();
static INSTALLATIONS: AtomicUsize = AtomicUsize::new(0);
/// Whether our handler has ever been installed for the present signal.
static HAS_INSTALLED: AtomicBool = AtomicBool::new(false);

fn host_action(index: usize) -> Option<&'static HostAction> {
    // SAFETY: A published pointer comes from a box that is never freed.
    unsafe { HOST_ACTIONS.get(index)?.load(Acquire).as_ref() }
}

fn has_handler(action: &libc::sigaction) -> bool {
    !matches!(action.sa_sigaction, libc::SIG_DFL | libc::SIG_IGN)
}

/// The kernel's part of a signal set.
fn first_word(set: &libc::sigset_t) -> u64 {
    // SAFETY: The set is an array of words.
    unsafe { *ptr::from_ref(set).cast() }
}

fn set_of(word: u64) -> libc::sigset_t {
    // SAFETY: The set is an array of words, any of which are valid.
    unsafe {
        let mut set = zeroed();
        *ptr::from_mut::<libc::sigset_t>(&mut set).cast() = word;
        set
    }
}

fn have_same_effect(one: &libc::sigaction, other: &libc::sigaction) -> bool {
    let parts = |of: &libc::sigaction| {
        has_handler(of).then(|| (of.sa_sigaction, of.sa_flags, first_word(&of.sa_mask)))
    };
    parts(one) == parts(other)
}

/// Installs an action, if there is one, and returns the one before.
fn exchange(action: Option<&libc::sigaction>) -> io::Result<libc::sigaction> {
    // SAFETY: All zeros is a valid place. An action is either the host's, or has a handler of ours
    // that fits its flags.
    unsafe {
        let mut before = zeroed();
        let action = action.map_or(ptr::null(), ptr::from_ref);
        checked(libc::sigaction(tick_signal(), action, &mut before))?;
        Ok(before)
    }
}

fn entry_of(action: &libc::sigaction) -> Option<usize> {
    ENTRY_POINTS.iter().position(|&entry| entry as usize == action.sa_sigaction)
}

/// The entry point that leads to an action of the host's.
fn entry_for(action: &libc::sigaction) -> io::Result<usize> {
    for (index, place) in HOST_ACTIONS.iter().enumerate() {
        match host_action(index) {
            Some(known) if have_same_effect(&known.action, action) => {
                known.is_spent.store(false, Relaxed);
            }
            Some(_) => continue,
            None => {
                let host = HostAction { action: *action, is_spent: AtomicBool::new(false) };
                place.store(Box::into_raw(Box::new(host)), Release);
            }
        }
        return Ok(index);
    }
    Err(io::Error::other("the program has installed too many different SIGWINCH handlers"))
}

fn our_action(index: usize) -> libc::sigaction {
    // The alternate stack spares threads that are short of their own. But a handler of the host's
    // must run on the stack that it asked for, and interrupt what it asked to.
    let usual = libc::SA_ONSTACK | libc::SA_RESTART;
    let host = host_action(index).map(|host| &host.action).filter(|&action| has_handler(action));
    // SAFETY: All zeros is a valid action.
    let mut action: libc::sigaction = unsafe { zeroed() };
    action.sa_sigaction = ENTRY_POINTS[index] as usize;
    action.sa_flags = libc::SA_SIGINFO | host.map_or(usual, |host| host.sa_flags & usual);
    action.sa_mask = set_of(handler_mask());
    action
}

fn is_another_copys(action: &libc::sigaction) -> bool {
    entry_of(action).is_none() && first_word(&action.sa_mask) == handler_mask()
}

/// Makes our handler the first, unless it is. The result changes whenever it was not.
pub(super) fn install() -> io::Result<usize> {
    os::stay_loaded();
    let _locked = INSTALLING.lock();
    let mut installed = exchange(None)?;
    let is_hosts = has_handler(&installed) && entry_of(&installed).is_none();
    if tick_signal() == libc::SIGURG && is_hosts && !is_another_copys(&installed) {
        move_ticks_to_sigwinch();
        HAS_INSTALLED.store(false, Relaxed);
        installed = exchange(None)?;
    }
    // Another copy passes our signals on, once it has had our handler to replace.
    let is_reached = entry_of(&installed).is_some()
        || (is_another_copys(&installed) && HAS_INSTALLED.load(Relaxed));
    // The host may have put our handler back with flags of its own.
    if !is_reached || installed.sa_flags & libc::SA_SIGINFO == 0 {
        INSTALLATIONS.fetch_add(1, Relaxed);
        let mut expected = installed;
        loop {
            let ours = our_action(entry_of(&installed).map_or_else(|| entry_for(&installed), Ok)?);
            let replaced = exchange(Some(&ours))?;
            if replaced.sa_sigaction == expected.sa_sigaction {
                break;
            }
            // The host has installed something at the same moment.
            (installed, expected) = (replaced, ours);
        }
        HAS_INSTALLED.store(true, Relaxed);
    }
    Ok(INSTALLATIONS.load(Relaxed))
}

/// Takes back ticks that threads hold back, and would get if they waited for any signal. It does
/// nothing if the host has a handler, since one of the signals might be for that.
pub(super) fn discard_pending() {
    let _locked = INSTALLING.lock();
    let host = exchange(None).ok().and_then(|installed| host_action(entry_of(&installed)?));
    if let Some(host) = host.filter(|host| !has_handler(&host.action))
        && let Ok(replaced) = exchange(Some(&host.action))
        && let Ok(meanwhile) = exchange(Some(&replaced))
    {
        if has_handler(&meanwhile) {
            let _ = exchange(Some(&meanwhile));
        }
        INSTALLATIONS.fetch_add(1, Relaxed);
    }
}

/// Signals a thread at once. That interrupts a call which does not restart.
pub(super) fn send(thread: ThreadId, token: Token) {
    let signal = tick_signal();
    let info = Info { signal, code: libc::SI_QUEUE, value: token.word(), ..Info::default() };
    let [process, thread, signal] =
        [threads::main_thread(), thread, signal].map(libc::c_long::from);
    // SAFETY: `info` has the size and layout that the kernel reads.
    unsafe { libc::syscall(libc::SYS_rt_tgsigqueueinfo, process, thread, signal, &info) };
}

unsafe extern "C" fn entry_point<const INDEX: usize>(
    signal: c_int,
    info: *mut Info,
    context: *mut c_void,
) {
    // SAFETY: The kernel, or a handler that passes its own on, supplies these arguments.
    unsafe { on_signal(signal, info, context, INDEX) }
}

/// Whether `info` and `context` are the kernel's, which puts both in one frame. A host that got our
/// handler from `signal` calls it with one argument, and leaves anything in the others.
#[inline]
fn are_from_kernel(info: *mut Info, context: *mut c_void) -> bool {
    const LOWEST_MAPPING: usize = 1 << 16;
    let (info, context) = (info as usize, context as usize);
    let apart = info.abs_diff(context);
    info >= LOWEST_MAPPING
        && (info | context) & 7 == 0
        && apart >= size_of::<Info>()
        && apart < 8192
}

impl Info {
    /// The token that the signal carries; `None` if the signal is not ours.
    #[inline]
    fn token(&self) -> Option<Token> {
        match self.code {
            libc::SI_TIMER | libc::SI_QUEUE => Token::from_word(self.value),
            POLL_IN => perf::token_for(self.value as c_int),
            _ => None,
        }
    }
}

/// The signal handler. Unoptimised, its parts are separate calls, so that it takes little of the
/// host's stack.
///
/// # Safety
/// The first three arguments must be those of a signal handler.
#[inline(never)]
unsafe fn on_signal(signal: c_int, info: *mut Info, context: *mut c_void, index: usize) {
    // SAFETY: The kernel passes valid pointers, which stay so until we return.
    unsafe {
        match if are_from_kernel(info, context) { (*info).token() } else { None } {
            Some(token) => handler::take(token, &mut *context.cast()),
            None => pass_on(signal, info, context, index),
        }
    }
}

/// Does what would have happened without us.
///
/// # Safety
/// The first three arguments must be those of a signal handler.
#[cold]
#[inline(never)]
unsafe fn pass_on(signal: c_int, info: *mut Info, context: *mut c_void, index: usize) {
    let Some(HostAction { action, is_spent }) = host_action(index) else { return };
    if !has_handler(action)
        || (action.sa_flags & libc::SA_RESETHAND != 0 && is_spent.swap(true, Relaxed))
    {
        return;
    }
    // SAFETY: The context is valid if it is the kernel's, and the host's handler has the type that
    // its flags say.
    unsafe {
        if are_from_kernel(info, context) {
            let interrupted = &raw const (*context.cast::<libc::ucontext_t>()).uc_sigmask;
            let own = if action.sa_flags & libc::SA_NODEFER == 0 { bit(signal) } else { 0 };
            let mask = first_word(&action.sa_mask) | *interrupted.cast::<u64>() | own;
            let (how, no_old_mask) = (libc::c_long::from(libc::SIG_SETMASK), 0usize);
            libc::syscall(libc::SYS_rt_sigprocmask, how, &mask, no_old_mask, size_of_val(&mask));
        }
        if action.sa_flags & libc::SA_SIGINFO == 0 {
            transmute::<usize, extern "C" fn(c_int)>(action.sa_sigaction)(signal);
        } else {
            transmute::<usize, Handler>(action.sa_sigaction)(signal, info, context);
        }
    }
}
