//! Prints recordings as reports that fit the terminal. Rows are computed first, then laid out.

mod allocations;
mod chains;
mod changes;
mod fit;
mod heading;
mod number;
mod owners;
mod page;
mod table;
#[cfg(test)]
mod tests;
mod weights;

use crate::model::Recording;
use crate::views::rows;
use crate::views::selector::Selector;
use crate::{ProfileRow, View};

pub use changes::{every_site, write_diff};
pub use fit::escape;
#[cfg(feature = "html")]
pub(crate) use fit::function_place;
#[cfg(feature = "html")]
pub(crate) use heading::summary;
pub use number::Number;
pub use owners::{mark_users_code, users_caller};
pub use page::Page;
pub use table::{Row, Table};

/// The whole report.
pub fn render(recording: &Recording, colour: bool) -> String {
    let mut page = Page::new(&recording.presentation, colour);
    heading::write(&mut page, recording);
    if recording.presentation.rows() > 0 && !recording.samples.is_empty() {
        let selector = Selector::for_text(recording);
        owners::write(&mut page, &selector);
        let by_function = [View::Histogram, View::CallTree, View::Tiers];
        let view = recording
            .presentation
            .chosen(&[&by_function[..], &[View::Contexts, View::Sites]].concat());
        if recording.facts.kind.is_memory() && view.is_none_or(|view| !by_function.contains(&view))
        {
            allocations::write(&mut page, recording);
        } else {
            weights::write(&mut page, &selector);
        }
        for note in &recording.facts.notes {
            page.blank();
            page.paragraph(&format!("note: {note}"));
        }
    }
    page.finish()
}

/// The functions that the printed histogram lists.
pub fn histogram(recording: &Recording) -> Vec<ProfileRow> {
    rows::histogram(&Selector::for_text(recording))
}
