//! Reads the stacks of deferred runtimes at once, where they can tell them.
//! Runs in the signal handler and the allocator hook.

use std::ffi::c_void;
use std::fmt;

use super::GuestFrame;
use super::deferred::{MOST_FRAMES, Runtime};
use super::thread::{Thread, this_thread};
use crate::{Fingerprint, Fingerprinter, Mark, RawFrame, Sequence};

pub(super) type Read = unsafe fn(*mut c_void, &mut StackReading<'_>) -> bool;

/// Further runtimes that run at once keep the order in which they were attached.
const MOST_NESTED: usize = 8;

/// What a stack is read for.
#[derive(Clone, Copy)]
pub enum Occasion {
    /// An allocation, or ordinary code.
    Call,
    /// A block has just moved from the first address to the second.
    Resize(usize, usize),
    /// A signal, with whether its walk has met registered code.
    Signal(bool),
}

/// Takes a runtime's frames. See [`DeferredStack::with_reader`](super::DeferredStack::with_reader).
pub struct StackReading<'a> {
    /// It never grows.
    frames: &'a mut Vec<RawFrame>,
    wanted: usize,
    has_native_call: bool,
    entered_at: usize,
    occasion: Occasion,
}

impl StackReading<'_> {
    /// Adds the next frame, innermost first. Says whether more are wanted.
    #[inline]
    pub fn push(&mut self, GuestFrame(frame): GuestFrame) -> bool {
        if frame.is_native_call() || self.wanted == 0 || self.room() < 2 {
            return self.push_uncounted(frame);
        }
        self.frames.push(frame);
        self.wanted -= 1;
        // Native calls are matched from the outermost on, so one needs all the others.
        self.wanted > 0 || self.has_native_call
    }

    #[inline]
    fn room(&self) -> usize {
        self.frames.capacity() - self.frames.len()
    }

    #[cold]
    fn push_uncounted(&mut self, frame: RawFrame) -> bool {
        if self.room() < 2 {
            self.frames.extend((self.room() == 1).then_some(RawFrame::mark(Mark::Cut)));
            return false;
        }
        if frame.is_native_call() {
            self.frames.push(frame);
            self.has_native_call |= self.wanted > 0;
        }
        self.wanted > 0 || self.has_native_call
    }

    /// Gives any address on the native stack of the runtime's innermost entry. It orders runtimes
    /// that have called one another.
    #[inline]
    pub fn entered_at(&mut self, stack_address: usize) {
        self.entered_at = stack_address;
    }

    /// Whether this is a signal handler, which may have interrupted any instruction.
    #[inline]
    pub fn is_in_signal(&self) -> bool {
        matches!(self.occasion, Occasion::Signal(_))
    }

    /// Whether a signal's walk has ended before it found any [`GeneratedCode`](super::GeneratedCode).
    /// A runtime that knows it is running such code can then name that itself.
    #[inline]
    pub fn lacks_generated_frames(&self) -> bool {
        matches!(self.occasion, Occasion::Signal(false))
    }

    /// Inside `realloc`: the old address of the block, which is freed, and the new one. The block
    /// may be the guest's own stack.
    #[inline]
    pub fn moved_block(&self) -> Option<(usize, usize)> {
        let Occasion::Resize(old, new) = self.occasion else { return None };
        Some((old, new))
    }
}

impl fmt::Debug for StackReading<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StackReading").field("wanted", &self.wanted).finish_non_exhaustive()
    }
}

impl Runtime {
    /// Appends its frames if it can tell them, and then returns where it was entered.
    #[inline(always)]
    fn read(
        &self,
        (occasion, wanted): (Occasion, usize),
        frames: &mut Vec<RawFrame>,
    ) -> Option<usize> {
        let ((read, data), start) = (self.reader.get()?, frames.len());
        let (has_native_call, entered_at) = (false, usize::MAX);
        let mut reading = StackReading { frames, wanted, has_native_call, entered_at, occasion };
        // SAFETY: `with_reader` vouches for the call.
        let entered_at = unsafe { read(data, &mut reading) }.then_some(reading.entered_at);
        if entered_at.is_none() {
            frames.truncate(start);
        }
        entered_at
    }
}

impl Thread {
    /// Appends the frames of the runtimes that `is_asked`, innermost first. Says whether each could
    /// tell its own.
    pub(super) fn read_runtimes(
        &self,
        is_asked: impl Fn(*const Runtime) -> bool,
        request: (Occasion, usize),
        frames: &mut Vec<RawFrame>,
    ) -> bool {
        // For each part so far, its address and its length.
        let (mut parts, mut count, mut is_whole) = ([(0, 0); MOST_NESTED], 0, true);
        let mut next = self.runtimes.get();
        // SAFETY: A node is unlinked before it is freed.
        while let Some(runtime) = unsafe { next.as_ref() } {
            let start = frames.len();
            let address = is_asked(next).then(|| runtime.read(request, frames));
            is_whole &= address != Some(None);
            let (address, length) = (address.flatten().unwrap_or(0), frames.len() - start);
            next = runtime.next.get();
            if length > 0 && count < MOST_NESTED {
                let outer = parts[..count].iter().filter(|part| part.0 > address);
                if let outer @ 1.. = outer.map(|part| part.1).sum::<usize>() {
                    frames[start - outer..].rotate_right(length);
                }
                parts[count] = (address, length);
                count += 1;
            }
        }
        is_whole
    }
}

/// Room for the stacks of a thread's runtimes, in the form that they would be supplied in.
pub struct ReadStack(Vec<RawFrame>);

impl Default for ReadStack {
    fn default() -> Self {
        Self(Vec::with_capacity(MOST_FRAMES + 2))
    }
}

impl ReadStack {
    /// Reads this many frames of this thread's runtimes, and says whether they could tell them.
    /// Not for a signal handler.
    #[inline(always)]
    pub fn read(&mut self, occasion: Occasion, wanted: usize) -> bool {
        self.read_of(this_thread(), occasion, wanted)
    }

    /// As a call it would copy the occasion, and stall on the fields that were just stored.
    #[inline(always)]
    pub(super) fn read_of(&mut self, thread: &Thread, occasion: Occasion, wanted: usize) -> bool {
        self.0.clear();
        self.0.push(RawFrame::mark(Mark::Supplied));
        // SAFETY: A node is unlinked before it is freed.
        match unsafe { thread.runtimes.get().as_ref() } {
            Some(only) if only.next.get().is_null() => {
                only.read((occasion, wanted), &mut self.0).is_some()
            }
            _ => thread.read_runtimes(|_| true, (occasion, wanted), &mut self.0),
        }
    }

    /// What was read.
    #[inline]
    pub fn frames(&self) -> &[RawFrame] {
        &self.0
    }

    /// Whether a runtime was running.
    #[inline]
    pub fn has_frames(&self) -> bool {
        self.0.len() > 1
    }

    /// That of what was read.
    #[inline]
    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprinter::of_process().of(Sequence::Read, self.0[1..].iter().map(|frame| frame.word()))
    }
}
