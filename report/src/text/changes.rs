//! Lists what changed between two reports, or every site of one, for a failing test.

use std::fmt;

use stackspy_model::{Metric, StackTraceEntry};
use stackspy_process::write_unrecorded;

use super::table::Detail;
use super::{Number, Page, owners};
use crate::views::diff::{Change, Diff};
use crate::{Context, Label, Site, text};

const CALLERS_SHOWN: usize = 2;

fn signed(amount: i128, number: fn(u64) -> Number) -> String {
    let sign = if amount < 0 { '-' } else { '+' };
    format!("{sign}{}", number(amount.unsigned_abs() as u64))
}

fn heading(call: &str, label: Option<Label>) -> String {
    label.map_or_else(|| call.to_owned(), |label| format!("{call} [{label}]"))
}

/// Lists the sites that changed.
pub fn write_diff(page: &mut Page, diff: &Diff) {
    diff.changes().iter().for_each(|change| write_change(page, change, diff.ranking));
    match (diff.changes().len(), diff.unchanged as u64) {
        (0, _) => page.paragraph("  No site has changed."),
        (_, 0) => {}
        (_, 1) => page.paragraph("  1 other site is unchanged."),
        (_, count) => {
            page.paragraph(&format!("  {} other sites are unchanged.", Number::Count(count)))
        }
    }
}

fn write_change(page: &mut Page, change: &Change, ranking: Metric) {
    let (allocations, bytes) = change.growth();
    let (old, new) = change.allocations();
    page.paragraph(&format!(
        "  {}  {}  {} → {}  {}",
        signed(allocations, Number::Count),
        signed(bytes, Number::Bytes),
        Number::Count(old),
        Number::Count(new),
        heading(change.call(), change.label())
    ));
    let Some(main) = change.contexts().first() else {
        return page.paragraph(&format!("        in {}", change.function()));
    };
    // Any of the function's like calls may be the new one, so all are listed.
    for place in change.places() {
        page.frame("        in ", place);
    }
    for caller in main.frames().iter().skip(1).take(CALLERS_SHOWN) {
        page.frame("      from ", caller);
    }
    let shown = &main.frames()[..main.frames().len().min(1 + CALLERS_SHOWN)];
    write_users_caller(page, change.contexts(), ranking, shown);
}

/// For a site in a dependency, names the user's frame, unless that is among those `shown`.
fn write_users_caller(
    page: &mut Page,
    contexts: &[Context],
    ranking: Metric,
    shown: &[StackTraceEntry],
) {
    if let Some(Detail { lead, frame: Some(frame), tail }) =
        owners::users_caller_of("       for ", contexts, ranking)
        && !(tail.is_empty() && shown.contains(&frame))
    {
        page.line(page.describe(&lead, Some(&frame), &tail, page.width));
    }
}

/// Lists every site that has some `count` on a line of its own, with its `bytes`. The one with the
/// most of `ranking` comes first.
pub fn every_site(page: &mut Page, sites: &[Site], [count, bytes]: [Metric; 2], ranking: Metric) {
    let mut sites: Vec<&Site> = sites.iter().filter(|site| site.value(count) > 0).collect();
    sites.sort_by_key(|site| std::cmp::Reverse(site.value(ranking)));
    let largest = sites.iter().map(|site| site.value(count)).max().unwrap_or(0);
    let digits = Number::Count(largest).to_string().len();
    for site in sites {
        let (count, bytes) = (Number::Count(site.value(count)), Number::Bytes(site.value(bytes)));
        let call = heading(site.call(), site.label());
        page.frame(&format!("  {count:>digits$}  {bytes:>9}  {call} in "), site.frame());
        write_users_caller(page, site.contexts(), ranking, &[]);
    }
}

impl fmt::Display for Diff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_unrecorded(f, || {
            let mut page = Page::uncut(&self.presentation);
            text::write_diff(&mut page, self);
            page.finish()
        })
    }
}
