//! The views of wrapped futures and of polls. Each gives sections, which both the text and the page
//! show.

mod awaits;
mod names;
mod polls;
pub(super) mod summary;
mod tasks;

use stackspy_model::{Recording, View};

pub(crate) use self::names::lead_of;
pub(super) use self::polls::hint;
use super::Section;
use crate::views::futures::places::Places;
use crate::views::selector::Selector;

/// The views of this module.
pub(crate) const VIEWS: [View; 3] = [View::Awaits, View::Polls, View::Tasks];

/// The sections of one of the [`VIEWS`], whose tables have about `limit` rows.
pub(super) fn sections(recording: &Recording, view: View, limit: usize) -> Vec<Section> {
    let selector = Selector::for_text(recording);
    let places = Places::new(&selector);
    match view {
        View::Awaits => awaits::sections(&places, limit),
        View::Polls => vec![polls::section(&places, limit)],
        _ => vec![tasks::section(&places, limit)],
    }
}
