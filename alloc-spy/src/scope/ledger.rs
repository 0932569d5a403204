//! The counts of one scope on one thread. Runs in the allocator hook.
//!
//! Only the thread that holds the lease writes, so counting is a plain load and store. Reports
//! read at any time. The lock guards the list of rows, and is taken only to find or add one.

use std::hash::BuildHasher;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};

use hashbrown::{DefaultHashBuilder, HashTable};
use stackspy_process::lock;
use stackspy_stacks::{Mark, RawFrame};

use crate::hook::Request;
use crate::live::SiteId;
use crate::sampling::Weight;
use crate::scope::Scope;

/// A number with one writer at a time.
#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    #[inline(always)]
    fn add(&self, amount: u64) {
        self.0.store(self.0.load(Relaxed).wrapping_add(amount), Relaxed);
    }

    pub(crate) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// The counts of one stack. Aligned, so that no block of another thread shares its cache line.
#[repr(align(64))]
pub(crate) struct Row {
    pub(crate) count: Counter,
    pub(crate) bytes: Counter,
    pub(crate) resizes: Counter,
    /// Its place in the scope's live heap, if there is one.
    pub(crate) site: SiteId,
    /// Whether another scope was open inside this one.
    pub(crate) is_nested: bool,
    pub(crate) stack: Arc<[RawFrame]>,
}

impl Row {
    #[inline(always)]
    pub(crate) fn add(&self, weight: Weight, request: Request) {
        self.count.add(weight.count);
        self.bytes.add(weight.bytes);
        if matches!(request, Request::Resize) {
            self.resizes.add(weight.count);
        }
    }
}

/// A row, for as long as its ledger lives.
#[derive(Clone, Copy)]
pub(crate) struct RowRef(NonNull<Row>);

// SAFETY: It stands for a shared reference, and `Row` is `Sync`.
unsafe impl Send for RowRef {}

impl RowRef {
    /// # Safety
    /// The ledger that the row came from must be alive for `'a`.
    #[inline(always)]
    pub(crate) unsafe fn get<'a>(self) -> &'a Row {
        // SAFETY: A ledger never removes or moves a row.
        unsafe { &*self.0.as_ptr() }
    }
}

/// Aligned to keep the counters of two threads off one cache line.
#[repr(align(64))]
pub(crate) struct Ledger {
    /// Frees outside and inside nested scopes.
    pub(crate) frees: [Counter; 2],
    pub(crate) thread: Option<Arc<str>>,
    is_leased: AtomicBool,
    hasher: DefaultHashBuilder,
    rows: Mutex<HashTable<(u64, Arc<Row>)>>,
}

impl Ledger {
    pub(crate) fn new(thread: Option<Arc<str>>) -> Arc<Self> {
        let (frees, is_leased, hasher, rows) = Default::default();
        Arc::new(Self { frees, thread, is_leased, hasher, rows })
    }

    /// The right to write, unless another thread has it.
    pub(crate) fn try_lease(self: &Arc<Self>) -> Option<Lease> {
        // Pairs with the store in `drop`, so that the new writer sees the last one's counts.
        (!self.is_leased.swap(true, Acquire)).then(|| Lease(self.clone()))
    }

    /// Call this with the gate shut.
    pub(crate) fn for_each_row(&self, mut visit: impl FnMut(&Row)) {
        lock(&self.rows).iter().for_each(|(_, row)| visit(row));
    }
}

/// The right to write a ledger. Threads pass ledgers on, so memory does not grow with their number.
pub(crate) struct Lease(Arc<Ledger>);

impl Lease {
    #[inline(always)]
    pub(crate) fn count_free(&self, is_nested: bool) {
        self.0.frees[is_nested as usize].add(1);
    }

    /// Under the lock, so that a report sees the counts in one row or in the other.
    pub(crate) fn move_counts(&self, from: &Row, to: &Row) {
        let _rows = lock(&self.0.rows);
        for (from, to) in
            [(&from.count, &to.count), (&from.bytes, &to.bytes), (&from.resizes, &to.resizes)]
        {
            to.add(from.get());
            from.0.store(0, Relaxed);
        }
    }

    /// The row of a stack, or the overflow row if the scope has no room for another.
    pub(crate) fn row(&self, scope: &Scope, stack: &[RawFrame], is_nested: bool) -> RowRef {
        const OVERFLOW: &[RawFrame] = &[RawFrame::mark(Mark::Overflow)];
        let hash = self.0.hasher.hash_one((RawFrame::words(stack), is_nested));
        let mut rows = lock(&self.0.rows);
        let is_same = |(_, row): &(u64, Arc<Row>)| {
            row.is_nested == is_nested && RawFrame::words(&row.stack) == RawFrame::words(stack)
        };
        if let Some((_, row)) = rows.find(hash, is_same) {
            return RowRef(NonNull::from(&**row));
        }
        if stack != OVERFLOW && !scope.make_room(stack) {
            drop(rows);
            return self.row(scope, OVERFLOW, is_nested);
        }
        let site = scope.live.as_ref().map_or(0, |heap| heap.add_site());
        let (count, bytes, resizes) = Default::default();
        let row = Arc::new(Row { count, bytes, resizes, site, is_nested, stack: stack.into() });
        let reference = RowRef(NonNull::from(&*row));
        rows.insert_unique(hash, (hash, row), |&(hash, _)| hash);
        reference
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.0.is_leased.store(false, Release);
    }
}
