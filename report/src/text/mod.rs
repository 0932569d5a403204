//! Prints recordings as reports that fit the terminal. Rows are computed first, then laid out.

mod allocations;
mod blocked;
mod chains;
mod changes;
mod chart;
mod coverage;
pub(crate) mod differences;
mod fit;
pub(crate) mod futures;
mod growth;
mod heading;
pub(crate) mod heap;
mod labels;
mod number;
mod owners;
mod page;
mod processes;
mod section;
pub(crate) mod suites;
mod table;
#[cfg(test)]
mod tests;
mod timeline;
mod weights;

use std::cmp::Reverse;

use stackspy_model::scan::Moment;
use stackspy_model::{Extent, Kind, Metric, Recording, View};

use crate::views::futures::places;
use crate::views::parts::Split;
use crate::views::selector::Selector;

pub use changes::{every_site, write_diff};
pub use fit::{escape, keep_start};
pub(crate) use heading::has_peak;
pub use heading::{FactsText, knows};
pub use heap::write_lost;
pub use labels::describe_absent_label;
pub use number::Number;
pub use page::Page;
pub(crate) use section::Section;
pub use suites::render_suite;
pub use table::{Row, Table};
#[cfg(feature = "html")]
pub(crate) use {
    blocked::wait_name,
    fit::{name_forms, whole_place},
    growth::{describe_site, growth_rate, growth_summary},
    heading::{describe_extent, summary},
    labels::ranks_by_elapsed,
    number::Scale,
};

pub(crate) const ESTIMATED_FRAMES: &str =
    "Frames beyond the recorded contexts are estimates, from stacks drawn at random.";

/// The whole report.
pub fn render(recording: &Recording, colour: bool) -> String {
    let mut page = Page::new(&recording.presentation, colour);
    heading::write(&mut page, recording);
    let has_polls = recording.polls.is_some() && shown_views(recording).contains(&View::Polls);
    if recording.presentation.rows() > 0 && (has_polls || !recording.samples.is_empty()) {
        let selector = Selector::for_text(recording);
        if selector.shows_estimated_frames() {
            page.paragraph(ESTIMATED_FRAMES);
        }
        // A wait lies in the runtime's code, whoever has caused it.
        if recording.facts.kind != Kind::Async && main_view(recording) != View::Polls {
            owners::write(&mut page, &selector, leading_metric(recording));
        }
        let key = recording.presentation.by_label.as_ref();
        if key.is_none() {
            processes::write(&mut page, recording);
        }
        match key.and_then(|key| labels::write(&mut page, recording, key)) {
            Some(parts) => {
                parts.iter().for_each(|part| write_view(&mut page, &Selector::for_text(part)))
            }
            None => write_view(&mut page, &selector),
        }
        let hint = heap::hint(recording).filter(|_| main_view(recording) != View::Resident);
        let on_polls = (!has_polls).then(|| futures::hint(recording)).flatten();
        for note in recording.facts.notes.iter().chain(&hint).chain(&on_polls) {
            page.blank();
            page.paragraph(&format!("note: {note}"));
        }
    }
    page.finish()
}

/// The views of which a report shows one.
const MAIN_VIEWS: [View; 17] = [
    View::Contexts,
    View::Sites,
    View::Histogram,
    View::CallTree,
    View::Tiers,
    View::Timeline,
    View::Growth,
    View::Blocked,
    View::Types,
    View::Lifetimes,
    View::Resident,
    View::Holders,
    View::Lost,
    View::Capacity,
    View::Awaits,
    View::Polls,
    View::Tasks,
];

/// What a view needs, if the recording lacks that.
pub fn unmet_need(view: View, recording: &Recording) -> Option<&'static str> {
    let (kind, has_axis) = (recording.facts.kind, !recording.steps().is_empty());
    let has_waits = || recording.samples.iter().any(|sample| sample.wait.is_some());
    match view {
        View::Timeline if !has_axis => {
            Some("The timeline view needs one run of `live`, `cpu`, `wall` or `async`.")
        }
        View::Growth if kind != Kind::Live || !has_axis => {
            Some("The growth view needs one run of `live`.")
        }
        View::Blocked if kind == Kind::Async || !has_waits() => {
            Some("The blocked view needs a run of `wall` in which a thread waited.")
        }
        View::Sites | View::Contexts if !kind.is_memory() => {
            Some("The views of sites and contexts need a run of `alloc` or `live`.")
        }
        View::Types if kind != Kind::Live => Some("The types view needs a run of `live`."),
        View::Lifetimes if !heading::has_lifetimes(recording) => {
            Some("The lifetimes view needs a whole run of `live`.")
        }
        View::Resident if recording.facts.resident.is_none() => Some(
            "The resident view needs a whole run of `live` on Linux, for all threads and labels.",
        ),
        View::Holders | View::Capacity | View::Lost
            if !recording
                .scans
                .iter()
                .any(|scan| view != View::Lost || scan.moment == Moment::Now) =>
        {
            Some(
                "The views of holders, lost blocks and capacity need a whole run of `holders`, for all labels.",
            )
        }
        View::Awaits | View::Tasks if kind != Kind::Async => {
            Some("The views of awaits and tasks need a run of `async`.")
        }
        View::Polls if recording.polls.is_none() => Some(
            "The polls view needs polls that were timed, for all threads: on Linux, under `async`, or \
             under `cpu` or `wall` in a program that has its symbols and runs tokio's tasks.",
        ),
        _ => None,
    }
}

