//! Joins the segments of a deep stack. Runs in the allocator hook.
//!
//! A recursive program has a great many whole stacks, and their shapes would not fit in a cache.
//! But they are made of few distinct stretches. So a whole stack is cut into *segments*, each with
//! a shape of its own. Outer segments that have not changed match their first guess.

use hashbrown::HashTable;

use super::Captured;
use crate::NativeStack;

/// All is forgotten when the joined stacks have this many frames, which is about 64 MB.
const MOST_FRAMES: usize = 5 << 20;

/// What a shape stands for.
pub(super) struct Segment<T> {
    /// How far above this segment's base the next one's lies; 0 for the last.
    pub(super) next: usize,
    /// Its memo is used only if the segment is the whole stack.
    pub(super) captured: Captured<T>,
}

struct Joined<T> {
    hash: u64,
    segments: Box<[usize]>,
    captured: Captured<T>,
}

/// The stacks of several segments that have been seen, by the addresses of those.
pub(super) struct Joins<T> {
    known: HashTable<Joined<T>>,
    frames: usize,
}

impl<T: Default> Joins<T> {
    pub(super) fn new() -> Self {
        Self { known: HashTable::new(), frames: 0 }
    }

    pub(super) fn is_full(&self) -> bool {
        self.frames > MOST_FRAMES
    }

    /// The stack that is made of these segments, innermost first.
    ///
    /// # Safety
    /// Each must be the address of a `Segment<T>` that lives as long as `self`.
    #[inline(always)]
    pub(super) unsafe fn join(&mut self, segments: &[usize]) -> &mut Captured<T> {
        let mix = |hash: u64, &segment: &usize| {
            (hash.rotate_left(26) ^ segment as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15)
        };
        let hash = segments.iter().fold(0, mix).rotate_left(26);
        let entry =
            self.known.entry(hash, |joined| *joined.segments == *segments, |joined| joined.hash);
        let joined = entry.or_insert_with(|| {
            // SAFETY: The caller vouches for the addresses.
            let stack =
                concatenate(segments.iter().map(|&at| unsafe { &*(at as *const Segment<T>) }));
            self.frames += stack.frames.len();
            Joined {
                hash,
                segments: segments.into(),
                captured: Captured { memo: T::default(), stack },
            }
        });
        &mut joined.into_mut().captured
    }
}

#[cold]
fn concatenate<'a, T: 'a>(segments: impl Iterator<Item = &'a Segment<T>>) -> NativeStack {
    let (mut stack, mut base) = (NativeStack::default(), 0);
    for Segment { next, captured: Captured { stack: part, .. } } in segments {
        let mut frames = part.frames.iter().zip(&part.heights);
        if !frames.all(|(&frame, &height)| stack.push(frame, base + height as usize)) {
            break;
        }
        base += next;
    }
    stack.frames.shrink_to_fit();
    stack.heights.shrink_to_fit();
    stack
}
