//! The tables of a page whose rows are groups of stacks: sites, contexts and the places of waits.
//!
//! The text report's views put each stack into its row. The page only sums those that are chosen.

use std::collections::BTreeMap;

use serde::Serialize;
use stackspy_model::{Kind, Recording, View};

use super::catalog::Catalog;
use super::stacks::PageStack;
use crate::text::{self, escape};
use crate::views::context::{self, Context};
use crate::views::matching::Matcher;
use crate::views::selector::Selector;
use crate::views::{blocked, changes, growth};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Table {
    rows: Vec<Row>,
    /// For each stack, the index of its row plus one; 0 if it is in none.
    row_of_stack: Vec<usize>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    /// What the heading has before the element type, and after it.
    around_type: [String; 2],
    /// The element types, in the order that decides a tie. If there are several, or some stacks have
    /// none, each has the indices of its stacks. Which is the heaviest depends on what is chosen.
    types: Vec<(String, Vec<usize>)>,
    /// The row's frame, and for a context its callers.
    frames: Vec<usize>,
}

/// The rows of the `growth` view, for the whole run.
#[derive(Serialize)]
pub(super) struct Growth {
    summary: String,
    rows: Vec<GrowthRow>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct GrowthRow {
    site: usize,
    verdict: String,
    rate: u64,
    gained: u64,
    blocks: u64,
    latest_steps: [usize; 2],
}

#[derive(Default, Serialize)]
pub(super) struct Tables {
    sites: Option<Table>,
    contexts: Option<Table>,
    blocked: Option<Table>,
    growth: Option<Growth>,
}

/// The stacks of a page, with the means to find those of a view's rows.
pub(super) struct Grouper<'a> {
    sides: &'a [&'a Recording],
    stacks: &'a [PageStack<'a>],
    catalog: &'a Catalog<'a>,
    /// By side and sample, the index of its stack.
    stack_of: Vec<Vec<Option<usize>>>,
}

impl<'a> Grouper<'a> {
    pub(super) fn new(
        sides: &'a [&'a Recording],
        stacks: &'a [PageStack<'a>],
        catalog: &'a Catalog<'a>,
    ) -> Self {
        let mut stack_of = Vec::from_iter(sides.iter().map(|side| vec![None; side.samples.len()]));
        for (at, stack) in stacks.iter().enumerate() {
            stack_of[stack.side][stack.index] = Some(at);
        }
        Self { sides, stacks, catalog, stack_of }
    }

    /// The tables that the recordings can have. That of contexts is large, so it must be asked for.
    pub(super) fn tables(&self) -> Tables {
        let recording = self.sides[0];
        if !recording.facts.kind.is_memory() {
            let has_waits = text::unmet_need(View::Blocked, recording).is_none();
            let blocked = (has_waits && self.sides.len() == 1).then(|| self.blocked());
            return Tables { blocked, ..Tables::default() };
        }
        let sites = self.of_contexts(View::Sites);
        let wants_contexts = recording.presentation.views.contains(&View::Contexts);
        let has_growth = self.sides.len() == 1
            && recording.facts.kind == Kind::Live
            && recording.steps().len() >= growth::FEWEST_STEPS;
        Tables {
            growth: has_growth.then(|| self.growth(&sites)),
            contexts: wants_contexts.then(|| self.of_contexts(View::Contexts)),
            sites: Some(sites),
            blocked: None,
        }
    }

    fn empty_table(&self) -> Table {
        Table { rows: Vec::new(), row_of_stack: vec![0; self.stacks.len()] }
    }

    fn stacks_of(&self, side: usize, samples: impl Iterator<Item = usize>) -> Vec<usize> {
        samples.filter_map(|sample| self.stack_of[side][sample]).collect()
    }

    /// The contexts of each row of sites or contexts, with their sides, in the text report's order.
    fn groups(&self, view: View) -> Vec<Vec<(usize, Context)>> {
        let of_side = |side: usize| context::contexts(self.sides[side]).0;
        if let [_] = self.sides {
            let on_side =
                |contexts: &[Context]| contexts.iter().map(|it| (0, it.clone())).collect();
            return match view {
                View::Sites => {
                    context::sites(of_side(0)).iter().map(|it| on_side(it.contexts())).collect()
                }
                _ => of_side(0).chunks(1).map(on_side).collect(),
            };
        }
        let matcher = Matcher::new(self.sides.iter().copied());
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for side in 0..self.sides.len() {
            for context in of_side(side) {
                groups
                    .entry(changes::key_of(&context, view, &matcher))
                    .or_default()
                    .push((side, context));
            }
        }
        groups.into_values().collect()
    }

    fn of_contexts(&self, view: View) -> Table {
        let mut table = self.empty_table();
        for contexts in self.groups(view) {
            let mut by_type = BTreeMap::<Option<&str>, Vec<usize>>::new();
            for (side, context) in &contexts {
                let stacks = self.stacks_of(*side, context.samples());
                stacks.iter().for_each(|&stack| table.row_of_stack[stack] = table.rows.len() + 1);
                by_type.entry(context.element_type()).or_default().extend(stacks);
            }
            let (side, first) = &contexts[0];
            let Some(&stack) = self.stacks_of(*side, first.samples()).first() else {
                table.rows.push(Row::default());
                continue;
            };
            let depth = if view == View::Sites { 1 } else { first.frames().len() };
            let frames = self.stacks[stack].visible().take(depth);
            let is_mixed = by_type.len() > 1;
            let listed = |(name, stacks): (Option<&str>, _)| {
                Some((escape(name?), if is_mixed { stacks } else { Vec::new() }))
            };
            table.rows.push(Row {
                around_type: context::around_type(first).map(|text| escape(&text)),
                types: by_type.into_iter().filter_map(listed).collect(),
                frames: frames.map(|id| self.catalog.index(*side, id)).collect(),
            });
        }
        table
    }

    fn blocked(&self) -> Table {
        let (recording, mut table) = (self.sides[0], self.empty_table());
        for (kind, site, place) in blocked::of(&Selector::for_text(recording)).places {
            let stacks = self.stacks_of(0, place.samples.into_iter());
            stacks.iter().for_each(|&stack| table.row_of_stack[stack] = table.rows.len() + 1);
            let mut frames = stacks.iter().flat_map(|&stack| self.stacks[stack].visible());
            let frame = frames.find(|&id| recording.frame(id) == recording.frame(site));
            table.rows.push(Row {
                around_type: [text::wait_name(kind).to_owned(), String::new()],
                types: Vec::new(),
                frames: Vec::from_iter(frame.map(|id| self.catalog.index(0, id))),
            });
        }
        table
    }

    fn growth(&self, sites: &Table) -> Growth {
        let found = growth::sites(self.sides[0]);
        let row = |it: &growth::GrowingSite| {
            let stack = *self.stacks_of(0, it.site.samples()).first()?;
            Some(GrowthRow {
                site: sites.row_of_stack[stack] - 1,
                verdict: text::describe_site(it),
                rate: text::growth_rate(std::slice::from_ref(it)),
                gained: it.growth.gained,
                blocks: it.blocks,
                latest_steps: it.latest_steps,
            })
        };
        Growth {
            summary: text::growth_summary(&found),
            rows: found.iter().filter_map(row).collect(),
        }
    }
}
