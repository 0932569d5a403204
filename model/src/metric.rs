//! What profiles measure, and a set of measured numbers.

use std::ops::AddAssign;

/// One number that a profile keeps for each stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Metric {
    /// Samples taken.
    Samples,
    /// Sampled time, or the time that wrapped futures were suspended.
    Nanoseconds,
    /// Successful calls of `alloc`, `alloc_zeroed` and `realloc`.
    Allocations,
    /// Bytes asked for; for `realloc`, the new size.
    Bytes,
    /// The allocations that were calls of `realloc`.
    Reallocations,
    /// Executions that the tracer counted.
    Executions,
    /// Blocks alive at the snapshot, or left at close.
    LiveBlocks,
    /// Bytes alive at the snapshot, or left at close.
    LiveBytes,
    /// Blocks alive when the scope's live bytes were highest.
    PeakBlocks,
    /// Bytes alive when the scope's live bytes were highest.
    PeakBytes,
    /// Waits of wrapped futures that have ended.
    Waits,
    /// Wrapped futures alive at the snapshot.
    Tasks,
    /// Blocks freed before their thread's next allocation.
    Temporary,
    /// Allocations of at most 16 bytes.
    SizeTo16,
    /// Allocations of 17 to 64 bytes.
    SizeTo64,
    /// Allocations of 65 to 256 bytes.
    SizeTo256,
    /// Allocations above 256 bytes, up to 1 KiB.
    SizeTo1KiB,
    /// Allocations above 1 KiB, up to 4 KiB.
    SizeTo4KiB,
    /// Allocations above 4 KiB, up to 64 KiB.
    SizeTo64KiB,
    /// Allocations above 64 KiB, up to 1 MiB.
    SizeTo1MiB,
    /// Allocations above 1 MiB.
    SizeOver1MiB,
    /// The weights of a folded file that has decimals, times a million.
    Millionths,
    /// Blocks that were freed or resized within 10 µs. Lifetimes are estimates, from a sample.
    LifeTo10Us,
    /// Blocks that lived for more than 10 µs, up to 100 µs.
    LifeTo100Us,
    /// Blocks that lived for more than 100 µs, up to 1 ms.
    LifeTo1Ms,
    /// Blocks that lived for more than 1 ms, up to 100 ms.
    LifeTo100Ms,
    /// Blocks that lived for more than 100 ms, up to 10 s.
    LifeTo10S,
    /// Blocks that were freed or resized after more than 10 s.
    LifeOver10S,
    /// Free bytes in resident pages that are mostly free, and that live blocks keep from the system.
    KeptBytes,
    /// Bytes alive in pages that have never been touched.
    UntouchedBytes,
    /// Blocks alive that nothing reaches, if the heap was scanned.
    LostBlocks,
    /// Bytes alive that nothing reaches, if the heap was scanned.
    LostBytes,
    /// In a page, the bytes alive by their holder.
    HeldBytes,
    /// In a page, the bytes at the peak by their holder.
    HeldPeakBytes,
}

/// How a metric's numbers are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// A plain number.
    Count,
    /// A size.
    Bytes,
    /// A time.
    Nanoseconds,
    /// A number with decimals, times a million.
    Millionths,
}

/// How a metric's values in two steps of time make its value for both.
#[derive(Clone, Copy, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
pub enum Joining {
    /// The two values are added.
    Sum,
    /// The later step's value counts.
    Later,
    /// The value counts whose step has the higher total of [`Metric::PeakBytes`].
    AtPeak,
}

/// What stackspy's own crates need of a metric. `stackspy` does not export it.
pub trait MetricInternals: Sized {
    /// The size classes in rising order, each with its largest size.
    const SIZE_CLASSES: [(Self, u64); 8];

    /// The classes of lifetime in rising order, each with its longest in nanoseconds.
    const LIFETIMES: [(Self, u64); 6];

    /// The words for all metrics in saved files and on the command line, in the enum's order.
    const NAMES: [(&str, Self); 34];

    /// The metric's word in files.
    fn name(self) -> &'static str;

    /// The metric with this word.
    fn named(name: &str) -> Option<Self>;

    /// The metric's heading in reports.
    fn title(self) -> &'static str;

    /// How the metric's numbers are written.
    fn unit(self) -> Unit;

    /// Whether the metric tells of one moment, and so does not grow with the work's iterations.
    fn is_level(&self) -> bool;

    /// The metric that a table of allocations shows beside this one.
    fn companion(self) -> Self;

    /// Whether a time axis has the metric.
    fn is_on_time_axis(&self) -> bool;

    /// How the metric's values add up over time.
    fn joining(self) -> Joining;
}

