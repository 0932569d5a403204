//! Finds what the slowest wrapped futures waited for, and what the usual ones did.

use std::collections::BTreeMap;
use std::ops::Range;

use stackspy_model::latencies::LatencyClass;
use stackspy_model::{Recording, SaturatingSum};

use super::places::{Place, Places};

/// The mean of some futures, in nanoseconds.
#[derive(Default)]
pub(crate) struct MeanEntry {
    pub(crate) elapsed: f64,
    /// The time at each place. Waits for the runtime have no frame.
    pub(crate) waits: BTreeMap<Place, f64>,
}

pub(crate) struct Latencies {
    /// How many futures have ended.
    pub(crate) count: u64,
    /// How many of them are the slowest 1%.
    pub(crate) slow_count: u64,
    pub(crate) slow: MeanEntry,
    /// The mean of the futures around the median.
    pub(crate) usual: MeanEntry,
}

/// The classes of the futures that a report is about, quickest first: those that have entered the label
/// which it is split by, or else any label. Of those, the outermost count.
fn classes(recording: &Recording) -> Vec<&LatencyClass> {
    let enters = |class: &LatencyClass| match &recording.presentation.by_label {
        Some(key) => class.key.enters(key),
        None => class.key.labels != class.key.outer,
    };
    let mut classes = Vec::from_iter(recording.latencies.classes.iter().filter(|it| it.count > 0));
    if classes.iter().any(|class| enters(class)) {
        classes.retain(|class| enters(class));
    }
    let outermost = classes.iter().map(|class| class.depth).min();
    classes.retain(|class| Some(class.depth) == outermost);
    classes.sort_by_key(|class| class.total_ns / class.count);
    classes
}

/// The mean of the futures with these ranks. A class counts with the part of it that has them.
fn mean_of(classes: &[&LatencyClass], ranks: Range<u64>, places: &Places) -> MeanEntry {
    let (mut mean, mut first_rank) = (MeanEntry::default(), 0u64);
    for class in classes {
        let end = first_rank.saturating_add(class.count);
        let taken = end.min(ranks.end).saturating_sub(first_rank.max(ranks.start));
        first_rank = end;
        if taken == 0 {
            continue;
        }
        let factor = taken as f64 / class.count as f64 / (ranks.end - ranks.start) as f64;
        mean.elapsed += class.total_ns as f64 * factor;
        for wait in &class.waits {
            let (mut place, _) =
                places.of(&places.recording().latencies.stacks[wait.stack], wait.wait);
            if place.is_of_runtime() {
                (place.frame, place.awaited) = (None, String::new());
            }
            *mean.waits.entry(place).or_default() += wait.total_ns as f64 * factor;
        }
    }
    mean
}

/// `None` if no future has ended, or the recording does not tell.
pub(crate) fn of(places: &Places) -> Option<Latencies> {
    let classes = classes(places.recording());
    let count =
        Some(classes.iter().map(|class| class.count).saturating_sum()).filter(|&it| it > 0)?;
    let (slow_count, middle, reach) = (count.div_ceil(100), (count - 1) / 2, count / 200);
    Some(Latencies {
        count,
        slow_count,
        slow: mean_of(&classes, count - slow_count..count, places),
        usual: mean_of(&classes, middle - reach..middle + reach + 1, places),
    })
}
