//! Preallocated room in which handlers work and leave their records. Runs in the signal handler.
//!
//! A handler takes any free desk and never waits. Each desk has a stack, a cache of unwind rules
//! and a ring that the collector empties.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use stackspy_stacks::RawFrame;
use stackspy_stacks::unwind::rules::Rules;

use super::linux::threads::{ThreadId, ThreadName};
use super::routes::Source;

/// What a record says besides its frames.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Header {
    pub(super) source: Source,
    pub(super) thread: ThreadId,
    pub(super) name: ThreadName,
    /// The sampler's clock, in nanoseconds.
    pub(super) time: u64,
    /// For a scheduler tick, the thread's time in the kernel.
    pub(super) kernel_time: u64,
    /// Pairs a record with the guest stack that a runtime supplies later; 0 if none will come.
    pub(super) ticket: u32,
}

const HEADER_WORDS: usize = 6;
const RING_WORDS: usize = 1 << 16;
/// Unoptimised, a lookup in the unwind tables takes a quarter of this.
const STACK_BYTES: usize = 64 << 10;

/// The thread that last used a desk, which saves system calls when it comes back.
#[derive(Default)]
pub(crate) struct Regular {
    pub(super) thread: ThreadId,
    pub(super) name: ThreadName,
    pub(super) visits: u8,
    pub(super) kernel_time: u64,
    /// How long its last sample took.
    pub(super) cost: u64,
    /// When it may be sampled again, if its samples take so long that it needs a rest.
    pub(super) rests_until: u64,
}

pub(crate) struct Tools {
    pub(super) rules: Rules,
    pub(super) regular: Regular,
}

struct Desk {
    is_taken: AtomicBool,
    tools: UnsafeCell<Tools>,
    stack: Box<[UnsafeCell<MaybeUninit<u128>>]>,
    ring: Box<[AtomicU64]>,
    /// Words written and words read, ever.
    written: AtomicUsize,
    read: AtomicUsize,
}

// SAFETY: Only the handler that has set `is_taken` uses the tools and the stack.
unsafe impl Sync for Desk {}

pub(crate) struct Inbox {
    desks: Box<[Desk]>,
    pub(super) stack_limit: usize,
    /// Nanoseconds.
    pub(super) period: u64,
    /// Ticks that found no free desk, no room, or their thread resting.
    pub(super) lost: AtomicU64,
}

impl Inbox {
    pub(super) fn new(desks: usize, stack_limit: usize, period: u64) -> Self {
        let ring_words = (stack_limit * 8).next_power_of_two().max(RING_WORDS);
        // SAFETY: Zeros are valid atomics, and the stack's items may be uninitialised. This way,
        // pages are touched only as they are used.
        let desk = |_| unsafe {
            Desk {
                is_taken: AtomicBool::new(false),
                tools: UnsafeCell::new(Tools {
                    rules: Rules::fixed(7000),
                    regular: Regular::default(),
                }),
                stack: Box::new_uninit_slice(STACK_BYTES / size_of::<u128>()).assume_init(),
                ring: Box::new_zeroed_slice(ring_words).assume_init(),
                written: AtomicUsize::new(0),
                read: AtomicUsize::new(0),
            }
        };
        Self { desks: (0..desks).map(desk).collect(), stack_limit, period, lost: AtomicU64::new(0) }
    }

    /// A free desk with room for a record of the largest size.
    #[inline]
    pub(super) fn seat(&self, thread: ThreadId) -> Option<Seat<'_>> {
        let mut tried = 0;
        while tried < self.desks.len() {
            let desk = &self.desks[(thread as usize + tried) % self.desks.len()];
            tried += 1;
            if !desk.is_taken.swap(true, Acquire) {
                let start = desk.written.load(Relaxed);
                let seat = Seat { desk, start, frames: 0, limit: self.stack_limit };
                // Pairs with the store in `drain`: those words have been read.
                let used = start - desk.read.load(Acquire);
                if used + HEADER_WORDS + self.stack_limit < desk.ring.len() {
                    return Some(seat);
                }
            }
        }
        None
    }

    /// Hands over every finished record. One caller at a time.
    pub(super) fn drain(&self, mut receive: impl FnMut(Header, &[RawFrame])) {
        let mut frames = Vec::new();
        for desk in &self.desks {
            let (mut at, end) = (desk.read.load(Relaxed), desk.written.load(Acquire));
            let word = |at: usize| desk.ring[at & (desk.ring.len() - 1)].load(Relaxed);
            while at < end {
                let [counts, ids, time, kernel_time, name @ ..]: [u64; HEADER_WORDS] =
                    std::array::from_fn(|offset| word(at + offset));
                let first = at + HEADER_WORDS;
                at = first + (counts >> 8) as usize;
                frames.clear();
                // SAFETY: `Seat::push` stored these words from frames.
                frames.extend((first..at).map(|at| unsafe { RawFrame::from_word(word(at)) }));
                if let Some(source) = Source::from_byte(counts as u8) {
                    let (thread, ticket, name) =
                        (ids as ThreadId, (ids >> 32) as u32, ThreadName(name));
                    receive(Header { source, thread, name, time, kernel_time, ticket }, &frames);
                }
            }
            desk.read.store(at, Release);
        }
    }
}

/// The use of one desk, for one record.
pub(crate) struct Seat<'a> {
    desk: &'a Desk,
    start: usize,
    frames: usize,
    limit: usize,
}

impl<'a> Seat<'a> {
    /// The end of the desk's stack, aligned to 16 bytes.
    pub(super) fn stack_top(&self) -> *mut u8 {
        self.desk.stack.as_ptr_range().end as *mut u8
    }

    /// # Safety
    /// Call it once for a seat, and use the result only while the seat lives.
    pub(super) unsafe fn tools(&self) -> &'a mut Tools {
        // SAFETY: The desk is taken by this seat, and the caller makes no second reference.
        unsafe { &mut *self.desk.tools.get() }
    }

    #[inline(always)]
    fn store(&self, offset: usize, word: u64) {
        self.desk.ring[(self.start + offset) & (self.desk.ring.len() - 1)].store(word, Relaxed);
    }

    /// Adds a frame, or else the mark of a cut. Says whether there was room.
    #[inline(always)]
    pub(super) fn push(&mut self, frame: RawFrame) -> bool {
        if self.frames <= self.limit {
            let frame = if self.frames < self.limit {
                frame
            } else {
                RawFrame::mark(stackspy_stacks::Mark::Cut)
            };
            self.store(HEADER_WORDS + self.frames, frame.word());
            self.frames += 1;
        }
        self.frames <= self.limit
    }

    /// Publishes the record.
    pub(super) fn finish(&mut self, header: Header) {
        let counts = (self.frames as u64) << 8 | header.source as u64;
        let ids = u64::from(header.ticket) << 32 | u64::from(header.thread as u32);
        let ThreadName([first, second]) = header.name;
        let words: [u64; HEADER_WORDS] =
            [counts, ids, header.time, header.kernel_time, first, second];
        words.into_iter().enumerate().for_each(|(offset, word)| self.store(offset, word));
        self.desk.written.store(self.start + HEADER_WORDS + self.frames, Release);
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        self.desk.is_taken.store(false, Release);
    }
}
