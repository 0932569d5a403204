//! Sums the waits that have ended: by their place, and by how long their future took in all.

use hashbrown::HashMap;

use super::sites::Site;
use super::wait::{Wait, WrapSite};
use crate::labels::{LabelId, Nesting};

/// Beyond this many rows, a new one loses its labels.
pub(super) const MOST_ROWS: usize = 1 << 16;
/// Beyond this many classes, a future that would need a new one is in none.
const MOST_CLASSES: usize = 1 << 14;
/// The most distinct waits of a future or a class. The time of others stays unexplained.
const MOST_WAITS: usize = 128;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct RowKey {
    pub(super) wrapped_at: WrapSite,
    pub(super) wait: Wait,
    /// Whether another wrapped future is around these, which has their time too.
    pub(super) is_nested: bool,
    /// Where the futures were dropped, if that has ended the waits.
    pub(super) dropped_at: Option<Site>,
}

impl RowKey {
    /// The key to use where there is no room for a new row.
    pub(super) fn without_labels(self) -> Self {
        Self { wait: Wait { labels: LabelId::NONE, ..self.wait }, ..self }
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct RowSum {
    pub(super) waits: u64,
    pub(super) ticks: u128,
    /// The age of the oldest future that was dropped here.
    pub(super) oldest: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct ClassKey {
    pub(super) wrapped_at: WrapSite,
    pub(super) nesting: Nesting,
    pub(super) depth: u8,
    pub(super) length: u8,
    pub(super) dropped_at: Option<Site>,
}

impl ClassKey {
    /// The class of a time. Each doubling has four.
    pub(super) fn length_of(ticks: u64) -> u8 {
        let shift = (ticks | 4).ilog2() - 2;
        (u64::from(shift) * 4 + (ticks >> shift)) as u8
    }
}

#[derive(Clone, Default)]
pub(super) struct ClassSum {
    pub(super) count: u64,
    pub(super) ticks: u128,
    pub(super) waits: Vec<(Wait, u64)>,
}

/// Adds time to a list of waits.
pub(super) fn add_wait(waits: &mut Vec<(Wait, u64)>, wait: Wait, ticks: u64) {
    if let Some((_, sum)) = waits.iter_mut().find(|(known, _)| *known == wait) {
        *sum = sum.saturating_add(ticks);
    } else if waits.len() < MOST_WAITS {
        waits.push((wait, ticks));
    }
}

#[derive(Clone, Default)]
pub(super) struct Classes {
    pub(super) sums: HashMap<ClassKey, ClassSum>,
    /// The futures that there was no class for.
    pub(super) left_out: u64,
}

impl Classes {
    fn add(&mut self, key: ClassKey, count: u64, ticks: u128, waits: &[(Wait, u64)]) {
        if self.sums.len() >= MOST_CLASSES && !self.sums.contains_key(&key) {
            self.left_out += count;
            return;
        }
        let sum = self.sums.entry(key).or_default();
        sum.count += count;
        sum.ticks += ticks;
        waits.iter().for_each(|&(wait, ticks)| add_wait(&mut sum.waits, wait, ticks));
    }

    pub(super) fn add_all(&mut self, others: &Self) {
        for (&key, sum) in &others.sums {
            self.add(key, sum.count, sum.ticks, &sum.waits);
        }
        self.left_out += others.left_out;
    }
}

/// What the tasks of one part of the table have added since it was last read.
#[derive(Default)]
pub(super) struct Sums {
    pub(super) rows: HashMap<RowKey, RowSum>,
    pub(super) classes: Classes,
    /// The futures that were wrapped while the table was full.
    pub(super) untracked: u64,
}

impl Sums {
    /// Adds a wait. `age` is that of its future, if that was dropped in it.
    pub(super) fn add_wait(&mut self, key: RowKey, ticks: u64, age: u64) {
        let has_room = self.rows.len() < MOST_ROWS || self.rows.contains_key(&key);
        let key = if has_room { key } else { key.without_labels() };
        let sum = self.rows.entry(key).or_default();
        sum.waits += 1;
        sum.ticks += u128::from(ticks);
        sum.oldest = sum.oldest.max(age);
    }

    /// Adds a future that has ended.
    pub(super) fn add_entry(&mut self, key: ClassKey, ticks: u64, waits: &[(Wait, u64)]) {
        self.classes.add(key, 1, ticks.into(), waits);
    }
}
