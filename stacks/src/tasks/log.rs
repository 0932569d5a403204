//! One profile's sums of all that wrapped futures have waited for since it began.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use hashbrown::HashMap;
use stackspy_model::time_axis::TimeAxis;
use stackspy_model::{Interner, Metric, Recording};
use stackspy_process::os::{TickRate, ticks};
use stackspy_process::{Generation, ProcessLock, lock};

use super::naming::{Row, Unnamed};
use super::sums::{Classes, MOST_ROWS, RowKey, Sums};
use super::{landmarks, table};
use crate::labels::EntryLog;
use crate::unwind::Depth;

/// The waits that have ended. A row keeps its index, which the time axis knows it by.
struct Ended {
    rate: TickRate,
    keys: Interner<RowKey>,
    rows: Vec<Row>,
    classes: Classes,
    untracked: u64,
}

impl Ended {
    fn new() -> Self {
        let (keys, rows, classes, untracked) = Default::default();
        Self { rate: TickRate::start(), keys, rows, classes, untracked }
    }

    fn index_of(&mut self, key: RowKey) -> usize {
        let has_room = self.rows.len() < MOST_ROWS || self.keys.find(&key).is_some();
        let key = if has_room { key } else { key.without_labels() };
        let index = self.keys.intern(key);
        if index == self.rows.len() {
            self.rows.push(Row { key, nanoseconds: 0, waits: 0, alive: 0, oldest_ns: 0 });
        }
        index
    }

    /// Ticks are converted once, here. The rate is an estimate, and each change of it would otherwise
    /// show as time in a later step.
    fn add(&mut self, more: &Sums) {
        let tick = if more.rows.is_empty() { 0.0 } else { self.rate.nanoseconds() };
        for (&key, sum) in &more.rows {
            let index = self.index_of(key);
            let row = &mut self.rows[index];
            row.nanoseconds = row.nanoseconds.saturating_add((sum.ticks as f64 * tick) as u64);
            row.waits += sum.waits;
            row.oldest_ns = row.oldest_ns.max((sum.oldest as f64 * tick) as u64);
        }
        self.classes.add_all(&more.classes);
        self.untracked += more.untracked;
    }
}

/// The sums of all open logs. The lock also keeps a second reader of the table out.
static OPEN_LOGS: ProcessLock<Vec<Arc<Mutex<Ended>>>> = ProcessLock::new();

/// The futures that are alive in one place.
#[derive(Clone, Copy)]
struct Alive {
    count: u64,
    first_born: u64,
}

/// Moves the table's sums to all logs, and counts its tasks.
fn read_table(logs: &[Arc<Mutex<Ended>>]) -> HashMap<RowKey, Alive> {
    let mut alive = HashMap::new();
    for mut shard in table::shards() {
        for task in shard.tasks.values() {
            let none = Alive { count: 0, first_born: u64::MAX };
            let Alive { count, first_born } = alive.entry(task.present_row()).or_insert(none);
            (*count, *first_born) = (*count + 1, task.born().min(*first_born));
        }
        let sums = std::mem::take(&mut shard.sums);
        drop(shard);
        logs.iter().for_each(|log| lock(log).add(&sums));
    }
    alive
}

/// While a log exists, wrapped futures are followed. Make and use it inside stackspy's own work.
pub struct TaskLog {
    ended: Arc<Mutex<Ended>>,
    axis: TimeAxis<3>,
    entries: EntryLog,
    /// The entries of labels that the time axis lacks.
    recent_entries: EntryLog,
    generation: Generation,
}

impl TaskLog {
    /// A log that holds the waits which end from now on.
    pub fn start() -> Self {
        // This prepares the walker.
        Depth::whole();
        landmarks::find_wakers_of_replaced();
        let (entries, recent_entries) = (EntryLog::start(), EntryLog::start());
        let (ended, mut logs) = (Arc::new(Mutex::new(Ended::new())), OPEN_LOGS.lock());
        if !logs.is_empty() {
            read_table(&logs);
        }
        logs.push(Arc::clone(&ended));
        table::start_tracking();
        let axis = TimeAxis::new([Metric::Nanoseconds, Metric::Waits, Metric::Tasks]);
        Self { ended, axis, entries, recent_entries, generation: Generation::current() }
    }

    fn rows(&self) -> Vec<Row> {
        let alive = read_table(&OPEN_LOGS.lock());
        let mut ended = lock(&self.ended);
        let (tick, now) = (ended.rate.nanoseconds(), ticks());
        let alive = Vec::from_iter(alive.into_iter().map(|(key, it)| (ended.index_of(key), it)));
        let mut rows = ended.rows.clone();
        for (index, Alive { count, first_born }) in alive {
            let (row, age) = (&mut rows[index], now.saturating_sub(first_born));
            row.alive += count;
            row.oldest_ns = row.oldest_ns.max((age as f64 * tick) as u64);
        }
        rows
    }

    /// Adds a reading to the time axis.
    pub fn add_reading(&mut self, at: Duration, resident: u64) {
        if self.axis.ends_step(at) {
            self.axis.add_entries(&self.recent_entries.take_entries());
        }
        self.axis.add(at, resident, self.rows().iter().map(Row::numbers));
    }

    /// How long to wait after a reading that took so long.
    pub fn pause_after(&self, cost: Duration) -> Duration {
        self.axis.pause_after(cost)
    }

    /// A copy of the sums, for a recording whose facts are those of `blank`. Calling the result names
    /// its frames.
    pub fn snapshot(&mut self, mut blank: Recording) -> impl FnOnce() -> Recording + use<> {
        let (rows, mut histories) = (self.rows(), Vec::new());
        self.axis.add_entries(&self.recent_entries.take_entries());
        if self.axis.has_readings() {
            let mut axis = self.axis.clone();
            axis.add(blank.facts.duration, 0, rows.iter().map(Row::numbers));
            let (timeline, by_row) = axis.timeline();
            (blank.timeline, histories) = (Some(timeline), by_row);
        }
        blank.label_totals = self.entries.entries();
        let ended = lock(&self.ended);
        let (classes, untracked) = (ended.classes.clone(), ended.untracked);
        let tick = ended.rate.nanoseconds();
        let unnamed = Unnamed { blank, rows, histories, classes, untracked, tick };
        move || unnamed.named()
    }
}

impl Drop for TaskLog {
    fn drop(&mut self) {
        let mut logs = OPEN_LOGS.lock();
        logs.retain(|log| !Arc::ptr_eq(log, &self.ended));
        if logs.is_empty() && self.generation.is_current() {
            table::stop_tracking();
        }
    }
}
