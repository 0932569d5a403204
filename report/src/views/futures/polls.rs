//! Sums the long polls by the user's function, and by what that was doing.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use stackspy_model::labels::LabelSet;
use stackspy_model::polls::{LongPolls, PollTimes};
use stackspy_model::{FrameId, WaitKind, path};

use super::places::Places;
use crate::views::idiom;

/// The functions that hand a worker's other tasks to another thread before they block.
const HAND_OVERS: [&str; 3] = [
    "tokio::task::blocking::block_in_place",
    "tokio::runtime::scheduler::multi_thread::worker::block_in_place",
    "tokio::runtime::context::runtime_mt::exit_runtime",
];

/// The long polls in one function.
#[derive(Default)]
pub(crate) struct PollPlace {
    /// What the thread was blocked on; `None` if it was computing.
    pub(crate) wait: Option<WaitKind>,
    pub(crate) times: PollTimes,
    /// The time by the function's line, by what it has called, by its caller, and by the labels.
    pub(crate) lines: BTreeMap<FrameId, u64>,
    pub(crate) callees: BTreeMap<String, u64>,
    pub(crate) callers: Vec<(FrameId, u64)>,
    pub(crate) labels: BTreeMap<LabelSet, u64>,
}

/// The key that has the greatest sum.
pub(crate) fn heaviest<K>(sums: &BTreeMap<K, u64>) -> Option<&K> {
    sums.iter().max_by_key(|(_, sum)| **sum).map(|(key, _)| key)
}

fn add<K: Ord>(sums: &mut BTreeMap<K, u64>, key: K, time: u64) {
    let sum = sums.entry(key).or_default();
    *sum = sum.saturating_add(time);
}

/// The places, the one with the longest poll first.
pub(crate) fn of(places: &Places) -> Vec<PollPlace> {
    let (recording, selector) = (places.recording(), places.selector);
    let mut by_function = BTreeMap::<_, PollPlace>::new();
    let long = recording.polls.iter().flat_map(|polls| &polls.long);
    for LongPolls { stack, labels, wait, times, .. } in long {
        if stack.iter().any(|&id| places.has_any(id, &HAND_OVERS)) {
            continue;
        }
        // The user's frames outside the task, such as `main`, have no part in its poll.
        let is_task = |&id: &FrameId| places.has_any(id, &["tokio::runtime::task::raw::poll"]);
        let stack = &stack[..stack.iter().position(is_task).map_or(stack.len(), |at| at + 1)];
        let users = places.users_frames(stack);
        let innermost = || selector.visible(stack).first().map(|&id| (0, id));
        let Some((at, frame)) = users.first().copied().or_else(innermost) else { continue };
        let function = |id: FrameId| path::without_closures(selector.path(id));
        let place = by_function.entry((*wait, function(frame))).or_default();
        place.wait = *wait;
        place.times.add(times);
        add(&mut place.lines, frame, times.total_ns);
        add(&mut place.labels, labels.clone(), times.total_ns);
        let inside = stack[..at].iter().map(|&id| (recording.frame(id), selector.path(id)));
        idiom::callee(inside)
            .into_iter()
            .for_each(|it| add(&mut place.callees, it, times.total_ns));
        let caller = users.iter().find(|&&(_, id)| function(id) != function(frame));
        place.callers.extend(caller.map(|&(_, id)| (id, times.total_ns)));
    }
    let mut all = Vec::from_iter(by_function.into_values());
    all.sort_by_key(|place| Reverse(place.times.longest_ns));
    all
}
