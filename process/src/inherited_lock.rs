//! A lock whose contents a forked child needs. A fork waits until no other thread holds one.

use std::sync::Mutex;

use crate::postponed_forks::PostponedForks;
use crate::{Locked, lock};

/// A mutex that a forked child finds unlocked, with its contents whole. Hold it only briefly.
#[derive(Default)]
pub struct InheritedLock<T>(Mutex<T>);

impl<T> InheritedLock<T> {
    /// A lock that holds `value`.
    pub const fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    /// Takes the lock, as [`lock`] does.
    pub fn lock(&self) -> Locked<'_, T> {
        let postponed = PostponedForks::new();
        let mut locked = lock(&self.0);
        locked.postponed_forks = Some(postponed);
        locked
    }
}
