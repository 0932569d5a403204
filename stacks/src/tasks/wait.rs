//! Where a future was wrapped, and where it waits.

use std::hash::{Hash, Hasher};
use std::panic::Location;

use super::sites::Site;
use crate::labels::LabelId;

/// The line at which a future was wrapped. It is compared by address, which is quicker.
#[derive(Clone, Copy)]
pub(super) struct WrapSite(pub(super) &'static Location<'static>);

impl PartialEq for WrapSite {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

impl Eq for WrapSite {}

impl Hash for WrapSite {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::hash(self.0, state);
    }
}

/// An await, with the labels that the thread was inside there.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Place {
    pub(super) site: Site,
    pub(super) labels: LabelId,
}

/// The part of a future's life that some time belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Phase {
    FirstPoll,
    Await,
    Worker,
    InPoll,
}

/// Where a future is, or was for some time.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Wait {
    pub(super) phase: Phase,
    /// The await; `None` if no waker was cloned.
    pub(super) site: Option<Site>,
    /// If no wake has told the await, the one that was reached before `site` and is pending too.
    pub(super) earlier_site: Option<Site>,
    pub(super) labels: LabelId,
}
