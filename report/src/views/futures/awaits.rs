//! Sums the time that wrapped futures were suspended, by place.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use stackspy_model::{FrameId, Metric, Values, WaitKind};

use super::places::{Place, Places};

/// The waits at one place.
#[derive(Default)]
pub(crate) struct Waits {
    pub(crate) values: Values,
    /// The weight by the user's next frame.
    pub(crate) callers: Vec<(FrameId, u64)>,
}

#[derive(Default)]
pub(crate) struct Awaits {
    /// The places, heaviest first.
    pub(crate) places: Vec<(Place, Waits)>,
    /// The waits between a wake and the next poll, and those of futures that made way for others.
    pub(crate) for_worker: Values,
    /// The waits between wrapping and the first poll.
    pub(crate) for_first_poll: Values,
}

pub(crate) fn of(places: &Places) -> Awaits {
    let metric = places.recording().metric();
    let (mut awaits, mut by_place) = (Awaits::default(), BTreeMap::<_, Waits>::new());
    for (sample, _) in places.selector.exported() {
        if sample.values.get(Metric::Waits) == 0 && sample.values.get(Metric::Nanoseconds) == 0 {
            continue;
        }
        let (place, caller) = places.of(&sample.stack, sample.wait);
        match place.kind {
            WaitKind::Worker => awaits.for_worker += &sample.values,
            WaitKind::FirstPoll => awaits.for_first_poll += &sample.values,
            _ => {
                let waits = by_place.entry(place).or_default();
                waits.values += &sample.values;
                waits.callers.extend(caller.map(|caller| (caller, sample.values.get(metric))));
            }
        }
    }
    awaits.places = Vec::from_iter(by_place);
    awaits.places.sort_by_key(|(_, waits)| Reverse(waits.values.get(metric)));
    awaits
}
