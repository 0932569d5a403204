//! Reads the stack of a blocked thread, which notices nothing.

use std::io;

use stackspy_process::threads::{Activity, ThreadId, activity};
use stackspy_stacks::unwind::ProcessMemory;
use stackspy_stacks::unwind::blocked::{BlockedStack, BlockedWalker, Stopped};

use super::system_call::wait_kind;
use super::tick_signal::tick_signal;
use super::{procfs, signals, threads};
use crate::sampling::routes::Token;
use crate::sampling::waits::{Found, Wait};

pub(super) struct BlockedReader {
    walker: BlockedWalker,
    /// The token of the signal that has a blocked thread call its deferred runtimes, if any may be sent.
    wake_token: Option<Token>,
}

impl BlockedReader {
    /// Make the reader on the thread that starts the sampler.
    pub(super) fn new(stack_limit: usize, wake_token: Option<Token>) -> Self {
        Self { walker: BlockedWalker::new(stack_limit), wake_token }
    }

    /// What a thread is doing, whose CPU clock has just read `cpu_time`.
    pub(super) fn read(&mut self, thread: ThreadId, cpu_time: u64) -> io::Result<Found> {
        match self.try_read(thread, cpu_time) {
            // A thread's files in `/proc` go a moment before its clock.
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) => Ok(Found::Ended),
            Err(_) if threads::cpu_time(thread).is_none() => Ok(Found::Ended),
            result => result,
        }
    }

    fn try_read(&mut self, thread: ThreadId, cpu_time: u64) -> io::Result<Found> {
        let (stopped, kind) = match activity(thread)? {
            Activity::Running => return Ok(Found::Running),
            Activity::Ended => return Ok(Found::Ended),
            Activity::Blocked(call) => (Stopped { pc: call.pc, sp: call.sp }, wait_kind(&call)),
        };
        let stack = self.walker.walk(thread, stopped, &mut ProcessMemory::open()?);
        let has_stood_still = threads::cpu_time(thread) == Some(cpu_time);
        // The signal is sent once for each safe point of the runtime, so a call that restarts is
        // not signalled again.
        if let Some(token) = self.wake_token.filter(|_| stack.needs_wake)
            && !procfs::blocks(thread, tick_signal())
        {
            signals::send(thread, token);
        }
        if !has_stood_still {
            return Ok(Found::Running);
        }
        let name = procfs::name(thread)?;
        let BlockedStack { frames: stack, ticket, labels, .. } = stack;
        Ok(Found::Waiting(Wait { name, stack, ticket, labels, kind: Some(kind) }))
    }
}
