//! Stands in on the platforms that time no polls.

use stackspy_model::Recording;

/// A log of long polls. There is no such value here.
pub enum PollLog {}

impl PollLog {
    pub(crate) fn of_tokio_tasks() -> Option<Self> {
        None
    }

    /// Always `None`: only Linux times polls.
    pub fn start() -> Option<Self> {
        None
    }

    /// Pauses or resumes.
    pub fn set_collecting(&self, _: bool) {
        match *self {}
    }

    pub(crate) fn clear(&self) {
        match *self {}
    }

    /// Gives a recording the polls so far.
    pub fn add_to(&self, _: &mut Recording) {
        match *self {}
    }
}
