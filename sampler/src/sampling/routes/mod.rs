//! Leads a signal to the inbox of its sampler, if that still exists. Runs in the signal handler.
//!
//! Hazard: a signal may arrive long after its sampler has closed. So it carries no pointer, but a
//! number that is looked up in a static table, and closing waits for handlers that are under way.

use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicU32};

use stackspy_process::readers::{CountedReader, ReaderCount};

use super::inbox::Inbox;
use super::source::RecordSource;

/// What our signals carry.
#[derive(Clone, Copy)]
pub(crate) struct Token {
    pub(super) index: u8,
    pub(super) source: RecordSource,
    serial: u16,
}

/// Tells this copy of stackspy from others in the process, which have their table elsewhere.
#[inline(always)]
pub(super) fn copy_number() -> u32 {
    (((&raw const TABLE) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as u32
}

/// Tells our signals from all others. No pointer has these top bits.
#[inline(always)]
fn signature() -> u64 {
    0x57 << 24 | copy_number() as u64
}

impl Token {
    pub(super) const OF_CHILD_TIMER: Self =
        Self { index: 0, source: RecordSource::ChildTimer, serial: 0 };

    pub(super) fn word(self) -> u64 {
        signature() << 32
            | u64::from(self.serial) << 16
            | (self.source as u64) << 8
            | u64::from(self.index)
    }

    pub(super) fn from_word(word: u64) -> Option<Self> {
        if word >> 32 != signature() {
            return None;
        }
        let source = RecordSource::from_byte((word >> 8) as u8)?;
        Some(Self { index: word as u8, source, serial: (word >> 16) as u16 })
    }

    /// The token of a perf event's signal, which carries only the index. `None` if no sampler has
    /// ever had that index. A late signal may reach the next sampler there, which takes it only
    /// from a thread of its own.
    #[inline(always)]
    pub(super) fn of_perf_event(index: u8) -> Option<Self> {
        let serial = TABLE[index as usize].serial.load(SeqCst);
        if serial == 0 {
            return None;
        }
        Some(Self { index, source: RecordSource::Perf, serial: serial as u16 })
    }

    /// The inbox, unless its sampler has closed.
    #[inline(always)]
    pub(super) fn visit(self) -> Option<Visit> {
        let entry = &TABLE[self.index as usize];
        let visit = entry.visit()?;
        if entry.serial.load(SeqCst) as u16 == self.serial { Some(visit) } else { None }
    }
}

struct RouteSlot {
    inbox: AtomicPtr<Inbox>,
    readers: ReaderCount,
    /// Odd while the entry is taken.
    serial: AtomicU32,
}

static TABLE: [RouteSlot; 256] = [const {
    RouteSlot {
        inbox: AtomicPtr::new(ptr::null_mut()),
        readers: ReaderCount::new(),
        serial: AtomicU32::new(0),
    }
}; 256];

impl RouteSlot {
    #[inline(always)]
    fn visit(&'static self) -> Option<Visit> {
        let _reader = self.readers.enter();
        let visit = Visit { _reader, inbox: self.inbox.load(SeqCst) };
        if visit.inbox.is_null() { None } else { Some(visit) }
    }
}

/// Keeps an inbox alive.
pub(crate) struct Visit {
    _reader: CountedReader,
    inbox: *const Inbox,
}

impl Visit {
    #[inline(always)]
    pub(super) fn inbox(&self) -> &Inbox {
        // SAFETY: The pointer is not null, and its route waits for this visit to end.
        unsafe { &*self.inbox }
    }
}

/// The inboxes of all samplers.
pub(super) fn visit_all() -> impl Iterator<Item = Visit> {
    TABLE.iter().filter(|entry| !entry.inbox.load(Relaxed).is_null()).filter_map(RouteSlot::visit)
}

/// One sampler's entry in the table.
pub(crate) struct Route {
    index: u8,
    serial: u32,
    pub(super) inbox: Arc<Inbox>,
}

impl Route {
    /// Enters an inbox into the table; `None` if the table is full.
    pub(super) fn open(inbox: Inbox) -> Option<Self> {
        let inbox = Arc::new(inbox);
        (0..=u8::MAX).zip(&TABLE).find_map(|(index, entry)| {
            let free = entry.serial.load(SeqCst) & !1;
            entry.serial.compare_exchange(free, free + 1, SeqCst, SeqCst).ok()?;
            entry.inbox.store(Arc::as_ptr(&inbox).cast_mut(), SeqCst);
            Some(Self { index, serial: free + 1, inbox: inbox.clone() })
        })
    }

    pub(super) fn token(&self, source: RecordSource) -> Token {
        Token { index: self.index, source, serial: self.serial as u16 }
    }
}

impl Drop for Route {
    fn drop(&mut self) {
        let entry = &TABLE[usize::from(self.index)];
        entry.inbox.store(ptr::null_mut(), SeqCst);
        if entry.readers.wait_until_unused() {
            entry.serial.store(self.serial.wrapping_add(1), SeqCst);
        } else {
            // A visitor is stopped, or was lost in a fork. Leaking is better than hanging.
            std::mem::forget(self.inbox.clone());
        }
    }
}

#[cfg(test)]
mod tests;
