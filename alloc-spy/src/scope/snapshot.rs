//! Reads a scope's numbers, while its threads may go on.

use std::sync::Arc;

use hashbrown::HashMap;
use stackspy_model::internals::MetricInternals;
use stackspy_model::{Build, Extent, Facts, Kind, Metric, Recording, Resident, Values};
use stackspy_process::{gate, is_forked_child, lock};
use stackspy_report::text::Number;
use stackspy_stacks::store::{Bucket, BucketId, Stacks};

use super::callers::{self, StackCounts};
use super::readings::{Reading, Readings};
use super::scans::{Findings, UnnamedScan};
use super::{LIBRARY_UNSEEN, Scope, own_memory};
use crate::live::{ByLifetime, LiveHeap, LiveSnapshot};
use crate::sampling::{FRACTIONS, Weight};

/// What a scope has recorded, before its frames are named.
#[derive(Clone, Default)]
pub(crate) struct Snapshot {
    /// The recording, without frames or samples.
    pub(crate) blank: Recording,
    pub(crate) stacks: Arc<Stacks>,
    pub(crate) counts: Vec<StackCounts>,
    pub(crate) nested_frees: u64,
    pub(crate) scans: Vec<UnnamedScan>,
}

/// One bucket's rows in all ledgers.
#[derive(Clone, Default)]
struct Allocated {
    all: Weight,
    resizes: u64,
    by_size: [u64; Metric::SIZE_CLASSES.len()],
}

/// The values that only some buckets have, by bucket.
#[derive(Default)]
struct Details(HashMap<usize, Values>);

impl Details {
    fn add(&mut self, bucket: usize, metric: Metric, amount: u64) {
        if amount > 0 {
            self.0.entry(bucket).or_default().add(metric, amount);
        }
    }

    fn add_lifetimes(&mut self, ended: HashMap<BucketId, ByLifetime>) {
        for (bucket, counts) in ended {
            for ((class, _), count) in Metric::LIFETIMES.into_iter().zip(counts) {
                self.add(bucket.0 as usize, class, (count + FRACTIONS / 2) / FRACTIONS);
            }
        }
    }

    fn add_lost(&mut self, lost: &[Weight]) {
        for (bucket, weight) in lost.iter().enumerate() {
            self.add(bucket, Metric::LostBytes, weight.bytes);
            self.add(bucket, Metric::LostBlocks, weight.count);
        }
    }
}

impl Scope {
    /// The parts of resident memory, unless the report is one that only code reads.
    #[cfg(target_os = "linux")]
    fn measure_resident(
        &self,
        heap: &LiveHeap,
        live: &LiveSnapshot,
        details: &mut Details,
    ) -> Option<Resident> {
        let settings = &self.settings;
        let is_asked_for = settings.presentation.views.contains(&stackspy_model::View::Resident);
        if settings.is_stackless
            || !(settings.is_printed || self.watches_all_threads() || is_asked_for)
        {
            return None;
        }
        let (resident, by_bucket) = super::resident::measure(heap, live, &own_memory::mappings())?;
        for (bucket, pages) in by_bucket.iter().enumerate() {
            details.add(bucket, Metric::UntouchedBytes, pages.untouched);
            details.add(bucket, Metric::KeptBytes, pages.kept);
        }
        let is_whole = settings.extent == Extent::Process && !is_forked_child();
        Some(Resident {
            knows_all_blocks: is_whole && super::registry::tracks_malloc(),
            ..resident
        })
    }

    #[cfg(not(target_os = "linux"))]
    fn measure_resident(
        &self,
        _: &LiveHeap,
        _: &LiveSnapshot,
        _: &mut Details,
    ) -> Option<Resident> {
        None
    }

    /// The allocations and bytes of an exact scope. It allocates nothing.
    pub(crate) fn totals(&self) -> Weight {
        let (_in_hook, mut totals) = (gate::in_hook(), Weight::default());
        if self.is_open() {
            self.ledgers.read_each(|ledger| {
                ledger.rows().for_each(|(_, weight)| totals = totals.plus(weight));
            });
        }
        totals
    }

