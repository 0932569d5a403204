//! Exact counts that many threads add to without sharing a cache line.
//!
//! Each thread writes a table of its own, indexed by counter, and a reader sums all tables. A
//! thread that ends leaves its table, counts and all, to the next one.

use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use stackspy_process::{InheritedLock, own_work};

/// The unknown tier, then tiers 0 to 6. Higher tiers count as 6.
pub(crate) type Counts = [u64; 8];
type Cells = [AtomicU64; 8];

pub(crate) fn tier_of_slot(slot: usize) -> Option<u8> {
    slot.checked_sub(1).map(|tier| tier as u8)
}

const PAGE: usize = 256;
/// Counters beyond these pages still count, in cells that threads share.
const PAGES: usize = 4096;

#[repr(align(64))]
struct Page([Cells; PAGE]);

type Table = [OnceLock<Box<Page>>];

struct Registry {
    tables: Vec<&'static Table>,
    idle_tables: Vec<&'static Table>,
    indices_issued: usize,
    free_indices: Vec<usize>,
}

static REGISTRY: InheritedLock<Registry> = InheritedLock::new(Registry {
    tables: Vec::new(),
    idle_tables: Vec::new(),
    indices_issued: 0,
    free_indices: Vec::new(),
});

/// Gives the table back when its thread ends.
struct Lease(&'static Table);

impl Lease {
    fn new() -> Self {
        let mut registry = REGISTRY.lock();
        Self(registry.idle_tables.pop().unwrap_or_else(|| {
            let table = &*Box::leak((0..PAGES).map(|_| OnceLock::new()).collect());
            registry.tables.push(table);
            table
        }))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        TABLE.set(&[]);
        REGISTRY.lock().idle_tables.push(self.0);
    }
}

thread_local! {
    /// A copy of the lease that costs no check for destruction; empty without one.
    static TABLE: Cell<&'static Table> = const { Cell::new(&[]) };
    static LEASE: Lease = Lease::new();
}

pub(crate) struct Counter {
    index: usize,
    shared: Cells,
}

impl Counter {
    /// Its counts start at whatever an earlier counter with the same index left.
    pub(crate) fn new() -> Self {
        let mut registry = REGISTRY.lock();
        let index = registry.free_indices.pop().unwrap_or_else(|| {
            registry.indices_issued += 1;
            registry.indices_issued - 1
        });
        Self { index, shared: Cells::default() }
    }

    #[inline(always)]
    pub(crate) fn add(&self, tier: Option<u8>) {
        let slot = tier.map_or(0, |tier| usize::from(tier.min(6)) + 1);
        match TABLE.get().get(self.index / PAGE).and_then(OnceLock::get) {
            Some(page) => {
                let cell = &page.0[self.index % PAGE][slot];
                cell.store(cell.load(Relaxed).wrapping_add(1), Relaxed);
            }
            None => self.add_without_page(slot),
        }
    }

    #[cold]
    fn add_without_page(&self, slot: usize) {
        self.shared[slot].fetch_add(1, Relaxed);
        // A thread that is past its destructors stays on this path.
        let _ = own_work(|| {
            LEASE.try_with(|&Lease(table)| {
                TABLE.set(table);
                let empty = || Box::new(Page(std::array::from_fn(|_| Cells::default())));
                table.get(self.index / PAGE).map(|page| page.get_or_init(empty));
            })
        });
    }

    pub(crate) fn read(&self) -> Counts {
        let registry = REGISTRY.lock();
        let pages = registry.tables.iter().filter_map(|table| table.get(self.index / PAGE)?.get());
        let all = pages.map(|page| &page.0[self.index % PAGE]).chain([&self.shared]);
        all.fold(Counts::default(), |sums, cells| {
            std::array::from_fn(|slot| sums[slot].wrapping_add(cells[slot].load(Relaxed)))
        })
    }
}

impl Drop for Counter {
    fn drop(&mut self) {
        REGISTRY.lock().free_indices.push(self.index);
    }
}
