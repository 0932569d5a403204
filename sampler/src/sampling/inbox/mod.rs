//! Preallocated room in which handlers work and leave their records. Runs in the signal handler.
//!
//! A handler takes any free buffer and never waits. Each has a stack, a cache of unwind rules and
//! a ring that the collector empties.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use stackspy_process::lock;
use stackspy_process::threads::ThreadId;
use stackspy_stacks::RawFrame;
use stackspy_stacks::labels::ActiveLabels;
use stackspy_stacks::unwind::interrupted::InterruptedWalker;

use super::source::RecordSource;
use super::thread_name::ThreadName;

/// What a record says besides its frames.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RecordHeader {
    pub(super) source: RecordSource,
    pub(super) thread: ThreadId,
    pub(super) name: ThreadName,
    /// The thread's CPU clock, in nanoseconds.
    pub(super) time: u64,
    /// For a scheduler tick, the thread's time in the kernel.
    pub(super) kernel_time: u64,
    /// Pairs a record with the guest stack that a runtime supplies later; 0 if none will come.
    pub(super) ticket: u32,
    pub(super) labels: ActiveLabels,
}

const HEADER_WORDS: usize = 6;
/// A record's first word holds its source, above that its labels, and then its number of frames.
const SOURCE_BITS: u32 = 4;
const FRAME_COUNT_SHIFT: u32 = SOURCE_BITS + ActiveLabels::BITS;
const RING_WORDS: usize = 1 << 16;
/// The size of a buffer's stack. Unoptimised, a lookup in the unwind tables takes a quarter of
/// this.
const STACK_BYTES: usize = 64 << 10;

/// The thread that last used a buffer, which saves system calls when it comes back.
#[derive(Default)]
pub(crate) struct LastThread {
    pub(super) thread: ThreadId,
    pub(super) name: ThreadName,
    pub(super) visits: u8,
    pub(super) kernel_time: u64,
    /// How long the thread's last sample took.
    pub(super) cost: u64,
    /// When the thread may be sampled again, if its samples take so long that it needs a rest.
    pub(super) rests_until: u64,
}

pub(crate) struct Caches {
    pub(super) walker: InterruptedWalker,
    pub(super) last_thread: LastThread,
}

struct Buffer {
    is_taken: AtomicBool,
    caches: UnsafeCell<Caches>,
    stack: Box<[UnsafeCell<MaybeUninit<u128>>]>,
    ring: Box<[AtomicU64]>,
    /// Words written and words read, since the ring was last rewound.
    written: AtomicUsize,
    read: AtomicUsize,
}

// SAFETY: Only the handler that has set `is_taken` uses the caches and the stack.
unsafe impl Sync for Buffer {}

pub(crate) struct Inbox {
    buffers: Box<[Buffer]>,
    /// Room for the frames of one record. Its lock keeps a second reader out.
    reader: Mutex<Vec<RawFrame>>,
    pub(super) stack_limit: usize,
    /// The sampling period, in nanoseconds.
    pub(super) period: u64,
    /// Ticks that found no free buffer, no room, or their thread resting.
    pub(super) lost: AtomicU64,
}

impl Inbox {
    pub(super) fn new(buffers: usize, stack_limit: usize, period: u64) -> Self {
        let ring_words = (stack_limit * 8).next_power_of_two().max(RING_WORDS);
        // SAFETY: Zeros are valid atomics, and the stack's items may be uninitialised. This way,
        // pages are touched only as they are used.
        let buffer = |_| unsafe {
            Buffer {
                is_taken: AtomicBool::new(false),
                caches: UnsafeCell::new(Caches {
                    walker: InterruptedWalker::default(),
                    last_thread: LastThread::default(),
                }),
                stack: Box::new_uninit_slice(STACK_BYTES / size_of::<u128>()).assume_init(),
                ring: Box::new_zeroed_slice(ring_words).assume_init(),
                written: AtomicUsize::new(0),
                read: AtomicUsize::new(0),
            }
        };
        Self {
            buffers: (0..buffers).map(buffer).collect(),
            reader: Mutex::default(),
            stack_limit,
            period,
            lost: AtomicU64::new(0),
        }
    }

    /// How many records of the largest size the inbox holds.
    pub(super) fn capacity(&self) -> usize {
        let record_words = HEADER_WORDS + self.stack_limit + 1;
        self.buffers.iter().map(|buffer| buffer.ring.len() / record_words).sum()
    }

