//! The counts of one scope on one thread at a time. Runs in the allocator hook.
//!
//! With whole stacks, most of the time to count goes to misses of the cache. So the rows lie in the
//! order in which they were first needed, which keeps together those that are used together. Each names
//! the row that followed it the last time. The hash table is asked only where that guess is wrong.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use stackspy_model::Metric;
use stackspy_model::internals::MetricInternals;
use stackspy_process::inline::{InlineAtomic, prefetch};
use stackspy_process::single_writer::Counter;
use stackspy_stacks::Fingerprint;
use stackspy_stacks::store::BucketId;

use crate::sampling::Weight;

/// Whether an allocation is new or a resize.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum AllocationKind {
    New,
    Resize,
}

/// Tells the rows of one bucket apart. Most stacks have a single variant, so this takes less room
/// than a counter for each.
#[derive(Clone, Copy, Default)]
pub(crate) struct Variant(u8);

impl Variant {
    #[inline(always)]
    pub(crate) fn new(request: AllocationKind) -> Self {
        Self(request as u8)
    }

    #[inline(always)]
    pub(crate) fn with_size(self, size: usize) -> Self {
        Self(self.0 | size_class(size) << 1)
    }

    pub(crate) fn is_resize(self) -> bool {
        self.0 & 1 == AllocationKind::Resize as u8
    }

    /// The index in [`Metric::SIZE_CLASSES`].
    #[inline(always)]
    pub(crate) fn size_class(self) -> u8 {
        self.0 >> 1
    }

    /// The key of this variant's row.
    #[inline(always)]
    pub(crate) fn key(self, bucket: Fingerprint) -> Fingerprint {
        bucket.with_flags(self.0)
    }
}

/// The counts of one variant of one bucket.
#[repr(C)]
pub(crate) struct LedgerRow {
    count: Counter,
    bytes: Counter,
    key: Fingerprint,
    tag: RowTag,
    /// The position of the row that was looked up after this one the last time.
    successor: AtomicU32,
}

impl LedgerRow {
    #[inline(always)]
    pub(crate) fn count(&self) -> u64 {
        self.count.get()
    }

    #[inline(always)]
    pub(crate) fn add(&self, weight: Weight) {
        self.count.add(weight.count);
        self.bytes.add(weight.bytes);
    }
}

/// What a row counts.
#[derive(Clone, Copy, Default)]
pub(crate) struct RowTag {
    pub(crate) bucket: BucketId,
    pub(crate) variant: Variant,
    /// Whether the row's counts are yet to move to the bucket of a deferred runtime's frames.
    pub(crate) is_waiting: bool,
    /// Whether the row's blocks are a test harness's, which no live heap follows.
    pub(crate) is_of_harness: bool,
    /// How many allocations of the row's context were drawn for certain, as its first ones are.
    pub(crate) certain_draws: u16,
}

/// A row's position in its ledger.
#[derive(Clone, Copy, Default)]
pub(crate) struct RowIndex(usize);

/// Frees outside and inside nested scopes. The counts are aligned to keep those of two threads off
/// one cache line.
#[derive(Default)]
#[repr(align(64))]
pub(crate) struct FreeCounts(pub(crate) [Counter; 2]);

/// The most rows of a ledger. Further stacks are counted as too many.
const MOST_ROWS: usize = 1 << 20;

/// A slot has its row's position plus one in these bits, and bits of the row's key above them. There is
/// room for the rows of the stacks that are too many.
const POSITION_MASK: u32 = (1 << 22) - 1;
const FREE_SLOT: u32 = 0;

pub(crate) struct Ledger {
    rows: Vec<LedgerRow>,
    /// A hash table of the rows: a power of two of slots, of which at most half are in use.
    slots: Box<[u32]>,
    /// The counts of frees. They have a block of their own, because the hook keeps a pointer to one
    /// of them.
    pub(crate) frees: Arc<FreeCounts>,
    /// The number that tells this ledger from the scope's others.
    pub(crate) number: u32,
}

impl Ledger {
    pub(crate) fn new(number: u32) -> Self {
        Self { rows: Vec::new(), slots: [FREE_SLOT; 4].into(), frees: Arc::default(), number }
    }

    #[inline(always)]
    pub(crate) fn find(&self, key: Fingerprint) -> Option<RowIndex> {
        let (slots, mut at) = (&*self.slots, key.index());
        loop {
            at &= slots.len() - 1;
            let slot = slots[at];
            if slot == FREE_SLOT {
                return None;
            }
            let row = (slot & POSITION_MASK) as usize - 1;
            if slot & !POSITION_MASK == key_bits(key) && self.rows.as_slice()[row].key.is(key) {
                return Some(RowIndex(row));
            }
            at += 1;
        }
    }

    /// Like [`find`](Self::find), right after the row `previous` was counted in. It fetches the row that
    /// is likely to be next, while the program runs on.
    #[inline(always)]
    pub(crate) fn find_after(&self, previous: RowIndex, key: Fingerprint) -> Option<RowIndex> {
        let rows = self.rows.as_slice();
        if previous.0 >= rows.len() {
            return None;
        }
        let successor = &rows[previous.0].successor;
        let mut found = successor.load_inline(Relaxed) as usize;
        if !rows[found].key.is(key) {
            found = self.find(key)?.0;
            successor.store_inline(found as u32, Relaxed);
        }
        let next = rows[found].successor.load_inline(Relaxed) as usize;
        prefetch::<2>(&raw const rows[next] as usize);
        Some(RowIndex(found))
    }

    #[inline(always)]
    pub(crate) fn row(&self, row: RowIndex) -> &LedgerRow {
        &self.rows.as_slice()[row.0]
    }

    /// How many rows there is room for. The rows move just when this changes.
    pub(crate) fn capacity(&self) -> usize {
        self.rows.capacity()
    }

