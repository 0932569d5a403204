//! What a page can filter and split by: the thread, each key of a label, the kind of wait, and the
//! kernel. Labels also have their entries.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use stackspy_model::labels::{LabelSet, LabelTotals, TotalsKey};
use stackspy_model::{Interner, Kind, Recording};

use super::stacks::PageStack;
use crate::text::{self, escape};
use crate::views::blocked::Idleness;
use crate::views::futures::places::Places;
use crate::views::selector::Selector;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Facet {
    /// The facet's name in the page's address.
    key: String,
    title: String,
    values: Vec<String>,
    /// Whether the first value stands for the stacks that have none.
    has_blank: bool,
    is_label: bool,
}

/// What is known of one set of labels besides its stacks.
#[derive(Default, Serialize)]
pub(super) struct Totals {
    /// The index of the value in each facet that is a label's.
    values: Vec<Option<usize>>,
    /// The facets whose entries these are.
    entered: Vec<usize>,
    whole: Amounts,
    /// The steps that have any amounts.
    steps: Vec<(usize, Amounts)>,
}

#[derive(Default, Serialize)]
struct Amounts {
    /// Nanoseconds, and how many entries took that long.
    elapsed: Vec<(u64, u64)>,
    suspended: u64,
    cpu: u64,
    bytes: u64,
}

impl Amounts {
    fn of(LabelTotals { entries, cpu_nanoseconds, bytes }: &LabelTotals) -> Self {
        let elapsed = entries.by_elapsed.clone().into_iter().collect();
        Self { elapsed, suspended: entries.suspended, cpu: *cpu_nanoseconds, bytes: *bytes }
    }
}

/// All that the facets tell apart.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Group<'a> {
    thread: Option<&'a str>,
    labels: &'a LabelSet,
    wait: Option<&'static str>,
    is_in_kernel: bool,
}

pub(super) struct Facets {
    pub(super) facets: Vec<Facet>,
    /// For each group, the index of its value in each facet.
    pub(super) groups: Vec<Vec<usize>>,
    pub(super) group_of_stack: Vec<usize>,
    pub(super) totals: Vec<Totals>,
}

impl Facets {
    pub(super) fn new(sides: &[&Recording], stacks: &[PageStack]) -> Self {
        let selectors = Vec::from_iter(sides.iter().map(|side| Selector::for_text(side)));
        let idleness = Vec::from_iter(selectors.iter().map(Idleness::new));
        let of_futures = |selector: &&Selector| selector.recording.facts.kind == Kind::Async;
        let places =
            selectors.iter().map(|selector| Some(selector).filter(of_futures).map(Places::new));
        let places = Vec::from_iter(places);
        let mut groups = Interner::<Group>::default();
        let group_of_stack = stacks.iter().map(|PageStack { sample, side, .. }| {
            let wait = match &places[*side] {
                Some(places) => Some(text::wait_name(places.kind_of(&sample.stack, sample.wait))),
                None if idleness[*side].is_idle(sample) => Some("idle"),
                None => sample.wait.map(text::wait_name),
            };
            groups.intern(Group {
                thread: sample.thread.as_deref(),
                labels: &sample.labels,
                wait,
                is_in_kernel: sample.is_in_kernel,
            })
        });
        let group_of_stack = group_of_stack.collect();
        let groups = groups.into_values();
        // A difference has only the weights of its stacks.
        let (keys, totals): (Vec<_>, _) = if let [only] = sides {
            totals_of(only).into_iter().unzip()
        } else {
            Default::default()
        };
        let mut all = Self {
            facets: Vec::new(),
            groups: vec![Vec::new(); groups.len()],
            group_of_stack,
            totals,
        };

        all.add("thread", groups.iter().map(|group| group.thread).collect(), None);
        let sets =
            groups.iter().map(|group| group.labels).chain(keys.iter().map(|key| &key.labels));
        for key in
            sets.flat_map(|labels| labels.pairs().map(|(key, _)| key)).collect::<BTreeSet<_>>()
        {
            all.add(key, groups.iter().map(|group| group.labels.get(key)).collect(), Some(&keys));
        }
        all.add("wait", groups.iter().map(|group| group.wait).collect(), None);
        if groups.iter().any(|group| group.is_in_kernel) {
            let mode = |group: &Group| if group.is_in_kernel { "kernel" } else { "user" };
            all.add(
                "mode",
                groups.iter().map(|it| it.wait.is_none().then(|| mode(it))).collect(),
                None,
            );
        }
        all
    }

    /// Adds a facet, given each group's value. A label's facet has the `keys` of the totals too. If
    /// nothing has a value, nothing is added.
    fn add(&mut self, title: &str, of_groups: Vec<Option<&str>>, keys: Option<&[&TotalsKey]>) {
        let of_totals = keys.into_iter().flatten().map(|key| key.labels.get(title));
        let values =
            Vec::from_iter(of_groups.iter().copied().chain(of_totals).collect::<BTreeSet<_>>());
        if values.iter().all(Option::is_none) {
            return;
        }
        let index = |value: Option<&str>| values.partition_point(|other| *other < value);
        for (group, value) in self.groups.iter_mut().zip(of_groups) {
            group.push(index(value));
        }
        for (at, totals) in self.totals.iter_mut().enumerate() {
            totals.values.push(keys.map(|keys| index(keys[at].labels.get(title))));
            if keys.is_some_and(|keys| keys[at].enters(title)) {
                totals.entered.push(self.facets.len());
            }
        }
        let name = |value: &Option<&str>| {
            escape(&value.map_or_else(|| format!("[no {title}]"), str::to_owned))
        };
        self.facets.push(Facet {
            key: escape(&if keys.is_some() { format!("label.{title}") } else { title.to_owned() }),
            title: escape(title),
            values: values.iter().map(name).collect(),
            has_blank: values[0].is_none(),
            is_label: keys.is_some(),
        });
    }
}

/// The totals of each set of labels, whose values are yet to be filled in.
fn totals_of(recording: &Recording) -> BTreeMap<&TotalsKey, Totals> {
    let mut all = BTreeMap::<_, Totals>::new();
    for (key, totals) in &recording.label_totals.0 {
        all.entry(key).or_default().whole = Amounts::of(totals);
    }
    for (at, step) in recording.steps().iter().enumerate() {
        for (key, totals) in &step.label_totals.0 {
            all.entry(key).or_default().steps.push((at, Amounts::of(totals)));
        }
    }
    all
}
