//! What a scope recorded: totals at once, and names when they are first asked for.

use std::fmt;
use std::path::Path;
use std::sync::OnceLock;

use stackspy_model::scan::{Moment, Scan};
use stackspy_model::{Facts, FrameId, Kind, Metric, Recording, Sample, Values};
use stackspy_process::{Unrecorded, own_work};
use stackspy_report::{Context, Diff, FileError, Profile, ProfileContents, Site, Tally};
use stackspy_stacks::store::{StackId, Stacks};
use stackspy_stacks::symbols::Namer;

use crate::scope::scans::UnnamedScan;
use crate::scope::{Snapshot, StackCounts};

/// The allocations of a scope, nested scopes included. It prints as histograms.
///
/// Totals need no debug info. Frames are named when contexts, sites or the text are first used.
///
/// ```
/// # use stackspy_alloc_spy as stackspy;
/// # #[global_allocator] static ALLOC: stackspy::Allocator = stackspy::Allocator::system();
/// # fn main() {
/// let (_, report) = stackspy::measure(|| std::hint::black_box("word".to_owned()));
/// assert_eq!((report.allocations(), report.bytes()), (1, 4));
/// for site in report.sites() {
///     println!("{} in {}: {} bytes", site.call(), site.frame(), site.bytes());
/// }
/// # }
/// ```
#[derive(Clone)]
pub struct AllocReport(Unrecorded<Contents>);

#[derive(Clone)]
struct Contents {
    snapshot: Snapshot,
    totals: Values,
    profile: OnceLock<Profile>,
    contexts: OnceLock<Vec<Context>>,
    sites: OnceLock<Vec<Site>>,
}

impl AllocReport {
    pub(crate) fn new(snapshot: Snapshot) -> Self {
        Self(Unrecorded::new(|| {
            let totals = snapshot.counts.iter().map(|counts| &counts.values).sum();
            let (profile, contexts, sites) = Default::default();
            Contents { snapshot, totals, profile, contexts, sites }
        }))
    }

    pub(crate) fn facts(&self) -> &Facts {
        &self.0.snapshot.blank.facts
    }

    pub(crate) fn presentation(&self) -> &stackspy_model::Presentation {
        &self.0.snapshot.blank.presentation
    }

    /// The scope's name.
    pub fn name(&self) -> &str {
        &self.facts().name
    }

    /// The successful calls of `alloc`, `alloc_zeroed` and `realloc`.
    pub fn allocations(&self) -> u64 {
        self.total(Metric::Allocations)
    }

    /// The bytes that the allocations asked for; for `realloc`, the new size.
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

    /// The bytes alive that nothing reaches, if the heap was [scanned](crate::AllocSpyBuilder::holders).
    pub fn lost_bytes(&self) -> Option<u64> {
        let is_scanned = self.0.snapshot.scans.iter().any(|scan| scan.blank.moment == Moment::Now);
        is_scanned.then(|| self.total(Metric::LostBytes))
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
        self.0.with(|contents| {
            let mut snapshot = contents.snapshot.clone();
            snapshot.blank.facts.frees -= std::mem::take(&mut snapshot.nested_frees);
            snapshot.counts.retain(|counts| !counts.key.is_nested);
            snapshot.scans.clear();
            Self::new(snapshot)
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
        self.0.with(|Contents { snapshot, profile, .. }| {
            let Snapshot { blank, stacks, counts, scans, .. } = snapshot;
            profile.get_or_init(|| named(blank.clone(), stacks, counts.iter().cloned(), scans))
        })
    }

    /// The profile, printed [per iteration](Profile::per_iteration) of a benchmark.
    pub fn per_iteration(&self, iterations: u64) -> Profile {
        self.profile().clone().per_iteration(iterations)
    }

    /// Writes the report in the format that the extension names, whole or not at all.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), FileError> {
        self.profile().save(path)
    }

    /// The profile, without a second copy of the report's numbers.
    pub(crate) fn into_profile(self) -> Profile {
        self.0.consume(|Contents { snapshot, .. }| {
            named(snapshot.blank, &snapshot.stacks, snapshot.counts.into_iter(), &snapshot.scans)
        })
    }
}

fn named(
    mut recording: Recording,
    stacks: &Stacks,
    counts: impl Iterator<Item = StackCounts>,
    scans: &[UnnamedScan],
) -> Profile {
    let mut namer = Namer::new(stacks);
    // The counts of one stack come one after another, and so do those of one context.
    let mut last_named: [Option<(StackId, Vec<FrameId>)>; 2] = Default::default();
    let mut frames_of = |stack: StackId, slot: usize| {
        last_named[slot].take_if(|(last, _)| *last != stack);
        last_named[slot].get_or_insert_with(|| (stack, namer.allocation_stack(stack))).1.clone()
    };
    for StackCounts { stack, key, values, history, estimated_beyond } in counts {
        let stack = frames_of(stack, 0);
        let exact_frames = estimated_beyond.and_then(|context| {
            let pairs = stack.iter().zip(frames_of(context, 1));
            let shared = pairs.take_while(|&(&whole, part)| whole == part).count();
            (shared < stack.len()).then_some(shared as u32)
        });
        let (thread, labels) = (key.thread, key.labels.labels());
        recording.samples.push(Sample {
            stack,
            exact_frames,
            thread,
            labels,
            values,
            history,
            ..Sample::default()
        });
    }
    for UnnamedScan { blank, stacks, .. } in scans {
        let stacks = stacks.iter().map(|&stack| namer.allocation_stack(stack)).collect();
        recording.scans.push(Scan { stacks, ..blank.clone() });
    }
    namer.finish(&mut recording);
    recording.forget_thread_table();
    recording.into_profile()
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
///
/// ```
/// # use stackspy_alloc_spy as stackspy;
/// # #[global_allocator] static ALLOC: stackspy::Allocator = stackspy::Allocator::system();
/// # fn main() {
/// let copies = |count| stackspy::measure(|| vec!["word".to_owned(); count]).1;
/// let changed = stackspy::diff(&copies(1), &copies(10));
/// assert!(!changed.changes().is_empty());
/// println!("{changed}");
/// # }
/// ```
pub fn diff(old: &AllocReport, new: &AllocReport) -> Diff {
    own_work(|| Tally::of(old.contexts()).diff(&Tally::of(new.contexts()), new.presentation()))
}
