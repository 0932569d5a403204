//! Counts how often labels were entered, and for how long, while some instrument wants to know.
//!
//! The counts only grow. Each instrument subtracts those that it found at its start.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use hashbrown::HashMap;
use once_cell::race::OnceBox;
use stackspy_model::labels::{Entries, TotalsByLabels, TotalsKey};
use stackspy_process::gate;
use stackspy_process::os::{TickRate, ticks};

use super::histograms::{Histograms, SHARDS, STEPS_IN_OCTAVE};
use super::nesting::Nesting;
use crate::guest::thread::this_thread;

static OPEN_LOGS: AtomicUsize = AtomicUsize::new(0);

#[inline]
fn get_or_default<T: Default>(place: &OnceBox<T>) -> &T {
    #[cold]
    fn fill<T: Default>(place: &OnceBox<T>) -> &T {
        let _own_work = gate::own_work();
        place.get_or_init(Box::default)
    }
    place.get().unwrap_or_else(|| fill(place))
}

/// The first octave holds the numbers below [`STEPS_IN_OCTAVE`], one in each step.
#[inline]
fn step_of(ticks: u64) -> usize {
    let shift = (ticks | STEPS_IN_OCTAVE as u64).ilog2() - STEPS_IN_OCTAVE.ilog2();
    shift as usize * STEPS_IN_OCTAVE + (ticks >> shift) as usize
}

fn middle_of(step: usize) -> u64 {
    let shift = (step / STEPS_IN_OCTAVE).saturating_sub(1);
    let least = ((step - shift * STEPS_IN_OCTAVE) as u64) << shift;
    least + (1 << shift) / 2
}

/// The present time in ticks, or 0 if nothing records entries.
#[inline(always)]
pub(super) fn now() -> u64 {
    if OPEN_LOGS.load(Relaxed) == 0 { 0 } else { ticks() }
}

/// Counts an entry that has ended. The times are in ticks.
#[inline]
pub(super) fn count(nesting: Nesting, elapsed: u64, suspended: u64) {
    let Some(histograms) = nesting.histograms() else { return };
    let shard = get_or_default(&histograms.0[this_thread().shard() % SHARDS]);
    let step = step_of(elapsed);
    let octave = get_or_default(&shard.octaves[step / STEPS_IN_OCTAVE]);
    octave.0[step % STEPS_IN_OCTAVE].fetch_add(1, Relaxed);
    if suspended > 0 {
        shard.suspended.fetch_add(suspended, Relaxed);
    }
}

/// The entries in some histograms, in ticks.
fn read(histograms: &Histograms) -> Entries {
    let mut entries = Entries::default();
    for shard in histograms.0.iter().filter_map(OnceBox::get) {
        entries.suspended = entries.suspended.wrapping_add(shard.suspended.load(Relaxed));
        for (number, octave) in shard.octaves.iter().enumerate() {
            let counts = octave.get().into_iter().flat_map(|octave| &octave.0);
            for (step, count) in (number * STEPS_IN_OCTAVE..).zip(counts) {
                if let count @ 1.. = count.load(Relaxed) {
                    *entries.by_elapsed.entry(middle_of(step)).or_default() += count;
                }
            }
        }
    }
    entries
}

/// All entries so far, in ticks.
type Counts = HashMap<Nesting, Entries>;

fn read_all() -> Counts {
    let all = Nesting::all().map(|(nesting, histograms)| (nesting, read(histograms)));
    all.filter(|(_, entries)| !entries.by_elapsed.is_empty()).collect()
}

/// While a log exists, entries are counted. Make and use it inside stackspy's own work.
pub struct EntryLog {
    rate: TickRate,
    before: Counts,
    /// Each nesting's key is made once, so that the steps of a time axis share its texts.
    keys: HashMap<Nesting, TotalsKey>,
}

impl EntryLog {
    /// A log that holds the entries which end from now on.
    pub fn start() -> Self {
        OPEN_LOGS.fetch_add(1, Relaxed);
        Self { rate: TickRate::start(), before: read_all(), keys: HashMap::new() }
    }

    /// The log's entries.
    pub fn entries(&mut self) -> TotalsByLabels {
        self.entries_until(&read_all())
    }

    /// The log's entries, which it then forgets.
    pub fn take_entries(&mut self) -> TotalsByLabels {
        let now = read_all();
        let entries = self.entries_until(&now);
        self.before = now;
        entries
    }

    fn entries_until(&mut self, counts: &Counts) -> TotalsByLabels {
        let tick = self.rate.nanoseconds();
        let nanoseconds = |ticks: u64| (ticks as f64 * tick) as u64;
        let (none, mut totals) = (Entries::default(), TotalsByLabels::default());
        for (nesting, now) in counts {
            let before = self.before.get(nesting).unwrap_or(&none);
            let suspended = nanoseconds(now.suspended.wrapping_sub(before.suspended));
            let mut entries = Entries { suspended, ..Entries::default() };
            for (ticks, count) in &now.by_elapsed {
                if let new @ 1.. = count - before.by_elapsed.get(ticks).unwrap_or(&0) {
                    *entries.by_elapsed.entry(nanoseconds(*ticks)).or_default() += new;
                }
            }
            if entries.count() > 0 {
                let key = self.keys.entry(*nesting).or_insert_with(|| nesting.key());
                totals.of(key.clone()).entries.add(&entries);
            }
        }
        totals
    }
}

impl Drop for EntryLog {
    fn drop(&mut self) {
        OPEN_LOGS.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::labels::histograms::OCTAVES;

    #[test]
    fn every_time_has_a_step_whose_middle_is_near_it() {
        let powers = (0..64).flat_map(|bit| [1 << bit, (1 << bit) - 1, 3 << bit]);
        for ticks in (0..100).chain(powers).chain([u64::MAX]) {
            let step = step_of(ticks);
            assert!(step < OCTAVES * STEPS_IN_OCTAVE);
            assert!(middle_of(step).abs_diff(ticks) <= ticks / 32, "{ticks}");
        }
    }
}
