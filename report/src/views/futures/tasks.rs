//! Counts the wrapped futures that are alive, by where they were wrapped and where they wait.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use stackspy_model::{FrameId, Metric, Recording, Sample, SaturatingSum};

use super::places::{Place, Places};
use crate::views::growth::{self, FEWEST_STEPS, Verdict};

/// Growth is judged in these parts of a future, since its rates are whole numbers.
const PARTS_OF_FUTURE: u64 = 1_000_000;

/// Fewer futures than this come and go by chance.
const LEAST_TELLING_GAIN: u64 = 4;

pub(crate) struct TaskGroup {
    pub(crate) wrapped_at: Option<FrameId>,
    pub(crate) place: Place,
    pub(crate) alive: u64,
    /// The age of the oldest future; 0 if it is not known.
    pub(crate) oldest_ns: u64,
    /// The number of futures at the end of each step.
    pub(crate) series: Vec<u64>,
    /// The verdict on the number, if that keeps growing or may do so.
    pub(crate) verdict: Option<Verdict>,
    /// How many more there are each second, if the number keeps growing.
    pub(crate) rate: f64,
}

/// The groups that have a future alive. Those that keep growing come first, and then the largest.
pub(crate) fn of(places: &Places) -> Vec<TaskGroup> {
    let mut by_place = BTreeMap::<_, Vec<&Sample>>::new();
    for (sample, _) in places.selector.exported() {
        let mut values = sample.history.iter().map(|(_, values)| values).chain([&sample.values]);
        if values.any(|values| values.get(Metric::Tasks) > 0) {
            let (place, _) = places.of(&sample.stack, sample.wait);
            by_place.entry((places.wrap_site(&sample.stack), place)).or_default().push(sample);
        }
    }
    let group = |((wrapped_at, place), samples): (_, Vec<&Sample>)| {
        let series = places.recording().series(samples.iter().copied(), Metric::Tasks);
        let (verdict, rate) = growth_of(&series, places.recording()).unzip();
        TaskGroup {
            wrapped_at,
            place,
            alive: samples.iter().map(|it| it.values.get(Metric::Tasks)).saturating_sum(),
            oldest_ns: samples.iter().map(|sample| sample.oldest_ns).max().unwrap_or(0),
            series,
            verdict,
            rate: rate.unwrap_or(0.0),
        }
    };
    let mut groups = Vec::from_iter(by_place.into_iter().map(group).filter(|it| it.alive > 0));
    groups.sort_by_key(|group| Reverse((group.rate > 0.0, group.alive)));
    groups
}

fn growth_of(series: &[u64], recording: &Recording) -> Option<(Verdict, f64)> {
    let parts = Vec::from_iter(series.iter().map(|count| count.saturating_mul(PARTS_OF_FUTURE)));
    let growth =
        (parts.len() >= FEWEST_STEPS).then(|| growth::of(&parts, recording.steps(), None))?;
    match growth.verdict {
        Verdict::Growing { .. } => {
            Some((growth.verdict, growth.rate as f64 / PARTS_OF_FUTURE as f64))
        }
        Verdict::Unclear(_) if growth.gained >= LEAST_TELLING_GAIN * PARTS_OF_FUTURE => {
            Some((growth.verdict, 0.0))
        }
        _ => None,
    }
}