#[doc(hidden)]
impl MetricInternals for Metric {
    const SIZE_CLASSES: [(Self, u64); 8] = [
        (Self::SizeTo16, 16),
        (Self::SizeTo64, 64),
        (Self::SizeTo256, 256),
        (Self::SizeTo1KiB, 1 << 10),
        (Self::SizeTo4KiB, 4 << 10),
        (Self::SizeTo64KiB, 64 << 10),
        (Self::SizeTo1MiB, 1 << 20),
        (Self::SizeOver1MiB, u64::MAX),
    ];

    const LIFETIMES: [(Self, u64); 6] = [
        (Self::LifeTo10Us, 10_000),
        (Self::LifeTo100Us, 100_000),
        (Self::LifeTo1Ms, 1_000_000),
        (Self::LifeTo100Ms, 100_000_000),
        (Self::LifeTo10S, 10_000_000_000),
        (Self::LifeOver10S, u64::MAX),
    ];

    const NAMES: [(&str, Self); 34] = [
        ("samples", Self::Samples),
        ("nanoseconds", Self::Nanoseconds),
        ("allocations", Self::Allocations),
        ("bytes", Self::Bytes),
        ("reallocations", Self::Reallocations),
        ("executions", Self::Executions),
        ("live_blocks", Self::LiveBlocks),
        ("live_bytes", Self::LiveBytes),
        ("peak_blocks", Self::PeakBlocks),
        ("peak_bytes", Self::PeakBytes),
        ("waits", Self::Waits),
        ("tasks", Self::Tasks),
        ("temporary", Self::Temporary),
        ("size_to_16", Self::SizeTo16),
        ("size_to_64", Self::SizeTo64),
        ("size_to_256", Self::SizeTo256),
        ("size_to_1kib", Self::SizeTo1KiB),
        ("size_to_4kib", Self::SizeTo4KiB),
        ("size_to_64kib", Self::SizeTo64KiB),
        ("size_to_1mib", Self::SizeTo1MiB),
        ("size_over_1mib", Self::SizeOver1MiB),
        ("millionths", Self::Millionths),
        ("life_to_10us", Self::LifeTo10Us),
        ("life_to_100us", Self::LifeTo100Us),
        ("life_to_1ms", Self::LifeTo1Ms),
        ("life_to_100ms", Self::LifeTo100Ms),
        ("life_to_10s", Self::LifeTo10S),
        ("life_over_10s", Self::LifeOver10S),
        ("kept_bytes", Self::KeptBytes),
        ("untouched_bytes", Self::UntouchedBytes),
        ("lost_blocks", Self::LostBlocks),
        ("lost_bytes", Self::LostBytes),
        ("held_bytes", Self::HeldBytes),
        ("held_peak_bytes", Self::HeldPeakBytes),
    ];

