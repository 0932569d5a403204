//! All that a page knows. `script/data.js` reads it.

use serde::Serialize;
use stackspy_model::internals::{EntryInternals, MetricInternals, ViewInternals};
use stackspy_model::{Interner, Kind, Metric, Recording, StackTraceEntry, Unit, View};

use super::answers::{self, Answer};
use super::catalog::{Catalog, Function};
use super::facets::{Facet, Facets, Totals};
use super::metrics::{Description, Metrics};
use super::source::{self, Excerpt};
use super::stacks::{self, FoldedFrame, PageStack};
use super::tables::{Grouper, Tables};
use crate::formats::time::nanoseconds;
use crate::text::{self, FactsText, Number, Scale, escape};
use crate::views::holders;
use crate::views::parts::Split;
use crate::views::rows::NO_FRAMES;
use crate::views::selector::Selector;

/// Function, tier, place, excerpt, first line and last line.
type Frame = (usize, Option<u8>, String, Option<usize>, u32, u32);

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct PageData {
    title: String,
    extent: &'static str,
    summary: Vec<String>,
    is_diff: bool,
    kind: &'static str,
    /// The table that was asked for, or the key of the facet to split by. `None` if the page is free
    /// to choose.
    first_table: Option<String>,
    ranks_labels_by_elapsed: bool,
    has_callers: bool,
    metrics: Vec<Description>,
    first_metric: usize,
    facets: Vec<Facet>,
    groups: Vec<Vec<usize>>,
    label_totals: Vec<Totals>,
    functions: Vec<Function>,
    frames: Vec<Frame>,
    /// The hidden functions that time was spent in.
    callees: Vec<String>,
    tables: Tables,
    answers: Vec<Answer>,
    /// For each stack: how many frames it shares with the one before, how many more it has, its
    /// group, its callee plus one, its side, the user's nearest frame, a value for each metric, and
    /// those further frames. Each of those is four times its index, plus its fold. The user's frame
    /// is four times its index plus one, plus its certainty.
    stacks: Vec<u64>,
    time: Option<Time>,
    scales: Scales,
    sources: Vec<Excerpt>,
}

