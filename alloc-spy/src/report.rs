//! What a scope recorded: totals at once, and names when they are first asked for.

use std::fmt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use stackspy_process::gate::Quiet;
use stackspy_process::unrecorded;
use stackspy_report::model::{Facts, Kind, Recording, Sample};
use stackspy_report::{Context, Diff, FileError, Metric, Profile, Site, Tally, Values};
use stackspy_stacks::RawFrame;
use stackspy_stacks::symbols::Namer;

use crate::live::{LiveHeap, SiteSums};
use crate::sampling::FRACTIONS;
use crate::scope::ledger::{Ledger, Row};
use crate::spy::builder::Settings;

/// The allocations of a scope, nested scopes included. It prints as histograms.
///
/// Totals need no debug info. Frames are named when contexts, sites or the text are first used.
#[derive(Clone)]
pub struct AllocReport(Quiet<Contents>);

#[derive(Clone, Default)]
struct Contents {
    /// Has no frames or samples.
    blank: Recording,
    stacks: Vec<RawStack>,
    totals: Values,
    nested_frees: u64,
    profile: OnceLock<Profile>,
    contexts: OnceLock<Vec<Context>>,
    sites: OnceLock<Vec<Site>>,
}

#[derive(Clone)]
struct RawStack {
    frames: Arc<[RawFrame]>,
    thread: Option<Arc<str>>,
    is_nested: bool,
    values: Values,
}

fn values_of(row: &Row, live: Option<&SiteSums>, is_estimate: bool) -> Values {
    let whole = |count: u64| if is_estimate { (count + FRACTIONS / 2) / FRACTIONS } else { count };
    let mut values = Values::default();
    if let Some(site) = live {
        let classes = Metric::SIZE_CLASSES.iter().zip(site.size_classes);
        classes.rev().for_each(|(&(class, _), count)| values.add(class, whole(count)));
        values.add(Metric::Temporary, whole(site.temporary));
        values.add(Metric::PeakBytes, site.at_peak.bytes);
        values.add(Metric::PeakBlocks, whole(site.at_peak.count));
        values.add(Metric::LiveBytes, site.live.bytes);
        values.add(Metric::LiveBlocks, whole(site.live.count));
    }
    values.add(Metric::Reallocations, whole(row.resizes.get()));
    values.add(Metric::Bytes, row.bytes.get());
    values.add(Metric::Allocations, whole(row.count.get()));
    values
}

impl AllocReport {
    /// Call this with the gate shut.
    pub(crate) fn gather(
        mut facts: Facts,
        settings: &Settings,
        ledgers: &[Arc<Ledger>],
        live: Option<&LiveHeap>,
    ) -> Self {
        let is_estimate = facts.sample_every.is_some();
        // First, so that every site with live blocks has its row among those read next.
        let sites = live.map(LiveHeap::sites).unwrap_or_default();
        let (mut stacks, mut nested_frees) = (Vec::new(), 0);
        for ledger in ledgers {
            if !is_estimate {
                let [own, nested] = [0, 1].map(|at| ledger.frees[at].get());
                facts.frees += own + nested;
                nested_frees += nested;
            }
            ledger.for_each_row(|row| {
                stacks.push(RawStack {
                    frames: row.stack.clone(),
                    thread: ledger.thread.clone(),
                    is_nested: row.is_nested,
                    values: values_of(row, sites.get(row.site as usize), is_estimate),
                })
            });
        }
        stacks.retain(|stack| !stack.values.is_zero());
        let (selection, presentation) = (settings.selection.clone(), settings.presentation.clone());
        let blank = Recording { facts, selection, presentation, ..Recording::default() };
        Self::new(blank, stacks, nested_frees)
    }

    fn new(blank: Recording, stacks: Vec<RawStack>, nested_frees: u64) -> Self {
        let totals = stacks.iter().map(|stack| &stack.values).sum();
        Self(Quiet(Contents { blank, stacks, totals, nested_frees, ..Contents::default() }))
    }

