//! Sums the time that threads were blocked, by the user's frame and the kind of wait.

mod idle;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use stackspy_model::{FrameId, Owner, StackTraceEntry, WaitKind};

pub(crate) use self::idle::Idleness;
use super::idiom;
use super::selector::Selector;

/// The waits of one kind at one place.
#[derive(Default)]
pub(crate) struct WaitPlace<'a> {
    pub(crate) weight: u64,
    /// The indices of the place's samples.
    pub(crate) samples: Vec<usize>,
    /// The weight by what was called at the place.
    pub(crate) callees: BTreeMap<String, u64>,
    /// The weight by the user's next frame.
    pub(crate) callers: Vec<(&'a StackTraceEntry, u64)>,
}

pub(crate) struct Blocked<'a> {
    /// The places, heaviest first.
    pub(crate) places: Vec<(WaitKind, FrameId, WaitPlace<'a>)>,
    /// The weight of threads that waited for work.
    pub(crate) idle: u64,
}

pub(crate) fn of<'a>(selector: &Selector<'a>) -> Blocked<'a> {
    let recording = selector.recording;
    let is_users = |id: FrameId| *selector.owner(id) == Owner::User;
    let idleness = Idleness::new(selector);
    let same_entry = recording.classes(|frame| frame);
    let (mut places, mut idle) = (BTreeMap::<_, WaitPlace>::new(), 0u64);
    for (index, visible) in selector.exported_indices() {
        let sample = &recording.samples[index];
        let (Some(kind), Some(&innermost)) = (sample.wait, visible.first()) else { continue };
        let time = sample.values.get(recording.metric());
        if idleness.is_idle(sample) {
            idle = idle.saturating_add(time);
            continue;
        }
        let mut users = visible.iter().copied().filter(|&id| is_users(id));
        let site = users.next().unwrap_or(innermost);
        let place = places.entry((kind, same_entry[site as usize])).or_default();
        place.weight = place.weight.saturating_add(time);
        place.samples.push(index);
        place.callers.extend(users.next().map(|caller| (recording.frame(caller), time)));
        let inside = &sample.stack[..sample.stack.iter().position(|&id| id == site).unwrap_or(0)];
        if let Some(callee) =
            idiom::callee(inside.iter().map(|&id| (recording.frame(id), selector.path(id))))
        {
            let sum = place.callees.entry(callee).or_default();
            *sum = sum.saturating_add(time);
        }
    }
    let places = places.into_iter().map(|((kind, site), place)| (kind, site, place));
    let mut places: Vec<_> = places.collect();
    places.sort_by_key(|(_, _, place)| Reverse(place.weight));
    Blocked { places, idle }
}