    #[inline(always)]
    pub(crate) fn tag(&self, row: RowIndex) -> RowTag {
        self.row(row).tag
    }

    pub(crate) fn count_certain_draw(&mut self, row: RowIndex) {
        let tag = &mut self.rows[row.0].tag;
        tag.certain_draws = tag.certain_draws.saturating_add(1);
    }

    pub(crate) fn is_full(&self) -> bool {
        self.rows.len() >= MOST_ROWS
    }

    /// Notes that one row was needed right after another.
    pub(crate) fn link(&self, previous: RowIndex, row: RowIndex) {
        self.row(previous).successor.store_inline(row.0 as u32, Relaxed);
    }

    /// Adds a row for a key that has none.
    pub(crate) fn insert(&mut self, key: Fingerprint, tag: RowTag) -> RowIndex {
        let row = RowIndex(self.rows.len());
        assert!(row.0 < POSITION_MASK as usize, "a ledger has too many rows");
        self.rows.push(LedgerRow {
            count: Counter::default(),
            bytes: Counter::default(),
            key,
            tag,
            successor: AtomicU32::default(),
        });
        if self.rows.len() * 2 > self.slots.len() {
            self.slots = vec![FREE_SLOT; self.slots.len() * 2].into();
            (0..row.0).for_each(|earlier| self.give_slot(RowIndex(earlier)));
        }
        self.give_slot(row);
        row
    }

    fn give_slot(&mut self, row: RowIndex) {
        let (key, mask) = (self.row(row).key, self.slots.len() - 1);
        let mut at = key.index() & mask;
        while self.slots[at] != FREE_SLOT {
            at = (at + 1) & mask;
        }
        self.slots[at] = key_bits(key) | (row.0 as u32 + 1);
    }

    /// Moves one row's counts to another. This takes `&mut self`, so that a report sees the counts
    /// in one row or in the other.
    pub(crate) fn move_counts(&mut self, from: RowIndex, to: RowIndex) {
        let (from, to) = (&self.rows[from.0], &self.rows[to.0]);
        from.count.move_to(&to.count);
        from.bytes.move_to(&to.bytes);
    }

    /// The rows that have counts.
    pub(crate) fn rows(&self) -> impl Iterator<Item = (RowTag, Weight)> {
        let weight = |row: &LedgerRow| Weight { count: row.count.get(), bytes: row.bytes.get() };
        let rows = self.rows.iter().map(move |row| (row.tag, weight(row)));
        rows.filter(|(_, weight)| weight.count != 0)
    }
}

/// The bits of a key that its slot has. They spare a look at most rows of other keys.
#[inline(always)]
fn key_bits(key: Fingerprint) -> u32 {
    key.index() as u32 & !POSITION_MASK
}

/// The index in [`Metric::SIZE_CLASSES`], by table, as a search would mispredict.
#[inline(always)]
pub(crate) fn size_class(size: usize) -> u8 {
    static BY_BITS: [u8; 65] = {
        let (mut table, mut bits, mut class) = ([7; 65], 0, 0);
        while bits < 64 {
            class += (1 << bits > Metric::SIZE_CLASSES[class].1) as usize;
            table[bits] = class as u8;
            bits += 1;
        }
        table
    };
    BY_BITS[(usize::BITS - size.saturating_sub(1).leading_zeros()) as usize]
}

#[cfg(test)]
mod tests {
    use stackspy_process::single_writer::Pool;
    use stackspy_stacks::{Fingerprinter, Sequence};

    use super::*;

    const THREADS: u64 = 3;
    const LEASES: u64 = 20;
    const ALLOCATIONS_IN_LEASE: u64 = 500;

    /// Counts allocations of 8 bytes at many stacks, so that the ledgers grow and change hands.
    fn count_allocations(pool: &Pool<Ledger>, seed: u64) {
        let mut random = fastrand::Rng::with_seed(seed);
        for _ in 0..LEASES {
            let mut lease = pool.lease(Ledger::new);
            for _ in 0..ALLOCATIONS_IN_LEASE {
                let key = Fingerprinter::of_process().of(Sequence::Stack, [random.u64(..2000)]);
                let row = match lease.get().find(key) {
                    Some(row) => row,
                    None => lease.restructure(|ledger| ledger.insert(key, RowTag::default())),
                };
                lease.get().row(row).add(Weight { count: 1, bytes: 8 });
            }
            pool.give_back(lease);
        }
    }

    fn total(pool: &Pool<Ledger>) -> Weight {
        let mut total = Weight::default();
        pool.read_each(|ledger| ledger.rows().for_each(|(_, row)| total = total.plus(row)));
        total
    }

    /// CI also runs this under ThreadSanitizer.
    #[test]
    fn a_reader_of_growing_ledgers_never_sees_a_count_fall() {
        let pool = &Pool::default();
        std::thread::scope(|threads| {
            let start = |seed| threads.spawn(move || count_allocations(pool, seed));
            let writers: Vec<_> = (0..THREADS).map(start).collect();
            let mut seen = 0;
            while !writers.iter().all(|writer| writer.is_finished()) {
                let count = total(pool).count;
                assert!(count >= seen, "{count} after {seen}");
                seen = count;
                std::thread::yield_now();
            }
        });
        let expected = THREADS * LEASES * ALLOCATIONS_IN_LEASE;
        assert_eq!((total(pool).count, total(pool).bytes), (expected, expected * 8));
    }

    #[test]
    fn each_size_class_includes_its_limit() {
        for (class, &(_, limit)) in Metric::SIZE_CLASSES[..7].iter().enumerate() {
            assert_eq!(
                [limit, limit + 1].map(|size| usize::from(size_class(size as usize))),
                [class, class + 1]
            );
        }
    }
}
