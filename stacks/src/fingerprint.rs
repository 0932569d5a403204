//! Stands for a stack in a thread's tables, so that its frames need not be compared.
//! Runs in the allocator hook.
//!
//! A fingerprint has 128 bits and is keyed at random in each process. Each step can be undone, so
//! two sequences that differ in just one word never collide.

use std::hash::{BuildHasher, RandomState};

use once_cell::race::OnceBox;

/// The hash of a sequence of words.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Fingerprint(u128);

impl Fingerprint {
    /// Marks a free place in a table. No sequence has this value, except by a collision.
    pub const NONE: Self = Self(0);

    /// Stands for this sequence together with another, which must be of a different kind.
    #[inline(always)]
    #[must_use]
    pub fn and(self, other: Self) -> Self {
        Self(self.0 ^ other.0)
    }

    /// Stands for this sequence together with a few flags.
    #[inline(always)]
    #[must_use]
    pub fn with_flags(self, flags: u8) -> Self {
        Self(self.0 ^ flags as u128)
    }

    /// Well mixed bits, to index a table by.
    #[inline(always)]
    pub fn index(self) -> usize {
        self.0 as usize
    }

    /// Compares two fingerprints. Unlike `==`, this is no call when unoptimised.
    #[inline(always)]
    pub fn is(self, other: Self) -> bool {
        self.0 == other.0
    }
}

/// Makes fingerprints.
#[derive(Clone, Copy)]
pub struct Fingerprinter {
    multiplier: u128,
}

/// What a sequence is of. Each kind has its own start.
#[derive(Clone, Copy)]
pub enum Sequence {
    /// Frames, outermost first.
    Stack = 1,
    /// Pushed guest frames with their places.
    Pushed,
    /// A waiting bucket, and the frames that were supplied for it.
    Supplied,
    /// All that a bucket has besides its stack.
    Key,
    /// The empty sequence, which stands for the stacks that there is no room for.
    Overflow,
    /// The frames that were read from deferred runtimes at once.
    Read,
    /// The context of an allocation whose whole stack was drawn, and the chance of that.
    Draw,
}

impl Fingerprinter {
    /// The fingerprinter that all threads use.
    #[inline]
    pub fn of_process() -> Self {
        static SHARED: OnceBox<Fingerprinter> = OnceBox::new();
        *SHARED.get_or_init(|| {
            let random = RandomState::new();
            let [low, high] = [0, 1].map(|half| u128::from(random.hash_one(half)));
            Box::new(Self { multiplier: high << 64 | low | 1 })
        })
    }

    /// The fingerprint of `words`.
    pub fn of(self, kind: Sequence, words: impl IntoIterator<Item = u64>) -> Fingerprint {
        let start = self.extend(self.extend(Fingerprint::NONE, kind as u64), 0);
        words.into_iter().fold(start, |so_far, word| self.extend(so_far, word))
    }

    /// The fingerprint of a sequence with one more word.
    #[inline(always)]
    #[expect(clippy::manual_rotate, reason = "the method is a call when unoptimised")]
    pub fn extend(self, so_far: Fingerprint, word: u64) -> Fingerprint {
        // Swapping the halves costs nothing. Without it this would be a polynomial modulo a power
        // of two, in which some regular patterns of recursion cancel whatever the key.
        let product = (so_far.0 ^ word as u128).wrapping_mul(self.multiplier);
        Fingerprint((product >> 64) + (product << 64))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn order_length_and_kind_all_tell() {
        let (fingerprinter, mut seen) = (Fingerprinter::of_process(), HashSet::new());
        for kind in [Sequence::Stack, Sequence::Pushed] {
            for length in 0..12 {
                for bits in 0..1u64 << length {
                    assert!(
                        seen.insert(fingerprinter.of(kind, (0..length).map(|at| bits >> at & 1)))
                    );
                }
            }
        }
    }

    #[test]
    fn the_thue_morse_sequence_differs_from_its_complement() {
        let [one, other] = [0, 1].map(|flip| {
            let words = (0..1u32 << 17).map(|at| u64::from((at.count_ones() % 2) ^ flip));
            Fingerprinter::of_process().of(Sequence::Stack, words)
        });
        assert_ne!(one, other);
    }
}