    pub(crate) fn facts(&self) -> &Facts {
        &self.0.blank.facts
    }

    pub(crate) fn presentation(&self) -> &stackspy_report::settings::Presentation {
        &self.0.blank.presentation
    }

    /// The scope's name.
    pub fn name(&self) -> &str {
        &self.facts().name
    }

    /// The successful calls of `alloc`, `alloc_zeroed` and `realloc`.
    pub fn allocations(&self) -> u64 {
        self.total(Metric::Allocations)
    }

    /// The bytes that they asked for; for `realloc`, the new size.
    pub fn bytes(&self) -> u64 {
        self.total(Metric::Bytes)
    }

    /// How many of the allocations were calls of `realloc`.
    pub fn reallocations(&self) -> u64 {
        self.total(Metric::Reallocations)
    }

    /// The calls of `dealloc`, whenever their blocks were made. A sampled scope counts none.
    pub fn frees(&self) -> u64 {
        self.facts().frees
    }

    /// The most bytes of the scope's own that were alive at once, if it kept the live heap.
    pub fn peak_bytes(&self) -> Option<u64> {
        (self.facts().kind == Kind::Live).then(|| self.total(Metric::PeakBytes))
    }

    /// The bytes that the scope allocated and nobody has freed, if it kept the live heap.
    pub fn live_bytes(&self) -> Option<u64> {
        (self.facts().kind == Kind::Live).then(|| self.total(Metric::LiveBytes))
    }

    /// The total of any metric; 0 for one that was not recorded.
    pub fn total(&self, metric: Metric) -> u64 {
        self.0.totals.get(metric)
    }

    /// Whether the numbers are estimated from samples.
    pub fn is_estimate(&self) -> bool {
        self.facts().sample_every.is_some()
    }

    /// The part of this report that no nested scope saw.
    pub fn innermost(&self) -> Self {
        unrecorded(|| {
            let mut blank = self.0.blank.clone();
            blank.facts.frees -= self.0.nested_frees;
            Self::new(blank, self.0.stacks.iter().filter(|s| !s.is_nested).cloned().collect(), 0)
        })
    }

    /// The contexts that pass the filter, most bytes first.
    pub fn contexts(&self) -> &[Context] {
        self.0.contexts.get_or_init(|| self.profile().contexts())
    }

    /// The sites that pass the filter, most bytes first.
    pub fn sites(&self) -> &[Site] {
        self.0.sites.get_or_init(|| self.profile().sites())
    }

    /// The report in the form that all instruments share.
    pub fn profile(&self) -> &Profile {
        self.0.profile.get_or_init(|| unrecorded(|| self.named()))
    }

    /// Writes the report in the format that the extension names, whole or not at all.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), FileError> {
        self.profile().save(path)
    }

    fn named(&self) -> Profile {
        let mut recording = self.0.blank.clone();
        let mut namer = Namer::new();
        recording.samples.extend(self.0.stacks.iter().map(|stack| Sample {
            stack: namer.allocation_stack(&stack.frames),
            thread: stack.thread.clone(),
            values: stack.values.clone(),
        }));
        let (frames, hint) = namer.finish();
        recording.frames = frames;
        recording.facts.notes.extend(hint);
        Profile::new(recording)
    }
}

impl fmt::Display for AllocReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.profile().fmt(f)
    }
}

impl fmt::Debug for AllocReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AllocReport")
            .field("name", &self.name())
            .field("allocations", &self.allocations())
            .field("bytes", &self.bytes())
            .finish_non_exhaustive()
    }
}

/// The sites whose numbers differ between two reports, matched by function and call.
pub fn diff(old: &AllocReport, new: &AllocReport) -> Diff {
    unrecorded(|| {
        Diff::between(&Tally::of(old.contexts()), &Tally::of(new.contexts()), new.presentation())
    })
}
