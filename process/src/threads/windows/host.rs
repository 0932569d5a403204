//! The host's threads.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::handle::{CpuTimes, ThreadHandle, ThreadId};

/// The number of the thread that the process began with.
pub fn main_thread() -> ThreadId {
    static FIRST: AtomicU32 = AtomicU32::new(0);
    if FIRST.load(Relaxed) == 0 {
        FIRST.store(ThreadHandle::after(None).map_or(0, |first| first.id()), Relaxed);
    }
    FIRST.load(Relaxed)
}

/// A thread of this process. While this exists, no other thread gets its number.
pub struct HostThread {
    pub(super) handle: ThreadHandle,
    id: ThreadId,
}

impl HostThread {
    /// The thread with this number, if there is one.
    pub fn open(id: ThreadId) -> Option<Self> {
        ThreadHandle::open(id).map(|handle| Self { handle, id })
    }

    /// The threads that were made after another, or else all, in the order of their making. Ours and
    /// those that have ended are among them.
    pub fn all_after(previous: Option<&Self>) -> Vec<Self> {
        let mut all: Vec<Self> = Vec::new();
        while let Some(handle) = ThreadHandle::after(all.last().or(previous).map(|it| &it.handle)) {
            all.push(Self { id: handle.id(), handle });
        }
        all
    }

    /// The thread's number.
    pub fn id(&self) -> ThreadId {
        self.id
    }

    /// What reports call the thread.
    pub fn name(&self) -> String {
        if self.id == main_thread() {
            return "main".to_owned();
        }
        self.handle.name().unwrap_or_else(|| "unnamed".to_owned())
    }

    /// The time that the thread has run.
    pub fn times(&self) -> Option<CpuTimes> {
        self.handle.times()
    }

    /// Whether the thread has ended.
    pub fn has_ended(&self) -> bool {
        self.handle.has_ended()
    }
}
