//! Tables that one thread at a time writes without a lock, and that reports read at any time.
//! Runs in the allocator hook. The locks of a pool that the hook uses need the gate at `InHook`.

use std::cell::UnsafeCell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use crate::inline::InlineAtomic;
use crate::lock;

/// A number with one writer at a time, so that adding is a plain load and store. It wraps.
#[derive(Default)]
pub struct Counter(AtomicU64);

impl Counter {
    /// The number.
    #[inline(always)]
    pub fn get(&self) -> u64 {
        self.0.load_inline(Relaxed)
    }

    /// Replaces the number. Only the writer may call this.
    #[inline(always)]
    pub fn set(&self, value: u64) {
        self.0.store_inline(value, Relaxed);
    }

    /// Adds to the number. Only the writer may call this.
    #[inline(always)]
    pub fn add(&self, amount: u64) {
        self.set(self.get().wrapping_add(amount));
    }

    /// Adds this counter's number to `other`, and sets this one to 0.
    pub fn move_to(&self, other: &Self) {
        let amount = self.get();
        self.set(0);
        other.add(amount);
    }
}

/// A value with one writer. It is aligned, so that no block of another thread shares its cache
/// lines.
#[derive(Default)]
#[repr(align(64))]
struct LeasedTable<T> {
    value: UnsafeCell<T>,
    /// Held by readers, and by the writer while it has the value as `&mut`.
    lock: Mutex<()>,
}

// SAFETY: Threads share the value as `&T`. It is `&mut T` only under the lock and for the one
// lease, which keeps out the readers and the lease's other borrows.
unsafe impl<T: Send + Sync> Sync for LeasedTable<T> {}

/// The right to write one table's [`Counter`]s.
pub struct Lease<T>(Arc<LeasedTable<T>>);

impl<T> Lease<T> {
    /// The table, which readers may be looking at too.
    #[inline(always)]
    pub fn get(&self) -> &T {
        // SAFETY: Only `restructure` makes a mutable reference, and it borrows all of `self`.
        unsafe { &*self.0.value.get() }
    }

    /// Lends the table to `change` while no reader sees it. Growing needs this, and so does any
    /// change that a report must see whole.
    pub fn restructure<R>(&mut self, change: impl FnOnce(&mut T) -> R) -> R {
        let _no_readers = lock(&self.0.lock);
        // SAFETY: This is the only lease, and the lock keeps readers out.
        change(unsafe { &mut *self.0.value.get() })
    }
}

/// Tables that pass from thread to thread, so that memory follows how many run at once.
pub struct Pool<T>(Mutex<PoolTables<T>>);

struct PoolTables<T> {
    all: Vec<Arc<LeasedTable<T>>>,
    idle: Vec<Lease<T>>,
}

impl<T> Default for Pool<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Pool<T> {
    /// A pool without tables.
    pub const fn new() -> Self {
        Self(Mutex::new(PoolTables { all: Vec::new(), idle: Vec::new() }))
    }

    /// An idle table, or else the one that `make` makes of its number.
    pub fn lease(&self, make: impl FnOnce(u32) -> T) -> Lease<T> {
        let mut tables = lock(&self.0);
        tables.idle.pop().unwrap_or_else(|| {
            let value = UnsafeCell::new(make(tables.all.len() as u32));
            let table = Arc::new(LeasedTable { value, lock: Mutex::new(()) });
            tables.all.push(table.clone());
            Lease(table)
        })
    }

    /// Leaves a table, counts and all, to the next thread.
    pub fn give_back(&self, lease: Lease<T>) {
        lock(&self.0).idle.push(lease);
    }

    /// Lends each table to `read`, whether it is leased or idle.
    pub fn read_each(&self, mut read: impl FnMut(&T)) {
        for table in &lock(&self.0).all {
            let _no_restructuring = lock(&table.lock);
            // SAFETY: There is a mutable reference only while the writer holds that lock.
            read(unsafe { &*table.value.get() });
        }
    }
}
