//! A registry of address ranges that walks read without a lock.
//! [`Ranges::find`] runs in the signal handler and the allocator hook.
//!
//! The registry is a skip list that one writer at a time changes by single stores. An entry that
//! has been taken out is freed only when every [`RangeReader`] that may have seen it is gone.

mod readers;
#[cfg(test)]
mod tests;

use std::marker::PhantomData;
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use stackspy_process::{InheritedLock, gate};

pub(crate) use self::readers::RangeReader;

/// The levels of the skip list. Each has a quarter of the entries of the one below.
const LEVELS: usize = 12;

type Links<T> = [AtomicPtr<Entry<T>>; LEVELS];

pub(crate) struct Entry<T> {
    pub(crate) range: Range<usize>,
    pub(crate) value: T,
    next: Links<T>,
}

pub(crate) struct Ranges<T> {
    first: Links<T>,
    /// The number of insertions so far. The writer holds this lock.
    insertions: InheritedLock<u64>,
    removals: AtomicUsize,
    _shared: PhantomData<T>,
}

impl<T> Ranges<T> {
    pub(crate) const fn new() -> Self {
        Self {
            first: [const { AtomicPtr::new(ptr::null_mut()) }; LEVELS],
            insertions: InheritedLock::new(0),
            removals: AtomicUsize::new(0),
            _shared: PhantomData,
        }
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.first[0].load(Relaxed).is_null()
    }

    /// How many ranges have been removed. What a search has found holds until this number changes.
    #[inline(always)]
    pub(crate) fn removals(&self) -> usize {
        self.removals.load(Acquire)
    }

    pub(crate) fn find<'a>(&'a self, address: usize, _: &'a RangeReader) -> Option<&'a Entry<T>> {
        // SAFETY: The reader keeps the entries alive.
        let (_, last) = unsafe { self.search(address.checked_add(1)?) };
        last.filter(|entry| entry.range.contains(&address))
    }

    /// The last link on each level that precedes `start`, and the last entry that starts before it.
    ///
    /// # Safety
    /// The caller must be a reader or the writer, for as long as it uses the result.
    #[inline(always)]
    unsafe fn search(&self, start: usize) -> ([&Links<T>; LEVELS], Option<&Entry<T>>) {
        let (mut path, mut links, mut last) = ([&self.first; LEVELS], &self.first, None);
        for level in (0..LEVELS).rev() {
            // SAFETY: A link is null or leads to an entry, which the caller keeps alive.
            while let Some(entry) = unsafe { links[level].load(SeqCst).as_ref() }
                && entry.range.start < start
            {
                (links, last) = (&entry.next, Some(entry));
            }
            path[level] = links;
        }
        (path, last)
    }

    /// Adds a range in the place of all that overlap it.
    pub(crate) fn insert(&'static self, range: Range<usize>, value: T) -> Registration<T> {
        let mut insertions = self.insertions.lock();
        readers::watch_forks();
        *insertions += 1;
        let next = [const { AtomicPtr::new(ptr::null_mut()) }; LEVELS];
        let pointer = NonNull::from(Box::leak(Box::new(Entry { range, value, next })));
        // SAFETY: This is the writer, and the new entry lives until its registration is dropped.
        unsafe {
            let entry = pointer.as_ref();
            if !entry.range.is_empty() {
                while let (_, Some(other)) = self.search(entry.range.end)
                    && other.range.end > entry.range.start
                {
                    self.unlink(other);
                }
                let (path, _) = self.search(entry.range.start);
                for (level, links) in path.iter().enumerate().take(height(*insertions)) {
                    entry.next[level].store(links[level].load(Relaxed), Relaxed);
                    links[level].store(pointer.as_ptr(), Release);
                }
            }
        }
        Registration { ranges: self, entry: pointer }
    }

    /// Does nothing if the entry is not in the list.
    ///
    /// # Safety
    /// The caller must be the writer.
    unsafe fn unlink(&self, entry: &Entry<T>) {
        // SAFETY: The caller is the writer.
        let (path, _) = unsafe { self.search(entry.range.start) };
        for (level, links) in path.iter().enumerate().rev() {
            if ptr::eq(links[level].load(Relaxed), entry) {
                links[level].store(entry.next[level].load(Relaxed), SeqCst);
            }
        }
        self.removals.fetch_add(1, Release);
    }
}

/// The number of levels for an entry. It is as if at random, so that no order of addresses makes a
/// search long.
fn height(insertion: u64) -> usize {
    let mixed = insertion.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let mixed = (mixed ^ mixed >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (1 + mixed.leading_zeros() as usize / 2).min(LEVELS)
}

/// Owns an entry. Dropping the registration takes the entry out, and waits for the walks that are
/// under way.
pub(crate) struct Registration<T: 'static> {
    ranges: &'static Ranges<T>,
    entry: NonNull<Entry<T>>,
}

// SAFETY: A registration owns a `T` that other threads read.
unsafe impl<T: Send + Sync> Send for Registration<T> {}
// SAFETY: A registration lends out only shared references.
unsafe impl<T: Sync> Sync for Registration<T> {}

impl<T> Registration<T> {
    pub(crate) fn entry(&self) -> &Entry<T> {
        // SAFETY: The entry lives until `self` is dropped.
        unsafe { self.entry.as_ref() }
    }
}

impl<T> Drop for Registration<T> {
    fn drop(&mut self) {
        let _own_work = gate::own_work();
        let writer = self.ranges.insertions.lock();
        // SAFETY: This is the writer.
        unsafe { self.ranges.unlink(self.entry()) };
        drop(writer);
        // A reader may have been stopped. Leaking is better than hanging.
        if readers::wait_for_all() {
            // SAFETY: The entry came from a box, and no reader can reach it any more.
            drop(unsafe { Box::from_raw(self.entry.as_ptr()) });
        }
    }
}
