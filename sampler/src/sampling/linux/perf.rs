//! Perf events. Their descriptors lie in the table of our own threads, which the host never sees.
//!
//! The signal of a task clock carries no value of ours, only the number of the descriptor through
//! which it was switched on. So each sampler switches all its clocks on through one number.

use perf_event_open_sys::bindings::{
    PERF_COUNT_SW_DUMMY, PERF_COUNT_SW_TASK_CLOCK, PERF_FLAG_FD_CLOEXEC, PERF_TYPE_SOFTWARE,
    perf_event_attr,
};
use perf_event_open_sys::perf_event_open;
use std::ffi::c_int;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use stackspy_process::os::is_filtered;
use stackspy_process::threads::ThreadId;

use super::tick_signal::tick_signal;
use super::{checked, kernel_ticks};
use crate::plan::PerfEvents;
use crate::sampling::routes::{self, Token};

const F_SETSIG: c_int = 10;
const F_SETOWN_EX: c_int = 15;
const F_OWNER_TID: c_int = 0;

/// Descriptors that events leave free, for reading `/proc`.
const SPARE_DESCRIPTORS: c_int = 8;

/// The descriptor number of the first sampler. The numbers of the others lie below. It is high and
/// arbitrary, so that it differs from those of a host or of another copy of stackspy that send this
/// signal.
static HIGHEST_NUMBER: AtomicI32 = AtomicI32::new(-1);

/// Whose task clock a signal with this descriptor number comes from. Runs in the signal handler.
#[inline(always)]
pub(super) fn token_for(number: c_int) -> Option<Token> {
    match HIGHEST_NUMBER.load(Relaxed).wrapping_sub(number) {
        index @ 0..256 => Token::of_perf_event(index as u8),
        _ => None,
    }
}

fn descriptor_limit() -> c_int {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` is a valid place.
    unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) };
    limit.rlim_cur.try_into().unwrap_or(c_int::MAX)
}

/// Takes a descriptor that a call has just made.
///
/// # Safety
/// Unless it is negative, `descriptor` must be open and have no other owner.
pub(super) unsafe fn owned(descriptor: c_int) -> io::Result<OwnedFd> {
    // SAFETY: The caller vouches for it.
    checked(descriptor).map(|descriptor| unsafe { OwnedFd::from_raw_fd(descriptor) })
}

/// Opens one sampler's events.
pub(super) struct Perf {
    choice: PerfEvents,
    /// The descriptor that has the sampler's number. It is a copy of `placeholder` between two
    /// uses.
    numbered: OwnedFd,
    placeholder: OwnedFd,
}

impl Perf {
    /// Call it only on a thread with a descriptor table of its own.
    pub(super) fn new(choice: PerfEvents, token: Token) -> io::Result<Self> {
        if kernel_ticks::is_gvisor() {
            return Err(io::Error::other("gVisor has none"));
        }
        let limit = descriptor_limit().clamp(2, 1024);
        let highest = limit - 1 - routes::copy_number() as c_int % (limit / 2);
        let _ = HIGHEST_NUMBER.compare_exchange(-1, highest, Relaxed, Relaxed);
        let number = HIGHEST_NUMBER.load(Relaxed) - c_int::from(token.index);
        // SAFETY: Neither call takes a pointer, and each makes a new descriptor.
        let (placeholder, numbered) = unsafe {
            let placeholder = owned(libc::eventfd(0, libc::EFD_CLOEXEC))?;
            let copy = libc::fcntl(placeholder.as_raw_fd(), libc::F_DUPFD_CLOEXEC, number);
            (placeholder, owned(copy).ok().filter(|copy| copy.as_raw_fd() == number))
        };
        let numbered = numbered.ok_or_else(too_few_descriptors)?;
        Ok(Self { choice, numbered, placeholder })
    }

    fn open(&self, thread: ThreadId, mut attributes: perf_event_attr) -> io::Result<OwnedFd> {
        // The filter is checked each time, since the host may put one on all threads at once.
        if self.choice != PerfEvents::Always && is_filtered() {
            return Err(io::Error::other(
                "a seccomp filter might kill the program for asking. If it allows \
                 perf_event_open, set STACKSPY_PERF_EVENTS=1",
            ));
        }
        attributes.type_ = PERF_TYPE_SOFTWARE;
        attributes.size = size_of::<perf_event_attr>() as u32;
        // Kernel time is excluded even where the kernel would allow it: a signal raised inside a
        // system call causes `EINTR`.
        attributes.set_exclude_kernel(1);
        attributes.set_exclude_hv(1);
        let (any_cpu, no_group, flags) = (-1, -1, PERF_FLAG_FD_CLOEXEC.into());
        // SAFETY: The attributes are valid for their stated size, and the descriptor is new.
        let event =
            unsafe { owned(perf_event_open(&mut attributes, thread, any_cpu, no_group, flags))? };
        if event.as_raw_fd() >= descriptor_limit() - SPARE_DESCRIPTORS {
            return Err(too_few_descriptors());
        }
        Ok(event)
    }

    /// Signals a thread after each period that ends in user mode, until the result is dropped.
    /// Unlike a CPU timer, it is not bound to the kernel's tick.
    pub(super) fn task_clock(&mut self, thread: ThreadId, period: u64) -> io::Result<OwnedFd> {
        let mut attributes = perf_event_attr::default();
        (attributes.config, attributes.sample_period) = (PERF_COUNT_SW_TASK_CLOCK.into(), period);
        let event = self.open(thread, attributes)?;
        let (descriptor, number) = (event.as_raw_fd(), self.numbered.as_raw_fd());
        // SAFETY: All three descriptors are ours, and the owner has the layout of `f_owner_ex`.
        unsafe {
            // The signal is set first, since it would otherwise be SIGIO, which kills.
            checked(libc::fcntl(descriptor, F_SETSIG, tick_signal()))?;
            checked(libc::fcntl(descriptor, F_SETOWN_EX, &[F_OWNER_TID, thread]))?;
            checked(libc::dup3(descriptor, number, libc::O_CLOEXEC))?;
            let switched_on = checked(libc::fcntl(number, libc::F_SETFL, libc::O_ASYNC));
            checked(libc::dup3(self.placeholder.as_raw_fd(), number, libc::O_CLOEXEC))?;
            switched_on?;
        }
        Ok(event)
    }

    /// An event that records the threads and processes which a thread starts, and wakes for each.
    pub(super) fn thread_starts(&self, thread: ThreadId) -> io::Result<OwnedFd> {
        let mut attributes = perf_event_attr::default();
        (attributes.config, attributes.wakeup_watermark) = (PERF_COUNT_SW_DUMMY.into(), 1);
        attributes.set_task(1);
        attributes.set_watermark(1);
        self.open(thread, attributes)
    }
}

fn too_few_descriptors() -> io::Error {
    io::Error::other("the limit on open files (ulimit -n) is too low")
}
