//! Prints recordings as reports that fit the terminal. Rows are computed first, then laid out.

mod allocations;
mod blocked;
mod chains;
mod changes;
mod chart;
mod coverage;
mod fit;
mod growth;
mod heading;
mod labels;
mod number;
mod owners;
mod page;
mod table;
#[cfg(test)]
mod tests;
mod timeline;
mod weights;

use stackspy_model::{Kind, Recording, View};

use crate::ProfileRow;
use crate::views::rows;
use crate::views::selector::Selector;

pub use changes::{every_site, write_diff};
pub use fit::escape;
pub use heading::FactsText;
pub use number::Number;
pub(crate) use owners::{mark_users_code, users_caller};
pub use page::Page;
pub use table::{Row, Table};
#[cfg(feature = "html")]
pub(crate) use {
    blocked::wait_name,
    fit::{name_forms, whole_place},
    heading::{describe_extent, has_peak, summary},
    number::Scale,
};

/// The whole report.
pub fn render(recording: &Recording, colour: bool) -> String {
    let mut page = Page::new(&recording.presentation, colour);
    heading::write(&mut page, recording);
    if recording.presentation.rows() > 0 && !recording.samples.is_empty() {
        let selector = Selector::for_text(recording);
        owners::write(&mut page, &selector);
        let key = recording.presentation.by_label.as_ref();
        match key.and_then(|key| labels::write(&mut page, recording, key)) {
            Some(parts) => {
                parts.iter().for_each(|part| write_view(&mut page, &Selector::for_text(part)))
            }
            None => write_view(&mut page, &selector),
        }
        for note in &recording.facts.notes {
            page.blank();
            page.paragraph(&format!("note: {note}"));
        }
    }
    page.finish()
}

/// The views of which a report shows one.
const MAIN_VIEWS: [View; 8] = [
    View::Contexts,
    View::Sites,
    View::Histogram,
    View::CallTree,
    View::Tiers,
    View::Timeline,
    View::Growth,
    View::Blocked,
];

/// What a view needs, if the recording lacks that.
fn unmet_need(view: View, recording: &Recording) -> Option<&'static str> {
    let (kind, has_axis) = (recording.facts.kind, !recording.steps().is_empty());
    let has_waits = || recording.samples.iter().any(|sample| sample.wait.is_some());
    match view {
        View::Timeline if !has_axis => {
            Some("The timeline view needs one run of `live`, `cpu` or `wall`.")
        }
        View::Growth if kind != Kind::Live || !has_axis => {
            Some("The growth view needs one run of `live`.")
        }
        View::Blocked if !has_waits() => {
            Some("The blocked view needs a run of `wall` in which a thread waited.")
        }
        _ => None,
    }
}

fn write_view(page: &mut Page, selector: &Selector) {
    let recording = selector.recording;
    let asked = recording.presentation.views.iter().rev().copied();
    let mut asked = asked.filter(|view| MAIN_VIEWS.contains(view)).peekable();
    let need = asked.peek().and_then(|&view| unmet_need(view, recording));
    let view = asked.find(|&view| unmet_need(view, recording).is_none());
    if let (None, Some(need)) = (view, need) {
        page.paragraph(need);
    }
    match view {
        Some(View::Timeline) => timeline::write(page, selector),
        Some(View::Growth) => growth::write(page, recording),
        Some(View::Blocked) => blocked::write(page, selector),
        None | Some(View::Contexts | View::Sites) if recording.facts.kind.is_memory() => {
            allocations::write(page, recording)
        }
        _ => weights::write(page, selector),
    }
}

/// The functions that the printed histogram lists.
pub(crate) fn histogram(recording: &Recording) -> Vec<ProfileRow> {
    rows::histogram(&Selector::for_text(recording))
}
