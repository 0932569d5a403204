//! Exact counts that many threads add to without sharing a cache line.
//!
//! Each thread writes a table of its own, indexed by counter, and a reader sums all tables. A
//! thread that ends leaves its table, counts and all, to the next one.

use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use stackspy_process::single_writer::{self, Lease, Pool};
use stackspy_process::{InheritedLock, own_work};

/// A count for the unknown tier, then one for each of tiers 0 to 6. Higher tiers count as 6.
pub(crate) type Counts = [u64; 8];

pub(crate) fn tier_of_slot(slot: usize) -> Option<u8> {
    slot.checked_sub(1).map(|tier| tier as u8)
}

const PAGE: usize = 256;
/// Counters beyond these pages still count, in cells that threads share.
const PAGES: usize = 4096;

#[repr(align(64))]
struct CounterPage([[single_writer::Counter; 8]; PAGE]);

type CounterTable = [OnceLock<Box<CounterPage>>];

struct CounterRegistry {
    tables: Pool<&'static CounterTable>,
    indices_issued: usize,
    free_indices: Vec<usize>,
}

static REGISTRY: InheritedLock<CounterRegistry> = InheritedLock::new(CounterRegistry {
    tables: Pool::new(),
    indices_issued: 0,
    free_indices: Vec::new(),
});

/// Gives the table back when its thread ends.
struct ThreadLease(Option<Lease<&'static CounterTable>>);

impl ThreadLease {
    fn new() -> Self {
        let new_table = |_| &*Box::leak((0..PAGES).map(|_| OnceLock::new()).collect());
        Self(Some(REGISTRY.lock().tables.lease(new_table)))
    }

    fn table(&self) -> &'static CounterTable {
        self.0.as_ref().map_or(&[], |lease| lease.get())
    }
}

impl Drop for ThreadLease {
    fn drop(&mut self) {
        TABLE.set(&[]);
        if let Some(lease) = self.0.take() {
            REGISTRY.lock().tables.give_back(lease);
        }
    }
}

thread_local! {
    /// The leased table, without the lease's check for destruction; empty if there is none.
    static TABLE: Cell<&'static CounterTable> = const { Cell::new(&[]) };
    static LEASE: ThreadLease = ThreadLease::new();
}

pub(crate) struct Counter {
    index: usize,
    /// The counts of threads that had no page for this counter yet.
    shared: [AtomicU64; 8],
}

impl Counter {
    /// A counter whose counts start at whatever an earlier counter with the same index left.
    pub(crate) fn new() -> Self {
        let mut registry = REGISTRY.lock();
        let index = registry.free_indices.pop().unwrap_or_else(|| {
            registry.indices_issued += 1;
            registry.indices_issued - 1
        });
        Self { index, shared: Default::default() }
    }

    #[inline(always)]
    pub(crate) fn add(&self, tier: Option<u8>) {
        let slot = tier.map_or(0, |tier| usize::from(tier.min(6)) + 1);
        match TABLE.get().get(self.index / PAGE).and_then(OnceLock::get) {
            Some(page) => page.0[self.index % PAGE][slot].add(1),
            None => self.add_without_page(slot),
        }
    }

    #[cold]
    fn add_without_page(&self, slot: usize) {
        self.shared[slot].fetch_add(1, Relaxed);
        // A thread that is past its destructors stays on this path.
        let _ = own_work(|| {
            LEASE.try_with(|lease| {
                let table = lease.table();
                TABLE.set(table);
                let empty = || Box::new(CounterPage(std::array::from_fn(|_| Default::default())));
                table.get(self.index / PAGE).map(|page| page.get_or_init(empty));
            })
        });
    }

    pub(crate) fn read(&self) -> Counts {
        let mut sums = self.shared.each_ref().map(|count| count.load(Relaxed));
        REGISTRY.lock().tables.read_each(|table| {
            if let Some(page) = table.get(self.index / PAGE).and_then(OnceLock::get) {
                for (sum, count) in sums.iter_mut().zip(&page.0[self.index % PAGE]) {
                    *sum = sum.wrapping_add(count.get());
                }
            }
        });
        sums
    }
}

impl Drop for Counter {
    fn drop(&mut self) {
        REGISTRY.lock().free_indices.push(self.index);
    }
}
