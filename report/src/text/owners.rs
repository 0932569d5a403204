//! Says how a profile divides between the user's own code and its dependencies.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use stackspy_model::internals::EntryInternals;
use stackspy_model::{Metric, Owner, SaturatingSum, StackTraceEntry};

use super::page::USERS_MARK;
use super::table::Detail;
use super::{Number, Page};
use crate::views::selector::Selector;
use crate::{Context, ProfileRow};

const DEPENDENCIES_SHOWN: usize = 4;

/// If any stack has a dependency's frame, adds the shares, and has the page mark the user's frames.
pub(super) fn write(page: &mut Page, selector: &Selector, metric: Metric) {
    if !selector.knows_a_dependency() {
        return;
    }
    let (mut sums, mut has_dependency) = (BTreeMap::<&Owner, u64>::new(), false);
    for (sample, frames) in selector.exported() {
        has_dependency |=
            frames.iter().any(|&id| matches!(selector.owner(id), Owner::Dependency(_)));
        let owner = selector.owner_of(sample, &frames);
        let sum = sums.entry(owner).or_default();
        *sum = sum.saturating_add(sample.values.get(metric));
    }
    if !has_dependency || sums.values().all(|&sum| sum == 0) {
        page.marks_users_code = has_dependency;
        return;
    }
    let whole = sums.values().copied().saturating_sum();
    let users = sums.get(&Owner::User).copied().unwrap_or(0);
    let mut dependencies: Vec<_> = sums
        .iter()
        .filter_map(|(owner, &sum)| match owner {
            // A smaller share would be printed as 0.0%.
            Owner::Dependency(name) if sum > whole / 2000 => Some((name, sum)),
            _ => None,
        })
        .collect();
    dependencies.sort_by_key(|&(_, sum)| Reverse(sum));
    let mut parts = vec![format!("your code ({USERS_MARK}) {}", Number::Share(users, whole))];
    let shown = dependencies.iter().take(DEPENDENCIES_SHOWN);
    parts.extend(shown.map(|&(name, sum)| format!("{name} {}", Number::Share(sum, whole))));
    if let Some(more @ 1..) = dependencies.len().checked_sub(DEPENDENCIES_SHOWN) {
        parts.push(format!("+{more} more"));
    }
    page.paragraph(&format!(
        "{} by owner: {}",
        selector.recording.facts.title_of(metric),
        parts.join(", ")
    ));
    page.marks_users_code = true;
}

/// If any of the functions is a dependency's, has the page mark the user's, and says so.
pub(super) fn mark_users_code<'a>(
    page: &mut Page,
    mut functions: impl Iterator<Item = &'a StackTraceEntry>,
) {
    if !page.marks_users_code
        && functions.any(|entry| matches!(entry.data().owner(), Owner::Dependency(_)))
    {
        page.paragraph(&format!("Your code is marked {USERS_MARK}."));
        page.marks_users_code = true;
    }
}

/// For a dependency's function, a line with the user's nearest frame.
pub(super) fn users_caller(row: &ProfileRow) -> Option<Detail> {
    let callers = row.users_callers.iter().map(|(caller, weight)| (caller, *weight));
    Detail::of_callers("    for ", callers, row.self_weight(), row.certainty)
}

/// For a site in a dependency, a line with the user's frame that has the most of `ranking`.
pub(super) fn users_caller_of(lead: &str, contexts: &[Context], ranking: Metric) -> Option<Detail> {
    let callers = contexts.iter().flat_map(|context| context.users_callers.iter());
    let callers = callers.map(|(frame, values)| (frame, values.get(ranking)));
    let whole = contexts.iter().map(|context| context.value(ranking)).saturating_sum();
    let certainty = contexts.iter().map(|context| context.certainty(ranking)).max()?;
    Detail::of_callers(lead, callers, whole, certainty)
}