fn asked_views(recording: &Recording) -> impl Iterator<Item = View> {
    recording.presentation.views.iter().rev().copied().filter(|view| MAIN_VIEWS.contains(view))
}

/// Whether the heap was scanned, and no setting asks for what only sites have.
fn shows_holders_unasked(recording: &Recording) -> bool {
    let settings = &recording.presentation;
    !recording.scans.is_empty() && settings.metric.is_none() && Split::asked_in(settings).is_empty()
}

/// The last main view that was asked for and that the recording can show, or else the usual one.
pub fn main_view(recording: &Recording) -> View {
    let usual = match (recording.facts.kind.is_memory(), recording.facts.extent) {
        _ if shows_holders_unasked(recording) => View::Holders,
        (true, Extent::Process | Extent::Test) => View::Sites,
        (true, _) => View::Contexts,
        _ if recording.facts.kind == Kind::Async => View::Awaits,
        (false, _) => View::Histogram,
    };
    asked_views(recording).find(|&view| unmet_need(view, recording).is_none()).unwrap_or(usual)
}

/// The main view. Unless one was asked for, a recording of wrapped futures shows all three of its own.
fn shown_views(recording: &Recording) -> Vec<View> {
    let is_possible = |view: &View| unmet_need(*view, recording).is_none();
    match main_view(recording) {
        View::Awaits if !asked_views(recording).any(|view| is_possible(&view)) => {
            futures::VIEWS.into_iter().filter(is_possible).collect()
        }
        view => vec![view],
    }
}

/// The sections of a view that is laid out in such, with about `limit` rows in each table. Any other
/// view has none.
pub(crate) fn sections(recording: &Recording, view: View, limit: usize) -> Vec<Section> {
    if heap::VIEWS.contains(&view) {
        heap::sections(recording, view, limit)
    } else if futures::VIEWS.contains(&view) {
        futures::sections(recording, view, limit)
    } else {
        Vec::new()
    }
}

fn write_sections(page: &mut Page, recording: &Recording, view: View) {
    for section in sections(recording, view, recording.presentation.rows()) {
        section.write(page);
    }
}

/// The view of a comparison: sites unless another that it has was asked for, or else functions.
pub(crate) fn view_of_comparison(new: &Recording) -> View {
    let chosen = new.presentation.chosen(&[View::Sites, View::Contexts, View::Histogram]);
    if new.facts.kind.is_memory() { chosen.unwrap_or(View::Sites) } else { View::Histogram }
}

/// The metric of the report's first table or chart.
fn leading_metric(recording: &Recording) -> Metric {
    match main_view(recording) {
        View::Growth => Metric::LiveBytes,
        View::Timeline => timeline::metric(recording),
        View::Lifetimes => Metric::Allocations,
        View::Resident | View::Lost => Metric::LiveBytes,
        View::Contexts | View::Sites | View::Types | View::Holders | View::Capacity => {
            allocations::leading_metric(recording)
        }
        _ => recording.metric(),
    }
}

fn write_view(page: &mut Page, selector: &Selector) {
    let recording = selector.recording;
    let needs: Option<Vec<_>> =
        asked_views(recording).map(|view| Some((view, unmet_need(view, recording)?))).collect();
    // One variable serves all instruments of a run, and a sampler's histogram stands for its sites.
    if let Some([(asked, need), ..]) = needs.as_deref()
        && !matches!(asked, View::Sites | View::Contexts)
    {
        page.paragraph(need);
    }
    match main_view(recording) {
        View::Timeline if recording.facts.kind == Kind::Async => {
            let by_place = places::by_place(recording, futures::lead_of);
            timeline::write(page, &Selector::for_text(&by_place))
        }
        View::Timeline => for_each_thread(selector, |part| timeline::write(page, part)),
        View::Growth => for_each_thread(selector, |part| growth::write(page, part.recording)),
        View::Blocked => for_each_thread(selector, |part| blocked::write(page, part)),
        view @ (View::Contexts | View::Sites) => allocations::write(page, recording, view),
        view @ (View::Types | View::Lifetimes) => {
            for_each_thread(selector, |part| write_sections(page, part.recording, view))
        }
        view if heap::VIEWS.contains(&view) => write_sections(page, recording, view),
        view if futures::VIEWS.contains(&view) => {
            // Of the views that were not asked for, the part of a label has only those with rows.
            let is_part = recording.presentation.by_label.is_some();
            for shown in shown_views(recording) {
                let all = sections(recording, shown, recording.presentation.rows());
                let is_wanted =
                    |it: &&Section| shown == view || !is_part || !it.table.rows.is_empty();
                all.iter().filter(is_wanted).for_each(|section| section.write(page));
            }
        }
        _ => weights::write(page, selector),
    }
}

/// Writes a view of the whole recording. If threads are told apart, the heaviest follow.
fn for_each_thread(selector: &Selector, mut write: impl FnMut(&Selector)) {
    write(selector);
    let recording = selector.recording;
    if recording.presentation.by_thread != Some(true) {
        return;
    }
    let sums = Split::Thread.sums(recording, leading_metric(recording)).into_iter();
    let mut threads = Vec::from_iter(sums.filter_map(|(thread, sum)| Some((thread?, sum))));
    threads.sort_by_key(|&(_, weight)| Reverse(weight));
    for (thread, _) in threads.into_iter().take(recording.presentation.rows()) {
        write(&Selector::for_text(&Split::Thread.only(recording, Some(thread))));
    }
}
