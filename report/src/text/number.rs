//! Writes numbers for people, scaled down when their column is narrow.

use std::fmt;

use crate::Metric;
use crate::model::metric::Unit;

/// A number with its unit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    /// A count, with thousands separated.
    Count(u64),
    /// A size in binary units.
    Bytes(u64),
    /// A time.
    Nanoseconds(u64),
    /// A part and its whole, as a percentage.
    Share(u64, u64),
    /// An empty cell.
    Blank,
}

impl Number {
    /// A value in its metric's unit.
    pub fn of(metric: Metric, value: u64) -> Self {
        match metric.unit() {
            Unit::Count => Self::Count(value),
            Unit::Bytes => Self::Bytes(value),
            Unit::Nanoseconds => Self::Nanoseconds(value),
        }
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
        let (value, step, units): (u64, f64, &[&str]) = match self {
            Self::Count(count) => (count, 1000.0, &["", "k", "M", "G", "T", "P", "E"]),
            Self::Bytes(bytes) if gap.is_empty() => {
                (bytes, 1024.0, &["B", "K", "M", "G", "T", "P", "E"])
            }
            Self::Bytes(bytes) => (bytes, 1024.0, &["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"]),
            Self::Nanoseconds(time) => (time, 1000.0, &["ns", "µs", "ms", "s"]),
            Self::Share(part, whole) => {
                return format!("{:.decimals$}%", part as f64 * 100.0 / whole.max(1) as f64);
            }
            Self::Blank => return String::new(),
        };
        let (mut value, mut unit) = (value as f64, 0);
        while value >= step - 0.05 && unit + 1 < units.len() {
            value /= step;
            unit += 1;
        }
        let decimals = match (unit, units[unit]) {
            (0, _) => 0,
            // Most of a profile's rows are near its total, and a tenth of a second hides them.
            (_, "s") if !gap.is_empty() => 2,
            _ => decimals,
        };
        format!("{value:.decimals$}{gap}{}", units[unit])
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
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
}