    /// What has been recorded so far. In a forked child, nothing: the locks are the parent's.
    pub(crate) fn snapshot(&self, readings: Option<Readings>, findings: Findings) -> Snapshot {
        let _in_hook = gate::in_hook();
        let mut snapshot = Snapshot { blank: self.blank(), ..Snapshot::default() };
        if self.settings.misses_library {
            snapshot.blank.facts.notes.push(LIBRARY_UNSEEN.to_owned());
        }
        if !self.generation.is_current() {
            return snapshot;
        }
        // Our memory is measured before the copies below add to it.
        let own_memory = (self.live.is_some() && !self.settings.is_stackless).then(own_memory::now);
        snapshot.blank.facts.own_memory = own_memory;
        // In this order, whatever one step finds is known to the next.
        let live = self.live.as_ref().map(|heap| heap.snapshot());
        let mut details = Details::default();
        if let Some((heap, live)) = self.live.as_ref().zip(live.as_ref()) {
            details.add_lifetimes(heap.lifetimes());
            snapshot.blank.facts.resident = self.measure_resident(heap, live, &mut details);
        }
        findings.now.iter().for_each(|scan| details.add_lost(&scan.lost));
        snapshot.scans = Vec::from_iter(findings.at_peak.into_iter().chain(findings.now));
        snapshot.blank.facts.notes.extend(findings.notes);
        let (allocated, [own_frees, nested_frees]) = self.read_ledgers();
        let (stacks, buckets) = {
            let buckets = lock(&self.buckets);
            (buckets.stacks().clone(), buckets.all().to_vec())
        };
        let values_of = |bucket: usize| {
            self.values(&allocated.get(bucket).cloned().unwrap_or_default(), live.as_ref(), bucket)
        };
        let mut histories = Vec::new().into_iter();
        if let Some(mut readings) = readings {
            let last = (0..buckets.len()).map(|bucket| Reading::of(&values_of(bucket)));
            readings.add(self.started.1.elapsed(), 0, last.collect());
            let (timeline, by_bucket) = readings.timeline();
            (snapshot.blank.timeline, histories) = (Some(timeline), by_bucket.into_iter());
        }
        let counts = buckets.into_iter().enumerate().map(|(at, Bucket { stack, key, .. })| {
            let (mut values, history) = (values_of(at), histories.next().unwrap_or_default());
            details.0.get(&at).into_iter().for_each(|more| values += more);
            StackCounts { stack, key, values, history, estimated_beyond: None }
        });
        snapshot.counts = callers::estimate(counts.collect());
        snapshot.counts.retain(|counts| !counts.key.is_of_harness);
        snapshot.stacks = Arc::new(stacks);
        if self.sample_every.is_none() {
            snapshot.blank.facts.frees = own_frees + nested_frees;
            snapshot.nested_frees = nested_frees;
        }
        snapshot.blank.facts.notes.extend(live.iter().flat_map(caveats));
        // A forked child's resident memory holds its parent's heap too.
        if self.settings.extent == Extent::Process && !is_forked_child() {
            // Ledgers pass from a thread that ends to the next, so they count the most threads at once.
            let mut threads = 0;
            self.ledgers.read_each(|_| threads += 1);
            let note = |(live, own)| own_memory::note_on_unseen(live, own, threads);
            snapshot.blank.facts.notes.extend(live.as_ref().zip(own_memory).and_then(note));
        }
        snapshot
    }

    /// Each bucket's numbers, without the allocations that are yet to move to another. Call this
    /// with the gate at `InHook`.
    pub(super) fn settled_reading(&self) -> Vec<Reading> {
        let live = self.live.as_ref().map(|heap| heap.snapshot());
        let (allocated, _) = self.read_ledgers();
        let waiting: Vec<bool> = {
            let buckets = lock(&self.buckets);
            buckets.all().iter().map(|bucket| buckets.stacks().is_waiting(bucket.stack)).collect()
        };
        let read = |(bucket, is_waiting): (usize, bool)| {
            let allocated = allocated.get(bucket).filter(|_| !is_waiting).cloned();
            Reading::of(&self.values(&allocated.unwrap_or_default(), live.as_ref(), bucket))
        };
        waiting.into_iter().enumerate().map(read).collect()
    }

    fn blank(&self) -> Recording {
        let facts = Facts {
            kind: if self.live.is_some() { Kind::Live } else { Kind::Alloc },
            name: self.settings.name.clone(),
            extent: self.settings.extent,
            build: Some(Build::CURRENT),
            started: Some(self.started.0),
            duration: self.started.1.elapsed(),
            sample_every: self.sample_every,
            ..Facts::default()
        };
        let (selection, presentation) =
            (self.settings.selection.clone(), self.settings.presentation.clone());
        Recording { facts, selection, presentation, ..Recording::default() }
    }

    /// The allocations by bucket, and the frees outside and inside nested scopes.
    fn read_ledgers(&self) -> (Vec<Allocated>, [u64; 2]) {
        let (mut allocated, mut frees) = (Vec::new(), [0; 2]);
        self.ledgers.read_each(|ledger| {
            frees = [0, 1].map(|at| frees[at] + ledger.frees.0[at].get());
            for (tag, weight) in ledger.rows() {
                let at = tag.bucket.0 as usize;
                allocated.resize(allocated.len().max(at + 1), Allocated::default());
                let sums = &mut allocated[at];
                sums.all = sums.all.plus(weight);
                sums.by_size[usize::from(tag.variant.size_class())] += weight.count;
                if tag.variant.is_resize() {
                    sums.resizes += weight.count;
                }
            }
        });
        (allocated, frees)
    }

    /// A bucket's values. The last metric is added first, so that they are allocated once.
    fn values(&self, allocated: &Allocated, live: Option<&LiveSnapshot>, bucket: usize) -> Values {
        let whole = |count: u64| match self.sample_every {
            Some(_) => (count + FRACTIONS / 2) / FRACTIONS,
            None => count,
        };
        let mut values = Values::default();
        if let Some(live) = live {
            let classes = Metric::SIZE_CLASSES.iter().zip(allocated.by_size);
            classes.rev().for_each(|(&(class, _), count)| values.add(class, whole(count)));
            let counts = live.counts.get(bucket).copied().unwrap_or_default();
            values.add(Metric::Temporary, whole(counts.temporary));
            values.add(Metric::PeakBytes, counts.at_peak.bytes);
            values.add(Metric::PeakBlocks, whole(counts.at_peak.count));
            values.add(Metric::LiveBytes, counts.live.bytes);
            values.add(Metric::LiveBlocks, whole(counts.live.count));
        }
        values.add(Metric::Reallocations, whole(allocated.resizes));
        values.add(Metric::Bytes, allocated.all.bytes);
        values.add(Metric::Allocations, whole(allocated.all.count));
        values
    }
}

fn caveats(live: &LiveSnapshot) -> Vec<String> {
    let mut notes = Vec::new();
    if live.peak_error > 0 {
        notes.push(format!(
            "the true peak may be up to {} higher, because busy threads reported in batches. \
             STACKSPY_EXACT_PEAK=1 makes it exact.",
            Number::counted(live.peak_error, "byte")
        ));
    }
    if live.unfollowed > 0 {
        notes.push(format!(
            "the live heap lacks {}, because the system refused the memory to follow them.",
            Number::counted(live.unfollowed, "block")
        ));
    }
    notes
}
