//! Keeps stackspy's own allocations out of its reports.
//!
//! Our data lies behind a [`lock`] or in an [`Unrecorded`], and can be changed only through those,
//! which set the gate to `OwnWork`. Text goes out through [`write_unrecorded`]. So only work on
//! none of that data needs [`own_work`] itself.

use std::fmt;
use std::mem::ManuallyDrop;
use std::ops::Deref;

use crate::gate;
use crate::spare_stack::{self, StackBytes};

/// Runs `work` and leaves its allocations out of the scopes that are open on this thread.
///
/// A block that a live heap already knows still leaves it when `work` frees it.
///
/// ```
/// # use stackspy_process as stackspy;
/// let fixture = stackspy::unrecorded(|| vec!["word".to_owned(); 1000]);
/// ```
pub fn unrecorded<T>(work: impl FnOnce() -> T) -> T {
    let _unrecorded = gate::unrecorded();
    work()
}

/// Runs work of stackspy's: unrecorded, and on a stack that has room for it.
pub fn own_work<T>(work: impl FnOnce() -> T) -> T {
    let _own_work = gate::own_work();
    spare_stack::with_stack(StackBytes::REPORT, work)
}

/// Writes the text that `render` makes. Only what the formatter itself allocates is recorded.
pub fn write_unrecorded(
    f: &mut fmt::Formatter<'_>,
    render: impl FnOnce() -> String,
) -> fmt::Result {
    f.write_str(&Unrecorded::new(render))
}

/// A value of ours in the user's hands. Making, changing, cloning and dropping it are unrecorded.
#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Unrecorded<T>(ManuallyDrop<T>);

impl<T> Unrecorded<T> {
    /// The value that `make` returns.
    pub fn new(make: impl FnOnce() -> T) -> Self {
        own_work(make).into()
    }

    /// Derives something from the value.
    pub fn with<'a, R>(&'a self, derive: impl FnOnce(&'a T) -> R) -> R {
        own_work(|| derive(&self.0))
    }

    /// Makes a small change to the value, on the caller's stack.
    pub fn update<'a, R>(&'a mut self, change: impl FnOnce(&'a mut T) -> R) -> R {
        let _own_work = gate::own_work();
        change(&mut self.0)
    }

    /// Uses the value up.
    pub fn consume<R>(self, consume: impl FnOnce(T) -> R) -> R {
        let mut this = ManuallyDrop::new(self);
        // SAFETY: `this` is never used again, nor dropped.
        own_work(|| consume(unsafe { ManuallyDrop::take(&mut this.0) }))
    }
}

/// Wraps a value that was made while nothing was recorded.
impl<T> From<T> for Unrecorded<T> {
    fn from(value: T) -> Self {
        Self(ManuallyDrop::new(value))
    }
}

impl<T: Default> Default for Unrecorded<T> {
    fn default() -> Self {
        Self::new(T::default)
    }
}

impl<T: Clone> Clone for Unrecorded<T> {
    fn clone(&self) -> Self {
        self.with(T::clone).into()
    }
}

impl<T> Drop for Unrecorded<T> {
    fn drop(&mut self) {
        let _own_work = gate::own_work();
        // SAFETY: Nothing uses the value after this.
        unsafe { ManuallyDrop::drop(&mut self.0) };
    }
}

impl<T> Deref for Unrecorded<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: fmt::Debug> fmt::Debug for Unrecorded<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        T::fmt(self, f)
    }
}
