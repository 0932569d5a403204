//! Installs our signal handler and passes the host's own signals on. Runs in the signal handler.
//!
//! The handler stays for good, so a late signal is harmless. Timers send `SIGURG`, which is
//! ignored by default: one that is still pending after `exec` does not kill the new program.

use std::ffi::{c_int, c_void};
use std::mem::{transmute, zeroed};
use std::sync::atomic::{AtomicPtr, Ordering};
use std::{io, ptr};

use stackspy_process::ProcessLock;

use super::handler;
use super::threads::{self, ThreadId};
use crate::sampling::routes::Token;

pub(crate) const TIMER_SIGNAL: c_int = libc::SIGURG;

/// `siginfo_t` on 64-bit Linux. Timers, queued signals and perf events all put their value here.
#[derive(Default)]
#[repr(C)]
struct Info {
    signal: c_int,
    errno: c_int,
    code: c_int,
    sender: u64,
    value: u64,
    rest: [u64; 12],
}

/// What the host had installed for `SIGURG` and for `SIGTRAP`. Replaced values are leaked.
static HOST_ACTIONS: [AtomicPtr<libc::sigaction>; 2] =
    [const { AtomicPtr::new(ptr::null_mut()) }; 2];

fn host_action(signal: c_int) -> &'static AtomicPtr<libc::sigaction> {
    &HOST_ACTIONS[usize::from(signal == libc::SIGTRAP)]
}

/// Makes our handler the first for `signal`, unless it is already.
pub(crate) fn install(signal: c_int) -> io::Result<()> {
    static TURN: ProcessLock<()> = ProcessLock::new();
    let _turn = TURN.lock();
    let ours = on_signal as *const () as usize;
    // SAFETY: All zeros is a valid `sigaction`, and the handler fits `SA_SIGINFO`.
    unsafe {
        let [mut host, mut action]: [libc::sigaction; 2] = zeroed();
        libc::sigaction(signal, ptr::null(), &mut host);
        if host.sa_sigaction == ours {
            return Ok(());
        }
        host_action(signal).store(Box::into_raw(Box::new(host)), Ordering::Release);
        // The alternate stack spares threads that are short of their own. But a handler of the
        // host that did not ask for that small stack must not be run on it.
        let has_handler = host.sa_sigaction > libc::SIG_IGN;
        let on_stack = libc::SA_ONSTACK & if has_handler { host.sa_flags } else { !0 };
        action.sa_sigaction = ours;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART | on_stack;
        // While we are on a stack of our own, the kernel would start another handler at the top
        // of the alternate stack, over our frame.
        libc::sigfillset(&mut action.sa_mask);
        match libc::sigaction(signal, &action, ptr::null_mut()) {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

/// Asks a thread for a sample. Says whether the thread exists.
pub(crate) fn send(thread: ThreadId, token: Token) -> bool {
    let info =
        Info { signal: TIMER_SIGNAL, code: libc::SI_QUEUE, value: token.word(), ..Info::default() };
    let [process, thread, signal] =
        [threads::main_thread(), thread, TIMER_SIGNAL].map(libc::c_long::from);
    // SAFETY: `info` has the size and layout that the kernel reads.
    let sent =
        unsafe { libc::syscall(libc::SYS_rt_tgsigqueueinfo, process, thread, signal, &info) };
    sent == 0 || io::Error::last_os_error().raw_os_error() != Some(libc::ESRCH)
}

unsafe extern "C" fn on_signal(signal: c_int, info: *mut Info, context: *mut c_void) {
    // SAFETY: The kernel passes valid pointers, which stay so until we return.
    unsafe {
        let may_be_ours = matches!(
            (signal, (*info).code),
            (TIMER_SIGNAL, libc::SI_TIMER | libc::SI_QUEUE) | (libc::SIGTRAP, libc::TRAP_PERF)
        );
        match if may_be_ours { Token::from_word((*info).value) } else { None } {
            Some(token) => handler::take(token, &*context.cast()),
            None => pass_on(signal, info, context),
        }
    }
}

/// Does what would have happened without us.
///
/// # Safety
/// The arguments must be those of a signal handler.
#[cold]
unsafe fn pass_on(signal: c_int, info: *mut Info, context: *mut c_void) {
    /// Marks a signal that we have passed on, in case the host's handler passes it back.
    const PASSED_ON: u64 = 0x57ac_5b1e_0000_0001;
    // SAFETY: Host actions are never freed, and their handlers have the type that the flags say.
    unsafe {
        let Some(host) = host_action(signal).load(Ordering::Acquire).as_ref() else { return };
        if std::mem::replace(&mut (*info).rest[11], PASSED_ON) == PASSED_ON {
            return;
        }
        match host.sa_sigaction {
            libc::SIG_DFL if signal == libc::SIGTRAP => {
                libc::sigaction(signal, host, ptr::null_mut());
                libc::raise(signal);
            }
            libc::SIG_DFL | libc::SIG_IGN => {}
            handler => {
                let mut mask = host.sa_mask;
                let interrupted = &raw const (*context.cast::<libc::ucontext_t>()).uc_sigmask;
                // The kernel fills only the first word of that set.
                *(&raw mut mask).cast::<u64>() |= *interrupted.cast::<u64>();
                if host.sa_flags & libc::SA_NODEFER == 0 {
                    libc::sigaddset(&mut mask, signal);
                }
                libc::pthread_sigmask(libc::SIG_SETMASK, &mask, ptr::null_mut());
                if host.sa_flags & libc::SA_SIGINFO == 0 {
                    transmute::<usize, extern "C" fn(c_int)>(handler)(signal);
                } else {
                    type WithInfo = extern "C" fn(c_int, *mut Info, *mut c_void);
                    transmute::<usize, WithInfo>(handler)(signal, info, context);
                }
            }
        }
    }
}
