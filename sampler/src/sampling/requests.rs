//! What a sampler's own thread can be asked for.

use stackspy_process::requests::{self, Reply};
use stackspy_process::threads::ThreadId;
use stackspy_stacks::RawFrame;

use super::answers::Answers;
use super::sums::{Detail, Unnamed};
use crate::SamplerError;

pub(super) enum Request {
    Begin(Reply<Result<(), SamplerError>>),
    Resume(Reply<()>),
    Pause(Reply<()>),
    Clear(Reply<()>),
    Snapshot(Reply<Box<Unnamed>>, Detail),
    /// Asks for every thread's stack. It carries the stack of the caller's deferred runtimes, if
    /// they could tell it.
    TakeSample(Reply<Box<Answers>>, Option<Vec<RawFrame>>),
    /// A new thread has got a clock.
    ThreadStarted(ThreadId),
    End(Reply<()>),
}

pub(super) type Requests = requests::Requests<Request>;
pub(super) type Queue = requests::Queue<Request>;
