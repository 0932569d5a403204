//! Sums the spare capacity of containers and the cost of their growth, by site.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use hashbrown::HashMap;
use stackspy_model::internals::EntryInternals;
use stackspy_model::scan::{Moment, Scan};
use stackspy_model::{Metric, Recording, SaturatingSum, StackTraceEntry};

use super::selector::Selector;
use super::types::{BlockGroup, Storage};

/// How many things have each value.
#[derive(Clone, Default)]
pub(crate) struct Histogram(BTreeMap<u64, u64>);

impl Histogram {
    fn add(&mut self, value: u64, count: u64) {
        let sum = self.0.entry(value).or_default();
        *sum = sum.saturating_add(count);
    }

    pub(crate) fn count(&self) -> u64 {
        self.0.values().copied().saturating_sum()
    }

    /// The most frequent value, with its count.
    pub(crate) fn mode(&self) -> Option<(u64, u64)> {
        self.0.iter().rev().map(|(&value, &count)| (value, count)).max_by_key(|&(_, count)| count)
    }

    /// The least value that this percentage of all do not exceed, with how many do not.
    pub(crate) fn quantile(&self, percent: u8) -> Option<(u64, u64)> {
        let (needed, mut below) =
            ((u128::from(self.count()) * u128::from(percent)).div_ceil(100), 0u64);
        self.0.iter().find_map(|(&value, &count)| {
            below = below.saturating_add(count);
            (u128::from(below) >= needed).then_some((value, below))
        })
    }
}

/// The containers of one type and site.
#[derive(Clone, Default)]
pub(crate) struct Site {
    pub(crate) group: BlockGroup,
    pub(crate) spare_bytes: u64,
    pub(crate) spare_elements: u64,
    pub(crate) capacities: Histogram,
    pub(crate) lengths: Histogram,
    pub(crate) element_bytes: Option<u64>,
    pub(crate) moved_bytes: u64,
    pub(crate) resizes: u64,
    /// The containers that the site has made, over the whole recording.
    pub(crate) made: u64,
    /// The sizes at which those that grew have stopped.
    pub(crate) final_sizes: Histogram,
}

/// The room that most of a site's containers would have needed from the start.
pub(crate) enum Fit {
    Elements(u64),
    /// The size of an element is not known.
    Bytes(u64),
}

impl Site {
    /// The room that fits 95% of the containers that grew. Lengths tell best, if enough were seen.
    pub(crate) fn fit(&self) -> Option<Fit> {
        let (bytes, _) = self.final_sizes.quantile(95)?;
        let is_text = self.group.name.as_deref() == Some("String")
            || self.group.name.as_deref() == Some("Vec<u8>");
        Some(match (self.lengths.quantile(95), self.element_bytes.or(is_text.then_some(1))) {
            (Some((length, _)), _)
                if self.lengths.count() >= self.final_sizes.count().div_ceil(2)
                    && self.final_sizes.count() >= self.made / 2 =>
            {
                Fit::Elements(length)
            }
            (_, Some(element @ 1..)) => Fit::Elements(bytes / element),
            _ => Fit::Bytes(bytes),
        })
    }
}

/// The sites with containers at this moment, and those whose blocks have grown at any time. They come in the
/// order of their spare bytes.
pub(crate) fn sites(recording: &Recording, moment: Moment) -> Vec<Site> {
    let (selector, mut sites) = (Selector::for_text(recording), HashMap::<BlockGroup, Site>::new());
    let groups_of = |scan: &Scan| {
        Vec::from_iter(scan.stacks.iter().map(|stack| BlockGroup::of(&selector, stack)))
    };
    for scan in &recording.scans {
        let groups = groups_of(scan);
        for filling in &scan.fillings {
            let site = sites.entry(groups[filling.stack as usize].clone()).or_default();
            site.element_bytes = Some(filling.element_bytes);
            if scan.moment == moment {
                site.spare_bytes = site.spare_bytes.saturating_add(filling.spare_bytes);
                site.spare_elements = site
                    .spare_elements
                    .saturating_add(filling.spare_bytes / filling.element_bytes.max(1));
                site.capacities.add(filling.capacity, filling.blocks);
                site.lengths.add(filling.length, filling.blocks);
            }
        }
        for growth in &scan.growths {
            let site = sites.entry(groups[growth.stack as usize].clone()).or_default();
            site.moved_bytes = site.moved_bytes.saturating_add(growth.moved_bytes);
            growth
                .final_sizes
                .iter()
                .for_each(|&(size, blocks)| site.final_sizes.add(size, blocks));
        }
    }
    for sample in &recording.samples {
        if let Some(site) = sites.get_mut(&BlockGroup::of(&selector, &sample.stack)) {
            let [all, resizes] = [Metric::Allocations, Metric::Reallocations]
                .map(|metric| sample.values.get(metric));
            site.resizes = site.resizes.saturating_add(resizes);
            site.made = site.made.saturating_add(all.saturating_sub(resizes));
        }
    }
    let passes = |group: &BlockGroup| {
        group.site.as_ref().is_none_or(|site| recording.presentation.filter.matches(site))
    };
    let sites =
        sites.into_iter().filter(|(group, _)| passes(group) && group.storage != Storage::Slice);
    let mut sites = Vec::from_iter(sites.map(|(group, site)| Site { group, ..site }));
    sites.sort_by(|a, b| rank(a).cmp(&rank(b)));
    sites
}

fn rank(site: &Site) -> impl Ord {
    let frames = [&site.group.site, &site.group.caller]
        .map(|frame| frame.as_ref().map(StackTraceEntry::sort_key));
    (Reverse(site.spare_bytes), &site.group.name, frames)
}