    /// Takes a free buffer with room for a record of the largest size.
    #[inline]
    pub(super) fn begin_record(&self, thread: ThreadId) -> Option<RecordWriter<'_>> {
        let mut tried = 0;
        while tried < self.buffers.len() {
            let buffer = &self.buffers[(thread as usize + tried) % self.buffers.len()];
            tried += 1;
            if !buffer.is_taken.swap(true, Acquire) {
                let mut writer =
                    RecordWriter { buffer, start: 0, frames: 0, limit: self.stack_limit };
                if writer.begin_next() {
                    return Some(writer);
                }
            }
        }
        None
    }

    /// Hands over every finished record.
    pub(super) fn drain(&self, mut receive: impl FnMut(RecordHeader, &[RawFrame])) {
        let mut frames = lock(&self.reader);
        for buffer in &self.buffers {
            let (mut at, end) = (buffer.read.load(Relaxed), buffer.written.load(Acquire));
            let word = |at: usize| buffer.ring[at & (buffer.ring.len() - 1)].load(Relaxed);
            while at < end {
                let [counts, ids, time, kernel_time, name @ ..]: [u64; HEADER_WORDS] =
                    std::array::from_fn(|offset| word(at + offset));
                let first = at + HEADER_WORDS;
                at = first + (counts >> FRAME_COUNT_SHIFT) as usize;
                frames.clear();
                // SAFETY: `RecordWriter::push` stored these words from frames.
                frames.extend((first..at).map(|at| unsafe { RawFrame::from_word(word(at)) }));
                if let Some(source) = RecordSource::from_byte(counts as u8 % (1 << SOURCE_BITS)) {
                    let (thread, ticket, name) =
                        (ids as ThreadId, (ids >> 32) as u32, ThreadName(name));
                    let labels = ActiveLabels::from_word(counts >> SOURCE_BITS);
                    let header =
                        RecordHeader { source, thread, name, time, kernel_time, ticket, labels };
                    receive(header, &frames);
                }
            }
            buffer.read.store(at, Release);
            buffer.rewind_if_empty();
        }
    }
}

impl Buffer {
    /// Starts the ring over if it is empty. Handlers then keep to its first pages, which are mapped
    /// and in the cache.
    fn rewind_if_empty(&self) {
        if self.read.load(Relaxed) != 0 && !self.is_taken.swap(true, Acquire) {
            if self.written.load(Relaxed) == self.read.load(Relaxed) {
                self.written.store(0, Relaxed);
                self.read.store(0, Relaxed);
            }
            self.is_taken.store(false, Release);
        }
    }
}

/// The use of one buffer, for a record or two.
pub(crate) struct RecordWriter<'a> {
    buffer: &'a Buffer,
    start: usize,
    frames: usize,
    limit: usize,
}

impl<'a> RecordWriter<'a> {
    /// Begins a record after those that are finished. Says whether the largest would fit.
    #[inline]
    pub(super) fn begin_next(&mut self) -> bool {
        (self.start, self.frames) = (self.buffer.written.load(Relaxed), 0);
        // Pairs with the store in `drain`: those words have been read.
        let used = self.start - self.buffer.read.load(Acquire);
        used + HEADER_WORDS + self.limit < self.buffer.ring.len()
    }

    /// The end of the buffer's stack, aligned to 16 bytes.
    pub(super) fn stack_top(&self) -> usize {
        self.buffer.stack.as_ptr_range().end.expose_provenance()
    }

    /// # Safety
    /// Call it once for a writer, and use the result only while the writer lives.
    pub(super) unsafe fn caches(&self) -> &'a mut Caches {
        // SAFETY: The buffer is taken by this writer, and the caller makes no second reference.
        unsafe { &mut *self.buffer.caches.get() }
    }

    #[inline(always)]
    fn store(&self, offset: usize, word: u64) {
        self.buffer.ring[(self.start + offset) & (self.buffer.ring.len() - 1)].store(word, Relaxed);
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
    pub(super) fn finish(&mut self, header: RecordHeader) {
        let counts = (self.frames as u64) << FRAME_COUNT_SHIFT
            | header.labels.word() << SOURCE_BITS
            | header.source as u64;
        let ids = u64::from(header.ticket) << 32 | header.thread as u64 & u64::from(u32::MAX);
        let ThreadName([first, second]) = header.name;
        let words: [u64; HEADER_WORDS] =
            [counts, ids, header.time, header.kernel_time, first, second];
        words.into_iter().enumerate().for_each(|(offset, word)| self.store(offset, word));
        self.buffer.written.store(self.start + HEADER_WORDS + self.frames, Release);
    }
}

impl Drop for RecordWriter<'_> {
    fn drop(&mut self) {
        self.buffer.is_taken.store(false, Release);
    }
}

#[cfg(test)]
mod tests;
