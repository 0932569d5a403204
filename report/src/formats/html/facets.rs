//! What a page can filter by: the thread, each key of a label, and the kind of wait.

use std::collections::BTreeSet;

use serde::Serialize;
use stackspy_model::labels::{Entries, LabelSet};
use stackspy_model::{Interner, Recording};

use super::stacks::PageStack;
use crate::text::{self, Number, escape};
use crate::views::blocked::Idleness;
use crate::views::selector::Selector;

#[derive(Serialize)]
pub(super) struct Facet {
    /// The facet's name in the page's address.
    key: String,
    title: String,
    values: Vec<Value>,
}

#[derive(Serialize)]
struct Value {
    name: String,
    /// What else is known of the value.
    note: String,
}

/// All that the facets tell apart.
type Group<'a> = (Option<&'a str>, &'a LabelSet, Option<&'static str>);

pub(super) struct Facets {
    pub(super) facets: Vec<Facet>,
    /// For each group, the index of its value in each facet.
    pub(super) groups: Vec<Vec<usize>>,
    pub(super) group_of_stack: Vec<usize>,
}

impl Facets {
    pub(super) fn new(sides: &[&Recording], stacks: &[PageStack]) -> Self {
        let recording = sides[0];
        let selectors = Vec::from_iter(sides.iter().map(|side| Selector::for_text(side)));
        let idleness = Vec::from_iter(selectors.iter().map(Idleness::new));
        let mut groups = Interner::<Group>::default();
        let group_of_stack = stacks.iter().map(|PageStack { sample, side, .. }| {
            let is_idle = idleness[*side].is_idle(sample);
            let wait = sample.wait.map(|kind| if is_idle { "idle" } else { text::wait_name(kind) });
            groups.intern((sample.thread.as_deref(), &sample.labels, wait))
        });
        let group_of_stack = group_of_stack.collect();
        let groups = groups.into_values();
        let mut all =
            Self { facets: Vec::new(), groups: vec![Vec::new(); groups.len()], group_of_stack };
        let no_note = |_: &str| String::new();
        all.add("thread", "thread", groups.iter().map(|group| group.0).collect(), no_note);
        let keys = groups.iter().flat_map(|group| group.1.pairs().map(|(key, _)| key));
        for key in keys.collect::<BTreeSet<_>>() {
            let values = groups.iter().map(|group| group.1.get(key)).collect();
            all.add(&format!("label.{key}"), key, values, |value| entries(recording, key, value));
        }
        let waits = groups.iter().map(|group| group.2).collect();
        all.add("wait", "wait", waits, no_note);
        all
    }

    /// Adds a facet, given each group's value. If no group has one, nothing is added.
    fn add(
        &mut self,
        key: &str,
        title: &str,
        of_groups: Vec<Option<&str>>,
        note: impl Fn(&str) -> String,
    ) {
        if of_groups.iter().all(Option::is_none) {
            return;
        }
        let values = Vec::from_iter(of_groups.iter().copied().collect::<BTreeSet<_>>());
        for (group, value) in self.groups.iter_mut().zip(of_groups) {
            group.push(values.partition_point(|other| *other < value));
        }
        let describe = |value: Option<&str>| match value {
            Some(name) => Value { name: escape(name), note: note(name) },
            None => Value { name: escape(&format!("[no {title}]")), note: String::new() },
        };
        let values = values.into_iter().map(describe).collect();
        self.facets.push(Facet { key: escape(key), title: escape(title), values });
    }
}

fn entries(recording: &Recording, key: &str, value: &str) -> String {
    let mut entries = Entries::default();
    let totals = recording.label_totals.iter().filter(|(labels, _)| labels.get(key) == Some(value));
    totals.for_each(|(_, totals)| entries.add(&totals.entries));
    let Some((median, high)) = entries.percentile(50).zip(entries.percentile(99)) else {
        return String::new();
    };
    let [median, high, suspended] = [median, high, entries.suspended].map(Number::Nanoseconds);
    let count = Number::Count(entries.count());
    format!(
        "Entries in the whole run: {count}, median {median}, 99th {high}, suspended {suspended}"
    )
}
