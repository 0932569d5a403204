//! Writes numbers for people, scaled down when their column is narrow.

use std::fmt;

use stackspy_model::internals::MetricInternals;
use stackspy_model::{Metric, Unit};

/// A number with its unit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    /// A count, with thousands separated.
    Count(u64),
    /// A size in binary units.
    Bytes(u64),
    /// A time.
    Nanoseconds(u64),
    /// A value that may have decimals, in the unit of this metric.
    Decimal(Metric, f64),
    /// A part and its whole, as a percentage.
    Share(u64, u64),
    /// An empty cell.
    Blank,
}

const BINARY_STEP: u32 = 1024;
const DECIMAL_STEP: u32 = 1000;
const BYTE_UNITS: [&str; 7] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
const TIME_UNITS: [&str; 4] = ["ns", "µs", "ms", "s"];

/// The decimals of a number that has room, in the unit with this index and name.
fn usual_decimals(index: usize, unit: &str) -> usize {
    match (index, unit) {
        (0, _) => 0,
        // Most of a profile's rows are near its total, and a tenth of a second hides them.
        (_, "s") => 2,
        _ => 1,
    }
}

/// How numbers of one unit are written, for a page that has to write sums of its own.
#[cfg(feature = "html")]
#[derive(serde::Serialize)]
pub(crate) struct Scale {
    /// The factor from one unit to the next; `None` for a count.
    step: Option<u32>,
    /// The suffix and the decimals of each unit.
    units: Vec<(String, usize)>,
}

#[cfg(feature = "html")]
impl Scale {
    pub(crate) fn of(unit: Unit) -> Self {
        let (step, names): (u32, &[&str]) = match unit {
            Unit::Count | Unit::Millionths => {
                return Self { step: None, units: vec![(String::new(), 0)] };
            }
            Unit::Bytes => (BINARY_STEP, &BYTE_UNITS),
            Unit::Nanoseconds => (DECIMAL_STEP, &TIME_UNITS),
        };
        let units = names.iter().enumerate();
        let units = units.map(|(index, name)| (format!(" {name}"), usual_decimals(index, name)));
        Self { step: Some(step), units: units.collect() }
    }
}

impl Number {
    /// A value in its metric's unit.
    pub fn of(metric: Metric, value: u64) -> Self {
        match metric.unit() {
            Unit::Count => Self::Count(value),
            Unit::Bytes => Self::Bytes(value),
            Unit::Nanoseconds => Self::Nanoseconds(value),
            Unit::Millionths => Self::Decimal(metric, value as f64),
        }
    }

    /// A time.
    pub fn of_time(time: std::time::Duration) -> Self {
        Self::Nanoseconds(time.as_nanos().try_into().unwrap_or(u64::MAX))
    }

    /// A decimal as it is printed while it is below 1,000, or else the whole number that stands for
    /// it.
    fn small_or_whole(metric: Metric, value: f64, gap: &str) -> Result<String, Self> {
        let (metric, value, unit) = match metric.unit() {
            Unit::Millionths => (Metric::Samples, value / 1e6, String::new()),
            Unit::Count => (metric, value, String::new()),
            Unit::Bytes => (metric, value, format!("{gap}B")),
            Unit::Nanoseconds => (metric, value, format!("{gap}ns")),
        };
        if value >= 1000.0 {
            return Err(Self::of(metric, value.round() as u64));
        }
        // The decimals give at least three significant digits.
        let decimals = (2.0 - value.log10().floor()).clamp(2.0, 9.0) as usize;
        let digits = format!("{value:.decimals$}");
        Ok(format!("{}{unit}", digits.trim_end_matches('0').trim_end_matches('.')))
    }

    /// `1 site` or `2,000 sites`.
    pub fn counted(count: u64, noun: &str) -> String {
        format!("{} {noun}{}", Self::Count(count), if count == 1 { "" } else { "s" })
    }

    /// The most exact form that fits `width`, or `#` signs: a cut number would mislead.
    pub(crate) fn within(self, width: usize) -> String {
        let mut forms = [self.to_string(), self.scaled(1, ""), self.scaled(0, "")].into_iter();
        forms.find(|form| form.chars().count() <= width).unwrap_or_else(|| "#".repeat(width))
    }

    fn scaled(self, decimals: usize, gap: &str) -> String {
        let (value, step, units): (u64, u32, &[&str]) = match self {
            Self::Count(count) => (count, DECIMAL_STEP, &["", "k", "M", "G", "T", "P", "E"]),
            Self::Bytes(bytes) if gap.is_empty() => {
                (bytes, BINARY_STEP, &["B", "K", "M", "G", "T", "P", "E"])
            }
            Self::Bytes(bytes) => (bytes, BINARY_STEP, &BYTE_UNITS),
            Self::Nanoseconds(time) => (time, DECIMAL_STEP, &TIME_UNITS),
            Self::Share(part, whole) => {
                return format!("{:.decimals$}%", part as f64 * 100.0 / whole.max(1) as f64);
            }
            Self::Decimal(metric, value) => {
                return Self::small_or_whole(metric, value, gap)
                    .unwrap_or_else(|whole| whole.scaled(decimals, gap));
            }
            Self::Blank => return String::new(),
        };
        let (mut value, step, mut unit) = (value as f64, f64::from(step), 0);
        while value >= step - 0.05 && unit + 1 < units.len() {
            value /= step;
            unit += 1;
        }
        let usual = usual_decimals(unit, units[unit]);
        let decimals = if gap.is_empty() { usual.min(decimals) } else { usual };
        format!("{value:.decimals$}{gap}{}", units[unit])
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Self::Decimal(metric, value) = *self
            && let Err(whole) = Self::small_or_whole(metric, value, " ")
        {
            return whole.fmt(f);
        }
        let Self::Count(count) = self else { return f.pad(&self.scaled(1, " ")) };
        let digits = count.to_string();
        let mut grouped = String::new();
        for (at, digit) in digits.char_indices() {
            if at > 0 && (digits.len() - at).is_multiple_of(3) {
                grouped.push(',');
            }
            grouped.push(digit);
        }
        f.pad(&grouped)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_too_wide_is_scaled_and_never_cut() {
        let forms = [9, 8, 3, 1].map(|width| Number::Count(1_130_498).within(width));
        assert_eq!(forms, ["1,130,498", "1.1M", "1M", "#"]);
        let forms = [9, 6, 4].map(|width| Number::Bytes(1_018_266).within(width));
        assert_eq!(forms, ["994.4 KiB", "994.4K", "994K"]);
        assert_eq!(Number::Nanoseconds(999_990).to_string(), "1.0 ms");
    }

    #[test]
    fn a_decimal_keeps_three_digits_and_no_trailing_zero() {
        let text = |metric, value| Number::Decimal(metric, value).to_string();
        let counts =
            [0.0, 0.001234, 2.5, 100.0, 12_345.6].map(|value| text(Metric::Allocations, value));
        assert_eq!(counts, ["0", "0.00123", "2.5", "100", "12,346"]);
        assert_eq!([12.5, 2048.0].map(|value| text(Metric::Bytes, value)), ["12.5 B", "2.0 KiB"]);
        assert_eq!(Number::of(Metric::Millionths, 450_000).to_string(), "0.45");
    }
}
