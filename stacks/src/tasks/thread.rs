//! What a thread knows of the wrapped futures that it is polling or waking.

use std::cell::Cell;

use super::wait::Place;

struct TaskThread {
    /// How many wrapped futures are being polled, one inside the other.
    depth: Cell<usize>,
    /// The place that an inner future's waker is being cloned for.
    cloning: Cell<Option<Place>>,
    /// The place of the inner future's waker that is being woken.
    waking: Cell<Option<Place>>,
}

thread_local! {
    static THREAD: TaskThread = const {
        TaskThread { depth: Cell::new(0), cloning: Cell::new(None), waking: Cell::new(None) }
    };
}

/// Tells a thread from all others that are alive.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct ThreadMark(usize);

impl ThreadMark {
    pub(super) fn current() -> Self {
        THREAD.with(|thread| Self(std::ptr::from_ref(thread).addr()))
    }
}

/// Whether this thread is polling a wrapped future.
pub(super) fn is_polling() -> bool {
    THREAD.with(|thread| thread.depth.get() > 0)
}

/// One poll of a wrapped future, which lasts until this is dropped.
pub(super) struct TrackedPoll {
    depth: usize,
}

impl TrackedPoll {
    pub(super) fn begin() -> Self {
        THREAD.with(|thread| {
            // An executor may poll from within a wake, which has nothing to do with this future.
            thread.waking.set(None);
            Self { depth: thread.depth.replace(thread.depth.get() + 1) }
        })
    }

    pub(super) fn thread(&self) -> ThreadMark {
        ThreadMark::current()
    }

    /// How many wrapped futures are around this one.
    pub(super) fn depth(&self) -> u8 {
        u8::try_from(self.depth).unwrap_or(u8::MAX)
    }
}

impl Drop for TrackedPoll {
    fn drop(&mut self) {
        // Polls on fibers need not end in the reverse order of their beginnings.
        THREAD.with(|thread| thread.depth.set(thread.depth.get().saturating_sub(1)));
    }
}

/// The calls in which a waker of ours calls the waker that it stands for, which may be ours too.
#[derive(Clone, Copy)]
pub(super) enum Call {
    Clone,
    Wake,
}

impl Call {
    fn replace_place(self, place: Option<Place>) -> Option<Place> {
        THREAD.with(|thread| match self {
            Self::Clone => thread.cloning.replace(place),
            Self::Wake => thread.waking.replace(place),
        })
    }

    /// Runs `call`, during which the wakers of outer futures find `place`.
    pub(super) fn pass_on<T>(self, place: Option<Place>, call: impl FnOnce() -> T) -> T {
        struct Restore(Call, Option<Place>);
        impl Drop for Restore {
            fn drop(&mut self) {
                self.0.replace_place(self.1);
            }
        }
        let _restore = Restore(self, self.replace_place(place));
        call()
    }

    /// The place that an inner future's waker has [passed on](Self::pass_on).
    pub(super) fn inner_place(self) -> Option<Place> {
        THREAD.with(|thread| match self {
            Self::Clone => thread.cloning.get(),
            Self::Wake => thread.waking.get(),
        })
    }
}
