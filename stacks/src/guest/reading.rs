//! Reads the stacks of deferred runtimes at once, where they can tell them.
//! Runs in the signal handler and the allocator hook.

use super::runtime::{MOST_FRAMES, Runtime};
use super::stack_reading::Occasion;
use super::thread::{Thread, this_thread};
use crate::{Fingerprint, Fingerprinter, Mark, RawFrame, Sequence};

/// The most runtimes whose stacks are put in order by address. Further ones that run at once keep
/// the order in which they were attached.
const MOST_NESTED: usize = 8;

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
pub struct ReadStack {
    frames: Vec<RawFrame>,
    fingerprinter: Fingerprinter,
    /// The fingerprint of no frames.
    empty: Fingerprint,
}

impl Default for ReadStack {
    fn default() -> Self {
        let (frames, fingerprinter) =
            (Vec::with_capacity(MOST_FRAMES + 2), Fingerprinter::of_process());
        Self { frames, fingerprinter, empty: fingerprinter.of(Sequence::Read, []) }
    }
}

impl ReadStack {
    /// Reads this many frames of this thread's runtimes, and says whether they could tell them. A
    /// signal handler must not call this.
    #[inline(always)]
    pub fn read(&mut self, occasion: Occasion, wanted: usize) -> bool {
        self.read_of(this_thread(), occasion, wanted)
    }

    /// This function is inlined: a call would copy the occasion, and stall on the fields that were
    /// just stored.
    #[inline(always)]
    pub(super) fn read_of(&mut self, thread: &Thread, occasion: Occasion, wanted: usize) -> bool {
        self.frames.clear();
        self.frames.push(RawFrame::mark(Mark::Supplied));
        // SAFETY: A node is unlinked before it is freed.
        match unsafe { thread.runtimes.get().as_ref() } {
            Some(only) if only.next.get().is_null() => {
                only.read((occasion, wanted), &mut self.frames).is_some()
            }
            _ => thread.read_runtimes(|_| true, (occasion, wanted), &mut self.frames),
        }
    }

    /// The frames that were read.
    #[inline]
    pub fn frames(&self) -> &[RawFrame] {
        &self.frames
    }

    /// Whether a runtime was running.
    #[inline]
    pub fn has_frames(&self) -> bool {
        self.frames.len() > 1
    }

    /// The fingerprint of the frames that were read.
    #[inline]
    pub fn fingerprint(&self) -> Fingerprint {
        let extend = |so_far, frame: &RawFrame| self.fingerprinter.extend(so_far, frame.word());
        self.frames[1..].iter().fold(self.empty, extend)
    }
}
