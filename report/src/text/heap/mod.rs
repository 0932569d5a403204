//! The views that say why a live heap's memory is there. Each gives sections, which both the text and
//! the page show.

mod capacity;
mod holders;
mod lifetimes;
mod resident;
mod rows;
mod types;

use stackspy_model::{Recording, View};

pub(crate) use self::holders::write_changes;
pub(crate) use self::resident::hint;
use super::{Page, Section};

/// The views of this module.
pub(crate) const VIEWS: [View; 6] =
    [View::Holders, View::Lost, View::Capacity, View::Types, View::Lifetimes, View::Resident];

/// The sections of one of the [`VIEWS`], whose tables have about `limit` rows.
pub(crate) fn sections(recording: &Recording, view: View, limit: usize) -> Vec<Section> {
    match view {
        View::Holders => holders::sections(recording, limit),
        View::Lost => Vec::from_iter(holders::lost(recording, limit)),
        View::Capacity => capacity::sections(recording, limit),
        View::Types => types::sections(recording, limit),
        View::Lifetimes => vec![lifetimes::section(recording, limit)],
        _ => resident::sections(recording, limit),
    }
}

/// Writes the `lost` view, for a budget's failure.
pub fn write_lost(page: &mut Page, recording: &Recording) {
    holders::lost(recording, usize::MAX).iter().for_each(|section| section.table.write(page));
}
