//! The `lifetimes` view.

use std::cmp::Reverse;

use stackspy_model::internals::MetricInternals;
use stackspy_model::{Metric, Recording, SaturatingSum};

use super::rows::remark;
use crate::Site;
use crate::text::allocations::site_row;
use crate::text::section::{Section, table_of};
use crate::text::{Number, Row};
use crate::views::context;

/// The classes of lifetime that count as young: those up to a millisecond.
const YOUNG_CLASSES: usize = 3;
/// The classes of size that fit on a stack: those up to 256 bytes.
const SMALL_CLASSES: usize = 3;
/// A site with fewer young blocks is not worth a change.
const LEAST_FOR_ADVICE: u64 = 100;

struct Lives {
    site: Site,
    /// The blocks that have been freed or resized, by their class of lifetime. They add up to the exact number.
    ended: [u64; Metric::LIFETIMES.len()],
}

impl Lives {
    /// `None` if none of the site's blocks that have ended was timed.
    fn of(site: Site) -> Option<Self> {
        let timed = Metric::LIFETIMES.map(|(class, _)| u128::from(site.value(class)));
        let all = Some(timed.iter().sum::<u128>()).filter(|&all| all > 0)?;
        let ended = u128::from(site.allocations().saturating_sub(site.value(Metric::LiveBlocks)));
        Some(Self { ended: timed.map(|timed| ((timed * ended + all / 2) / all) as u64), site })
    }

    fn young(&self) -> u64 {
        self.ended[..YOUNG_CLASSES].iter().copied().saturating_sum()
    }

    fn advice(&self) -> Option<&'static str> {
        let (site, all) = (&self.site, self.site.allocations());
        let small = Metric::SIZE_CLASSES[..SMALL_CLASSES]
            .iter()
            .map(|&(class, _)| site.value(class))
            .saturating_sum();
        match self.young() >= LEAST_FOR_ADVICE.max(all - all / 10) {
            false => None,
            true if site.value(Metric::Reallocations) > all / 2 => {
                Some("most are steps of growth, which room from the start would save")
            }
            true if small >= all - all / 20 => Some("young and small: a candidate for the stack"),
            true => Some("young: a candidate for reuse"),
        }
    }

    fn row(&self) -> Row {
        let (all, alive) = (self.site.allocations(), self.site.value(Metric::LiveBlocks));
        let classes = Metric::LIFETIMES
            .iter()
            .map(|(class, _)| class.title())
            .zip(self.ended)
            .chain([("still alive", alive)]);
        let shares = classes
            .filter(|&(_, count)| count > all / 200)
            .map(|(title, count)| format!("{} {title}", Number::Share(count, all).within(4)));
        let mut row = site_row(&self.site, Metric::Allocations);
        row.details.push(remark(Vec::from_iter(shares).join(", ")));
        row.details.extend(self.advice().map(|advice| remark(advice.to_owned())));
        let young = self.young().min(all);
        Row {
            numbers: vec![Number::Count(young), Number::Share(young, all), Number::Count(all)],
            weight: young,
            ..row
        }
    }
}

pub(super) fn section(recording: &Recording, limit: usize) -> Section {
    let sites = context::sites(context::contexts(recording).0);
    let ended = |site: &Site| site.allocations().saturating_sub(site.value(Metric::LiveBlocks));
    let all = sites.iter().map(Site::allocations).saturating_sum();
    let mut untimed = sites.iter().map(ended).saturating_sum();
    let mut lives = Vec::from_iter(sites.into_iter().filter_map(Lives::of));
    lives.iter().for_each(|lives| untimed = untimed.saturating_sub(ended(&lives.site)));
    lives.sort_by_key(|lives| Reverse((lives.young(), lives.site.allocations())));
    let young = lives.iter().map(Lives::young).saturating_sum().min(all);
    let mut closing = vec!["A block is young if it is freed or resized within 1 ms. Lifetimes are estimates, from a sample of each site's blocks.".to_owned()];
    if untimed > 0 {
        closing.push(format!(
            "{} ended at sites too rare to be sampled.",
            Number::counted(untimed, "more block")
        ));
    }
    Section {
        title: format!(
            "Lifetimes in {}: {} of {} died young",
            recording.facts.name,
            Number::Share(young, all),
            Number::counted(all, "block")
        ),
        table: table_of("site", &["young", "of site", "allocs"], &lives, limit, Lives::row),
        closing,
    }
}
