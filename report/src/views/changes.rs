//! Sums two recordings by site, context or function, and finds what changed between them.

use std::collections::BTreeMap;

use stackspy_model::{Metric, Recording, SourceSection, StackTraceEntry, View};

use super::context::{self, Context};
use super::matching::{FunctionKey, Matcher};
use super::rows;
use super::selector::{Certainty, Selector};
use crate::{Label, ProfileRow};

/// The old weight and the new one.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Weights(pub(crate) [u64; 2]);

impl Weights {
    pub(crate) fn add(&mut self, side: usize, weight: u64) {
        self.0[side] = self.0[side].saturating_add(weight);
    }
}

impl std::iter::Sum for Weights {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |sum, more| {
            Self([0, 1].map(|side| sum.0[side].saturating_add(more.0[side])))
        })
    }
}

/// What each side's weights are divided by. Dividing comes last, so that equal sums stay equal.
#[derive(Clone, Copy)]
pub(crate) struct Divisors([u64; 2]);

impl Divisors {
    pub(crate) fn of(sides: &[Recording; 2], metric: Metric) -> Self {
        Self(sides.each_ref().map(|side| side.facts.divisor(metric).map_or(1, |count| count.get())))
    }

    pub(crate) fn divide(self, weights: Weights) -> [f64; 2] {
        [0, 1].map(|side| weights.0[side] as f64 / self.0[side] as f64)
    }

    pub(crate) fn change(self, weights: Weights) -> f64 {
        let [old, new] = self.divide(weights);
        new - old
    }
}

/// The weights of some frames, by function and then by line.
#[derive(Default)]
pub(crate) struct Frames(
    BTreeMap<FunctionKey, BTreeMap<Option<SourceSection>, (StackTraceEntry, Weights)>>,
);

/// The one of some functions that has changed most.
pub(crate) struct MostChanged<'a> {
    pub(crate) frame: &'a StackTraceEntry,
    /// The function's part of all change in its direction.
    pub(crate) share: f64,
    /// How many more have changed in that direction.
    pub(crate) others: usize,
}

impl Frames {
    fn add(&mut self, matcher: &Matcher, frame: &StackTraceEntry, side: usize, weight: u64) {
        if weight > 0 {
            let lines = self.0.entry(matcher.key(frame)).or_default();
            let line = lines.entry(frame.section().cloned());
            line.or_insert_with(|| (frame.clone(), Weights::default())).1.add(side, weight);
        }
    }

    /// The function that has changed most in the direction of `whole`, at its line that has.
    pub(crate) fn most_changed(
        &self,
        whole: Weights,
        divisors: Divisors,
    ) -> Option<MostChanged<'_>> {
        let whole = divisors.change(whole);
        let change = |weights| divisors.change(weights) * whole.signum();
        let changes =
            self.0.values().map(|lines| (lines, change(lines.values().map(|line| line.1).sum())));
        let changes: Vec<_> = changes.filter(|&(_, change)| change > 0.0).collect();
        let (lines, most) = changes.iter().rev().max_by(|a, b| a.1.total_cmp(&b.1))?;
        // A line of the old side may have moved, so one of the new side is better.
        let rank = |weights: Weights| (weights.0[1] > 0, change(weights));
        let line = lines.values().rev().max_by(|a, b| {
            let ((is_new, change), (other_is_new, other)) = (rank(a.1), rank(b.1));
            is_new.cmp(&other_is_new).then(change.total_cmp(&other))
        });
        let all: f64 = changes.iter().map(|(_, change)| change).sum();
        Some(MostChanged {
            frame: &line?.0,
            share: most / all.max(whole.abs()),
            others: changes.len() - 1,
        })
    }
}

/// One site, context or function.
#[derive(Default)]
pub(crate) struct ChangeRow {
    pub(crate) weights: Weights,
    /// The contexts of a site or of a context: the new side's, or else the old one's.
    pub(crate) contexts: Vec<Context>,
    /// The row's own frame.
    pub(crate) places: Frames,
    /// The callers of a site.
    pub(crate) callers: Frames,
    /// In a dependency, the user's nearest frames.
    pub(crate) users_callers: Frames,
    /// How well those are known, on the side that knows less.
    pub(crate) certainty: Certainty,
}

impl ChangeRow {
    /// The user's nearest frame that has changed most. Estimates differ from run to run by some
    /// points, so they tell only of a large change.
    pub(crate) fn changed_users_caller(&self, divisors: Divisors) -> Option<MostChanged<'_>> {
        const LEAST_CHANGE_OF_ESTIMATES: f64 = 0.25;
        let [old, new] = divisors.divide(self.weights);
        let is_large = (new - old).abs() >= LEAST_CHANGE_OF_ESTIMATES * old.max(new);
        let is_known = self.certainty != Certainty::Estimated || is_large;
        self.users_callers.most_changed(self.weights, divisors).filter(|_| is_known)
    }
}

pub(crate) type RowKey = (Vec<FunctionKey>, String, Option<Label>);

/// What the contexts of one row have in common, on both sides.
pub(crate) fn key_of(context: &Context, view: View, matcher: &Matcher) -> RowKey {
    let frames = if view == View::Sites { &context.frames()[..1] } else { context.frames() };
    let functions = frames.iter().map(|frame| matcher.key(frame)).collect();
    (functions, context.call().to_owned(), context.label())
}

/// The rows of both sides, most change first. `view` is that of sites, contexts or the histogram.
pub(crate) fn of(sides: &[Recording; 2], view: View, metric: Metric) -> Vec<ChangeRow> {
    let (matcher, mut all) = (Matcher::new(sides), BTreeMap::<RowKey, ChangeRow>::new());
    for (side, recording) in sides.iter().enumerate().rev() {
        if view == View::Histogram {
            add_functions(
                &mut all,
                &matcher,
                rows::histogram(&Selector::for_text(recording), metric),
                side,
            );
            continue;
        }
        let contexts = context::contexts(recording).0;
        for context in contexts.into_iter().filter(|context| context.value(metric) > 0) {
            let (frames, weight) = (context.frames(), context.value(metric));
            let row = all.entry(key_of(&context, view, &matcher)).or_default();
            row.weights.add(side, weight);
            row.places.add(&matcher, &frames[0], side, weight);
            if let Some(caller) = frames.get(1) {
                row.callers.add(&matcher, caller, side, weight);
            }
            row.certainty = row.certainty.max(context.certainty(metric));
            for (caller, values) in context.users_callers.iter() {
                row.users_callers.add(&matcher, caller, side, values.get(metric));
            }
            if side == 1 || row.weights.0[1] == 0 {
                row.contexts.push(context);
            }
        }
    }
    let (mut rows, divisors) = (Vec::from_iter(all.into_values()), Divisors::of(sides, metric));
    let size = |row: &ChangeRow| divisors.change(row.weights).abs();
    rows.sort_by(|a, b| size(b).total_cmp(&size(a)));
    rows
}

fn add_functions(
    all: &mut BTreeMap<RowKey, ChangeRow>,
    matcher: &Matcher,
    functions: Vec<ProfileRow>,
    side: usize,
) {
    for found in functions {
        let row = all.entry((vec![matcher.key(found.entry())], String::new(), None)).or_default();
        row.weights.add(side, found.self_weight());
        row.places.add(matcher, found.entry(), side, found.self_weight());
        row.certainty = row.certainty.max(found.certainty);
        for (caller, weight) in found.users_callers.iter() {
            row.users_callers.add(matcher, caller, side, *weight);
        }
    }
}
