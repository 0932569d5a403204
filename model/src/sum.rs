//! Sums of figures that may come from a file, and so may be of any size.

/// Adds [`saturating_sum`](Self::saturating_sum) to iterators.
pub trait SaturatingSum: Iterator<Item = u64> + Sized {
    /// The sum, or `u64::MAX` if it is larger.
    fn saturating_sum(self) -> u64 {
        self.fold(0, u64::saturating_add)
    }
}

impl<I: Iterator<Item = u64>> SaturatingSum for I {}
