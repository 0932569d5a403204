//! All that a page knows. `script/data.js` reads it.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::Serialize;
use stackspy_model::internals::{EntryInternals, MetricInternals};
use stackspy_model::{Kind, Metric, Recording, Sample, StackTraceEntry, Unit, View};

use super::catalog::{Catalog, Function};
use super::facets::{Facet, Facets};
use super::metrics::{Description, Metrics};
use super::source::{self, Excerpt};
use super::stacks::{self, PageStack};
use crate::formats::time::nanoseconds;
use crate::text::{self, FactsText, Number, Scale, escape};
use crate::views::rows::NO_FRAMES;

/// Function, tier, place, excerpt, first line and last line.
type Frame = (usize, Option<u8>, String, Option<usize>, u32, u32);

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct PageData {
    title: String,
    extent: &'static str,
    summary: Vec<String>,
    is_diff: bool,
    has_sites: bool,
    /// Whether the table opens on functions, though there are sites.
    opens_on_functions: bool,
    has_callers: bool,
    metrics: Vec<Description>,
    first_metric: usize,
    facets: Vec<Facet>,
    groups: Vec<Vec<usize>>,
    functions: Vec<Function>,
    frames: Vec<Frame>,
    calls: Vec<(String, Option<usize>)>,
    mixed_sites: Vec<MixedSite>,
    /// For each stack: how many frames it shares with the one before, how many more it has, its
    /// group, its call plus one, its side, a value for each metric, and those further frames. Each
    /// frame is four times its index, plus its fold.
    stacks: Vec<u64>,
    time: Option<Time>,
    sources: Vec<Excerpt>,
}

/// A site with several element types. Which is the heaviest depends on what the user chooses.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct MixedSite {
    call: usize,
    around_type: [String; 2],
    /// Each type with the indices of its stacks, in the order that decides a tie.
    types: Vec<(String, Vec<usize>)>,
}

#[derive(Serialize)]
struct Time {
    borders: Vec<u64>,
    resident: Vec<u64>,
    peaks: Vec<u64>,
    history: Vec<u64>,
    scale: Scale,
}

pub(super) fn of(recording: &Recording, old: Option<&Recording>) -> PageData {
    let (recording, is_diff) = (with_lighter_stacks(recording), old.is_some());
    let sides: Vec<&Recording> = [&*recording].into_iter().chain(old).collect();
    let (mut stacks, calls) = stacks::of(&recording, 0, !is_diff);
    stacks.extend(old.into_iter().flat_map(|old| stacks::of(old, 1, false).0));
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
    let call =
        |call: &stacks::PageCall| (escape(&call.name), call.site.map(|id| catalog.index(0, id)));
    let facts = &recording.facts;
    let title = if is_diff { format!("Changes in {}", facts.name) } else { facts.title() };
    PageData {
        title: escape(&title),
        extent: text::describe_extent(facts.extent),
        summary: summary(&sides, files.len()),
        is_diff,
        has_sites: facts.kind.is_memory() && !is_diff,
        opens_on_functions: matches!(text::main_view(&recording), View::Histogram | View::Tiers),
        has_callers: facts.kind != Kind::Trace,
        metrics: metrics.describe(&sides),
        first_metric: metrics.first,
        frames: catalog.frames.iter().map(frame).collect(),
        calls: calls.iter().map(call).collect(),
        mixed_sites: mixed_sites(&stacks, &calls),
        stacks: pack(&stacks, &catalog, &facets, &metrics.all),
        time: time(&recording, &stacks, &metrics.all).filter(|_| !is_diff),
        sources: excerpts.into_values().collect(),
        facets: facets.facets,
        groups: facets.groups,
        functions: catalog.functions,
    }
}

fn mixed_sites(stacks: &[PageStack], calls: &[stacks::PageCall]) -> Vec<MixedSite> {
    let mut sites = BTreeMap::<usize, BTreeMap<&str, Vec<usize>>>::new();
    for (index, stack) in stacks.iter().enumerate() {
        if let Some((call, element)) = stack.call.zip(stack.element.as_deref()) {
            sites.entry(call).or_default().entry(element).or_default().push(index);
        }
    }
    let describe = |(call, types): (usize, BTreeMap<&str, _>)| MixedSite {
        call,
        around_type: calls[call].around_type.each_ref().map(|text| escape(text)),
        types: types.into_iter().map(|(element, stacks)| (escape(element), stacks)).collect(),
    };
    sites.into_iter().map(describe).collect()
}

/// The recording with one more stack, for what the time axis has only as a sum. That stack weighs
/// nothing outside a range.
fn with_lighter_stacks(recording: &Recording) -> Cow<'_, Recording> {
    let lighter = recording.steps().iter().map(|step| step.lighter_stacks.clone()).enumerate();
    let history: Vec<_> = lighter.filter(|(_, values)| !values.is_zero()).collect();
    if history.is_empty() {
        return Cow::Borrowed(recording);
    }
    let mut copy = recording.clone();
    copy.timeline.iter_mut().flat_map(|timeline| &mut timeline.steps).for_each(|step| {
        step.lighter_stacks = Default::default();
    });
    copy.add_lighter_stacks(Sample { history, ..Sample::default() });
    Cow::Owned(copy)
}

fn summary(sides: &[&Recording], source_files: usize) -> Vec<String> {
    let of_side = |side: &Recording| text::summary(&side.facts, &side.totals());
    let mut lines = match sides {
        [new, old] => [("Old", old), ("New", new)]
            .map(|(name, side)| {
                format!("{name}: {}; {}", side.facts.title(), of_side(side).join("; "))
            })
            .to_vec(),
        _ => of_side(sides[0]),
    };
    lines.extend(sides[0].facts.notes.iter().map(|note| format!("Note: {note}")));
    if source_files > 0 {
        lines.push(format!(
            "This page contains source code from {}. STACKSPY_SOURCE=0 or --no-source leaves it out.",
            Number::counted(source_files as u64, "file")
        ));
    }
    lines.iter().map(|line| escape(line)).collect()
}

fn pack(stacks: &[PageStack], catalog: &Catalog, facets: &Facets, metrics: &[Metric]) -> Vec<u64> {
    let (mut packed, mut previous) = (Vec::new(), Vec::new());
    for (stack, &group) in stacks.iter().zip(&facets.group_of_stack) {
        let item = |&(id, fold)| catalog.index(stack.side, id) as u64 * 4 + fold as u64;
        let items: Vec<u64> = stack.frames.iter().map(item).collect();
        let shared = items.iter().zip(&previous).take_while(|(a, b)| a == b).count();
        let call = stack.call.map_or(0, |call| call + 1);
        packed.extend([shared, items.len() - shared, group, call, stack.side].map(|n| n as u64));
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
        history,
        scale: Scale::of(Unit::Nanoseconds),
    })
}
