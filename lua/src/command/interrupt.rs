//! Catches Ctrl-C, so that the command can report before it dies of it.

use std::ffi::c_int;
use std::io::{self, Read};
use std::os::fd::IntoRawFd;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32};

static PIPE: AtomicI32 = AtomicI32::new(-1);
static HAS_COME: AtomicBool = AtomicBool::new(false);
static REPLACED: OnceLock<libc::sigaction> = OnceLock::new();

extern "C" fn on_interrupt(_: c_int) {
    HAS_COME.store(true, Relaxed);
    // SAFETY: The pipe is never closed, and has room for this one byte.
    unsafe { libc::write(PIPE.load(Relaxed), [0u8].as_ptr().cast(), 1) };
}

/// Runs `react` at the first Ctrl-C; a second ends the process at once. It gets a thread of its own,
/// since a script may wait for input, or loop in code that no hook reaches.
pub fn catch(react: impl FnOnce() + Send + 'static) -> io::Result<()> {
    // SAFETY: All zeros is a valid action, and nothing is changed.
    let replaced = REPLACED.get_or_init(|| unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGINT, std::ptr::null(), &mut action);
        action
    });
    // As in a shell's background job.
    if replaced.sa_sigaction == libc::SIG_IGN {
        return Ok(());
    }
    let (mut reader, writer) = io::pipe()?;
    PIPE.store(writer.into_raw_fd(), Relaxed);
    std::thread::Builder::new()
        .spawn(move || stackspy::unrecorded(|| reader.read_exact(&mut [0]).map(|()| react())))?;
    let ours = libc::sigaction {
        sa_sigaction: on_interrupt as *const () as usize,
        sa_flags: libc::SA_RESTART | libc::SA_RESETHAND,
        ..*replaced
    };
    // SAFETY: The handler has the type that the flags state, and is async-signal-safe.
    unsafe { libc::sigaction(libc::SIGINT, &ours, std::ptr::null_mut()) };
    Ok(())
}

pub fn has_come() -> bool {
    HAS_COME.load(Relaxed)
}

/// Does what the Ctrl-C would have done.
pub fn pass_on() {
    if let Some(replaced) = REPLACED.get() {
        // SAFETY: The action is the one that the process had, and `raise` takes no pointer.
        unsafe {
            libc::sigaction(libc::SIGINT, replaced, std::ptr::null_mut());
            libc::raise(libc::SIGINT);
        }
    }
}
