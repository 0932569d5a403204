//! The kinds of wait. The variants are words in saved files, and must keep their names.

/// What a blocked thread or a suspended future waited for. A system call tells only the first four.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(rename_all = "snake_case")
)]
pub enum WaitKind {
    /// A lock. For a thread, also whatever else another one gives: a message, a condition, or its end.
    Lock,
    /// A file, a socket or a pipe.
    Io,
    /// Some time to pass.
    Sleep,
    /// A child, a signal, or what is not known.
    Other,
    /// A permit of a semaphore.
    Semaphore,
    /// A message, or room for one.
    Channel,
    /// A notification, a barrier or a cancellation.
    Event,
    /// A timer of the runtime's.
    Timer,
    /// Another task's end.
    Task,
    /// A thread to poll the future, after it was woken.
    Worker,
    /// The future's first poll.
    FirstPoll,
}