#[derive(Serialize)]
struct Scales {
    time: Scale,
    bytes: Scale,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Time {
    borders: Vec<u64>,
    resident: Vec<u64>,
    peaks: Vec<u64>,
    peak_at: Option<u64>,
    /// Whether the last step ends with the run, and so with what a program frees as it exits.
    ends_with_run: bool,
    history: Vec<u64>,
}

pub(super) fn of(recording: &Recording, old: Option<&Recording>) -> PageData {
    let answers = if old.is_none() { answers::of(recording) } else { Vec::new() };
    let has_trees = [recording].iter().chain(&old).all(|side| !side.scans.is_empty());
    let with_trees =
        has_trees.then(|| (holders::with_trees(recording), old.map(holders::with_trees)));
    let (recording, old) =
        with_trees.as_ref().map_or((recording, old), |(new, old)| (new, old.as_ref()));
    let (recording, is_diff) = (recording.with_lighter_stacks(), old.is_some());
    let sides: Vec<&Recording> = [&*recording].into_iter().chain(old).collect();
    let of_sides = sides.iter().enumerate().flat_map(|(side, it)| stacks::of(it, side));
    let mut stacks = Vec::from_iter(of_sides);
    stacks.sort_unstable_by(|a, b| (a.side, &a.frames).cmp(&(b.side, &b.frames)));

    let no_frame = StackTraceEntry::marker(NO_FRAMES);
    let catalog = Catalog::new(&sides, &stacks, &no_frame);
    let (metrics, facets) = (Metrics::new(&sides), Facets::new(&sides, &stacks));
    let excerpts = source::excerpts(&recording, &catalog, &stacks, &metrics.all);
    let files: Vec<&str> = excerpts.keys().copied().collect();
    let frame = |&(function, entry): &(usize, &StackTraceEntry)| {
        let section = entry.section();
        let excerpt = section.and_then(|section| files.binary_search(&section.source()).ok());
        let (first, last) = section.map_or((0, 0), |it| (it.line(), source::last_line(it)));
        (function, entry.tier(), text::whole_place(entry), excerpt, first, last)
    };
    let mut callees = Interner::default();
    let packed = pack(&stacks, &catalog, &facets, &metrics.all, &mut callees);
    let facts = &recording.facts;
    let title = if is_diff { format!("Changes in {}", facts.name) } else { facts.title() };
    PageData {
        title: escape(&title),
        extent: text::describe_extent(facts.extent),
        summary: summary(&sides, files.len()),
        is_diff,
        kind: facts.kind.name(),
        first_table: first_table(&recording, is_diff),
        ranks_labels_by_elapsed: text::ranks_by_elapsed(&recording),
        has_callers: facts.kind != Kind::Trace,
        metrics: metrics.describe(&sides),
        first_metric: metrics.first,
        frames: catalog.frames.iter().map(frame).collect(),
        callees: callees.values().iter().map(|name| escape(name)).collect(),
        tables: Grouper::new(&sides, &stacks, &catalog).tables(),
        answers,
        stacks: packed,
        time: time(&recording, &stacks, &metrics.all).filter(|_| !is_diff),
        scales: Scales { time: Scale::of(Unit::Nanoseconds), bytes: Scale::of(Unit::Bytes) },
        sources: excerpts.into_values().collect(),
        facets: facets.facets,
        groups: facets.groups,
        label_totals: facets.totals,
        functions: catalog.functions,
    }
}

/// The name of the table that the text report would begin with, if some view or split was asked for.
fn first_table(recording: &Recording, is_diff: bool) -> Option<String> {
    let view =
        if is_diff { text::view_of_comparison(recording) } else { text::main_view(recording) };
    let name = match (Split::asked_in(&recording.presentation).first(), view) {
        (Some(Split::Label(key)), _) => return Some(escape(&format!("by.label.{key}"))),
        (Some(Split::Thread), _) => "by.thread",
        _ if text::heap::VIEWS.contains(&view) || text::futures::VIEWS.contains(&view) => {
            View::NAMES.iter().find(|(_, named)| *named == view)?.0
        }
        _ if !recording.presentation.views.contains(&view) => return None,
        (None, View::Timeline) => return None,
        (None, View::Sites) => "sites",
        (None, View::Contexts) => "contexts",
        (None, View::Growth) => "growth",
        (None, View::Blocked) => "blocked",
        (None, _) => "functions",
    };
    Some(name.to_owned())
}

fn summary(sides: &[&Recording], source_files: usize) -> Vec<String> {
    let of_side = |side: &Recording| text::summary(side);
    let mut lines = match sides {
        [new, old] => [("Old", old), ("New", new)]
            .map(|(name, side)| {
                format!("{name}: {}; {}", side.facts.title(), of_side(side).join("; "))
            })
            .to_vec(),
        _ => of_side(sides[0]),
    };
    if Selector::for_text(sides[0]).shows_estimated_frames() {
        lines.push(text::ESTIMATED_FRAMES.to_owned());
    }
    lines.extend(
        sides[0]
            .facts
            .notes
            .iter()
            .chain(&text::heap::hint(sides[0]))
            .map(|note| format!("Note: {note}")),
    );
    if source_files > 0 {
        lines.push(format!(
            "This page contains source code from {}. STACKSPY_SOURCE=0 or --no-source leaves it out.",
            Number::counted(source_files as u64, "file")
        ));
    }
    lines.iter().map(|line| escape(line)).collect()
}

fn pack<'a>(
    stacks: &'a [PageStack],
    catalog: &Catalog,
    facets: &Facets,
    metrics: &[Metric],
    callees: &mut Interner<&'a str>,
) -> Vec<u64> {
    let (mut packed, mut previous) = (Vec::new(), Vec::new());
    for (stack, &group) in stacks.iter().zip(&facets.group_of_stack) {
        let item = |frame: &FoldedFrame| {
            catalog.index(stack.side, frame.id()) as u64 * 4 + frame.fold() as u64
        };
        let items: Vec<u64> = stack.frames.iter().map(item).collect();
        let shared = items.iter().zip(&previous).take_while(|(a, b)| a == b).count();
        let callee = stack.callee.as_deref().map_or(0, |name| callees.intern(name) + 1);
        let (caller, certainty) = stack.users_caller;
        let caller =
            caller.map_or(0, |id| catalog.index(stack.side, id) + 1) * 4 + certainty as usize;
        packed.extend(
            [shared, items.len() - shared, group, callee, stack.side, caller].map(|n| n as u64),
        );
        packed.extend(metrics.iter().map(|&metric| stack.sample.values.get(metric)));
        packed.extend(&items[shared..]);
        previous = items;
    }
    packed
}

fn time(recording: &Recording, stacks: &[PageStack], metrics: &[Metric]) -> Option<Time> {
    let steps = recording.steps();
    let ends = steps.iter().map(|step| step.time.end);
    let borders = [steps.first()?.time.start].into_iter().chain(ends).map(nanoseconds).collect();
    let mut history = Vec::new();
    for (index, stack) in stacks.iter().enumerate() {
        for (step, values) in &stack.sample.history {
            history.extend([index as u64, *step as u64]);
            let timed = metrics.iter().filter(|metric| metric.is_on_time_axis());
            history.extend(timed.map(|&metric| values.get(metric)));
        }
    }
    Some(Time {
        borders,
        resident: steps.iter().map(|step| step.resident).collect(),
        peaks: recording.total_series(Metric::PeakBytes),
        peak_at: recording.timeline.as_ref()?.peak_at.map(nanoseconds),
        ends_with_run: recording.facts.range.is_none(),
        history,
    })
}