    fn name(self) -> &'static str {
        Self::NAMES[self as usize].0
    }

    fn named(name: &str) -> Option<Self> {
        Self::NAMES.iter().find(|(known, _)| *known == name).map(|&(_, metric)| metric)
    }

    fn unit(self) -> Unit {
        match self {
            Self::Nanoseconds => Unit::Nanoseconds,
            Self::Bytes | Self::LiveBytes | Self::PeakBytes => Unit::Bytes,
            Self::KeptBytes | Self::UntouchedBytes | Self::LostBytes => Unit::Bytes,
            Self::HeldBytes | Self::HeldPeakBytes => Unit::Bytes,
            Self::Millionths => Unit::Millionths,
            _ => Unit::Count,
        }
    }

    fn is_level(&self) -> bool {
        self.joining() != Joining::Sum
    }

    fn companion(self) -> Self {
        match self {
            Self::PeakBytes => Self::PeakBlocks,
            Self::PeakBlocks => Self::PeakBytes,
            Self::LiveBytes | Self::KeptBytes | Self::UntouchedBytes => Self::LiveBlocks,
            Self::LostBytes => Self::LostBlocks,
            Self::LostBlocks => Self::LostBytes,
            Self::LiveBlocks => Self::LiveBytes,
            Self::Allocations => Self::Bytes,
            _ => Self::Allocations,
        }
    }

    fn is_on_time_axis(&self) -> bool {
        self.is_level()
            || matches!(
                self,
                Self::Bytes | Self::Allocations | Self::Nanoseconds | Self::Samples | Self::Waits
            )
    }

    fn joining(self) -> Joining {
        match self {
            Self::LiveBlocks | Self::LiveBytes | Self::Tasks => Joining::Later,
            Self::PeakBlocks | Self::PeakBytes => Joining::AtPeak,
            _ => Joining::Sum,
        }
    }

    fn title(self) -> &'static str {
        match self {
            Self::Samples => "Samples",
            Self::Nanoseconds => "Time",
            Self::Allocations => "Instances",
            Self::Bytes => "Bytes",
            Self::Reallocations => "Reallocations",
            Self::Executions => "Executions",
            Self::LiveBlocks => "Blocks alive",
            Self::LiveBytes => "Bytes alive",
            Self::PeakBlocks => "Blocks at the peak",
            Self::PeakBytes => "Bytes at the peak",
            Self::Waits => "Waits",
            Self::Tasks => "Tasks alive",
            Self::Temporary => "Temporary",
            Self::SizeTo16 => "≤16 B",
            Self::SizeTo64 => "≤64 B",
            Self::SizeTo256 => "≤256 B",
            Self::SizeTo1KiB => "≤1 KiB",
            Self::SizeTo4KiB => "≤4 KiB",
            Self::SizeTo64KiB => "≤64 KiB",
            Self::SizeTo1MiB => "≤1 MiB",
            Self::SizeOver1MiB => ">1 MiB",
            Self::Millionths => "Weight",
            Self::LifeTo10Us => "≤10 µs",
            Self::LifeTo100Us => "≤100 µs",
            Self::LifeTo1Ms => "≤1 ms",
            Self::LifeTo100Ms => "≤100 ms",
            Self::LifeTo10S => "≤10 s",
            Self::LifeOver10S => ">10 s",
            Self::KeptBytes => "Bytes kept resident",
            Self::UntouchedBytes => "Bytes never touched",
            Self::LostBlocks => "Blocks lost",
            Self::LostBytes => "Bytes lost",
            Self::HeldBytes => "Bytes alive by holder",
            Self::HeldPeakBytes => "Bytes at the peak by holder",
        }
    }
}

/// A number for each metric, and then for each of a file's [columns](crate::Columns). Trailing zeros take no room.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Values(Vec<u64>);

impl Values {
    /// The number for `metric`.
    pub fn get(&self, metric: Metric) -> u64 {
        self.0.get(metric as usize).copied().unwrap_or(0)
    }

    /// Adds to the number for `metric`.
    pub fn add(&mut self, metric: Metric, amount: u64) {
        self.add_at(metric as usize, amount);
    }

    /// The numbers of a file's columns.
    pub fn of_columns(amounts: impl IntoIterator<Item = u64>) -> Self {
        let mut values = Self::default();
        (Metric::NAMES.len()..)
            .zip(amounts)
            .for_each(|(index, amount)| values.add_at(index, amount));
        values.0.shrink_to_fit();
        values
    }

    /// The number in a file's column.
    pub fn column(&self, index: usize) -> u64 {
        self.0.get(Metric::NAMES.len() + index).copied().unwrap_or(0)
    }

    pub(crate) fn keep_only_columns(&mut self) {
        *self = Self::of_columns(self.0.iter().copied().skip(Metric::NAMES.len()));
    }

    /// The memory that the numbers take.
    pub fn bytes(&self) -> usize {
        self.0.capacity() * size_of::<u64>()
    }

    /// Whether every number is zero.
    pub fn is_zero(&self) -> bool {
        self.0.is_empty()
    }

    /// These numbers, with 0 for each of `metrics`.
    #[must_use]
    pub fn without(&self, metrics: &[Metric]) -> Self {
        let kept = Metric::NAMES.into_iter().filter(|(_, metric)| !metrics.contains(metric));
        kept.map(|(_, metric)| (metric, self.get(metric))).collect()
    }

    fn add_at(&mut self, index: usize, amount: u64) {
        if amount != 0 {
            if self.0.len() <= index {
                self.0.resize(index + 1, 0);
            }
            self.0[index] = self.0[index].saturating_add(amount);
        }
    }
}

impl AddAssign<&Values> for Values {
    fn add_assign(&mut self, other: &Values) {
        for (index, &amount) in other.0.iter().enumerate().rev() {
            self.add_at(index, amount);
        }
    }
}

impl FromIterator<(Metric, u64)> for Values {
    fn from_iter<I: IntoIterator<Item = (Metric, u64)>>(amounts: I) -> Self {
        let mut values = Self::default();
        amounts.into_iter().for_each(|(metric, amount)| values.add(metric, amount));
        values
    }
}

impl<'a> std::iter::Sum<&'a Values> for Values {
    fn sum<I: Iterator<Item = &'a Values>>(all: I) -> Self {
        let mut sum = Self::default();
        all.for_each(|values| sum += values);
        sum
    }
}
