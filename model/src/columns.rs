//! The columns of a pprof file whose sample types are not those of an instrument of ours.

use crate::Metric;

/// One sample type, as its file names it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Column {
    /// What is measured, such as `delay`.
    pub name: String,
    /// The unit, such as `nanoseconds`.
    pub unit: String,
}

/// The units that can be converted, in the singular, each with its size in a metric's unit.
const UNITS: [(&[&str], Metric, u64); 12] = [
    (&["nanosecond", "ns"], Metric::Nanoseconds, 1),
    (&["microsecond", "us", "µs", "μs"], Metric::Nanoseconds, 1000),
    (&["millisecond", "ms"], Metric::Nanoseconds, 1_000_000),
    (&["second", "sec", "s"], Metric::Nanoseconds, 1_000_000_000),
    (&["minute", "min"], Metric::Nanoseconds, 60_000_000_000),
    (&["hour", "hr"], Metric::Nanoseconds, 3_600_000_000_000),
    (&["byte", "b"], Metric::Bytes, 1),
    (&["kilobyte", "kbyte", "kb"], Metric::Bytes, 1 << 10),
    (&["megabyte", "mbyte", "mb"], Metric::Bytes, 1 << 20),
    (&["gigabyte", "gbyte", "gb"], Metric::Bytes, 1 << 30),
    (&["count", ""], Metric::Samples, 1),
    (&["millionth"], Metric::Millionths, 1),
];

impl Column {
    /// The metric whose numbers are written as this column's are, and the size of the column's unit
    /// in it. `None` for a unit that is not known.
    pub(crate) fn conversion(&self) -> Option<(Metric, u64)> {
        let unit = self.unit.to_lowercase();
        let is_unit = |name: &&str| unit == *name || unit.strip_suffix('s') == Some(name);
        let (_, metric, size) = UNITS.iter().find(|(names, ..)| names.iter().any(is_unit))?;
        Some((*metric, *size))
    }

    /// What reports call the column. It has the unit, unless the numbers show that.
    pub fn title(&self) -> String {
        match self.conversion() {
            Some(_) => self.name.clone(),
            None => format!("{} ({})", self.name, self.unit),
        }
    }

    /// What this column's values must be multiplied by for `other`'s unit, and `other`'s for this
    /// one's. The coarser unit is converted, so one of the two is 1. `None` for unlike columns.
    pub fn factors_beside(&self, other: &Self) -> Option<[u64; 2]> {
        match self.conversion().zip(other.conversion()) {
            _ if self.name != other.name => None,
            Some(((metric, own), (its_metric, its))) if metric == its_metric => {
                Some([own, its].map(|size| size / own.min(its)))
            }
            _ => (self.unit == other.unit).then_some([1, 1]),
        }
    }
}

impl std::fmt::Display for Column {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.name, self.unit)
    }
}

/// A file's columns. Each stack [keeps](crate::Values::column) its values in all of them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Columns {
    /// The columns, in the file's order.
    pub all: Vec<Column>,
    /// The index of the column that reports show.
    pub chosen: usize,
}

impl Columns {
    /// The column that reports show; `None` in a recording of any other kind.
    pub fn shown(&self) -> Option<&Column> {
        self.all.get(self.chosen)
    }

    /// The names and units, as a list for a message.
    pub fn list(&self) -> String {
        Vec::from_iter(self.all.iter().map(Column::to_string)).join(", ")
    }
}
