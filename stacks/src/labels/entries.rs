//! Counts how often labels were entered, and for how long, while some instrument wants to know.
//!
//! The counts only grow. Each instrument subtracts those that it found at its start.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use once_cell::race::OnceBox;
use stackspy_model::labels::{Entries, LabelSet, LabelTotals};
use stackspy_process::gate;
use stackspy_process::os::{TickRate, ticks};

use super::LabelId;
use super::histograms::{SHARDS, STEPS_IN_OCTAVE};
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
pub(super) fn count(labels: LabelId, elapsed: u64, suspended: u64) {
    let Some(set) = labels.set() else { return };
    let shard = get_or_default(&set.histograms.0[this_thread().shard() % SHARDS]);
    let step = step_of(elapsed);
    let octave = get_or_default(&shard.octaves[step / STEPS_IN_OCTAVE]);
    octave.0[step % STEPS_IN_OCTAVE].fetch_add(1, Relaxed);
    if suspended > 0 {
        shard.suspended.fetch_add(suspended, Relaxed);
    }
}

/// The entries of a set so far, in ticks.
fn read(labels: LabelId) -> Entries {
    let mut entries = Entries::default();
    let shards = labels.set().into_iter().flat_map(|set| &set.histograms.0);
    for shard in shards.filter_map(OnceBox::get) {
        entries.suspended = entries.suspended.wrapping_add(shard.suspended.load(Relaxed));
        for (number, octave) in shard.octaves.iter().enumerate() {
            let counts = octave.get().into_iter().flat_map(|octave| &octave.0);
            for (step, count) in (number * STEPS_IN_OCTAVE..).zip(counts) {
                *entries.by_elapsed.entry(middle_of(step)).or_default() += count.load(Relaxed);
            }
        }
    }
    entries
}

/// While a log exists, entries are counted. Make and use it inside stackspy's own work.
pub struct EntryLog {
    rate: TickRate,
    before: Vec<Entries>,
}

impl EntryLog {
    /// A log that holds the entries which end from now on.
    pub fn start() -> Self {
        OPEN_LOGS.fetch_add(1, Relaxed);
        Self { rate: TickRate::start(), before: LabelId::all().map(read).collect() }
    }

    /// Adds the log's entries to the totals of a recording.
    pub fn add_to(&self, totals: &mut BTreeMap<LabelSet, LabelTotals>) {
        let tick = self.rate.nanoseconds();
        let nanoseconds = |ticks: u64| (ticks as f64 * tick) as u64;
        let none = Entries::default();
        for (index, id) in LabelId::all().enumerate() {
            let (now, before) = (read(id), self.before.get(index).unwrap_or(&none));
            let suspended = nanoseconds(now.suspended.wrapping_sub(before.suspended));
            let mut entries = Entries { suspended, ..Entries::default() };
            for (ticks, count) in now.by_elapsed {
                let new = count - before.by_elapsed.get(&ticks).unwrap_or(&0);
                if new > 0 {
                    *entries.by_elapsed.entry(nanoseconds(ticks)).or_default() += new;
                }
            }
            if entries.count() > 0 {
                totals.entry(id.labels()).or_default().entries.add(&entries);
            }
        }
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
