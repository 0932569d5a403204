//! Sums a recording's weight per function and per call path.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use hashbrown::HashMap;
use stackspy_process::Unrecorded;

use crate::internals::EntryInternals;
use crate::model::{FrameId, Recording};
use crate::views::selector::Selector;
use crate::{SourceSection, StackTraceEntry};

/// A function in a profile's histogram, or a call in its call tree.
///
/// Weights are nanoseconds for samples, executions for traces and bytes for allocations.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProfileRow {
    entry: StackTraceEntry,
    thread: Option<Arc<str>>,
    depth: usize,
    total: u64,
    own: u64,
    pub(crate) tiers: Unrecorded<BTreeMap<u8, u64>>,
}

impl ProfileRow {
    /// The function. A native one's section is its heaviest line.
    pub fn entry(&self) -> &StackTraceEntry {
        &self.entry
    }

    /// The thread's name, in a profile that is split by thread.
    pub fn thread(&self) -> Option<&str> {
        self.thread.as_deref()
    }

    /// The number of callers above it in the call tree; 0 in the histogram.
    pub fn depth(&self) -> usize {
        self.depth
    }

    /// The weight of the function and all that it called. Recursion counts once.
    pub fn total_weight(&self) -> u64 {
        self.total
    }

    /// The weight of the function alone, with the hidden frames that it called.
    pub fn self_weight(&self) -> u64 {
        self.own
    }

    /// The part of the total weight for which the function is known to have been in this tier.
    pub fn tier_weight(&self, tier: u8) -> u64 {
        self.tiers.get(&tier).copied().unwrap_or(0)
    }
}

/// A row in the making.
#[derive(Default)]
struct Sum {
    /// Weight by the frames that stand for the function: they differ in line or tier.
    frames: Vec<(FrameId, u64)>,
    total: u64,
    own: u64,
}

impl Sum {
    fn add(&mut self, frame: FrameId, weight: u64) {
        self.total = self.total.saturating_add(weight);
        match self.frames.iter_mut().find(|(known, _)| *known == frame) {
            Some((_, sum)) => *sum = sum.saturating_add(weight),
            None => self.frames.push((frame, weight)),
        }
    }

    fn row(&self, recording: &Recording, thread: &Option<Arc<str>>, depth: usize) -> ProfileRow {
        let mut tiers = BTreeMap::new();
        for &(id, weight) in &self.frames {
            if let Some(tier) = recording.frame(id).tier() {
                let sum: &mut u64 = tiers.entry(tier).or_default();
                *sum = sum.saturating_add(weight);
            }
        }
        let rank =
            |&&(id, weight): &&(FrameId, u64)| (weight, Reverse(recording.frame(id).sort_key()));
        let heaviest =
            self.frames.iter().max_by_key(rank).map(|&(id, _)| recording.frame(id).clone());
        let entry = heaviest.unwrap_or_else(|| StackTraceEntry::marker(NO_FRAMES));
        ProfileRow {
            entry,
            thread: thread.clone(),
            depth,
            total: self.total,
            own: self.own,
            tiers: tiers.into(),
        }
    }
}

const NO_FRAMES: &str = "no frames shown";

/// For each frame, an id that all frames of its function share.
pub(crate) fn functions(recording: &Recording) -> Vec<FrameId> {
    recording.classes(|frame| match frame.is_guest() {
        true => (frame.name(), None, frame.section(), frame.tags()),
        // A native frame's section is the line that runs, and may be in a macro's file.
        false if frame.name().contains("::") => (frame.name(), None, None, frame.tags()),
        false => (frame.name(), frame.section().map(SourceSection::source), None, frame.tags()),
    })
}

/// Each sample's thread (if threads are told apart), visible frames and weight.
fn weighted_stacks(
    recording: &Recording,
) -> impl Iterator<Item = (Option<Arc<str>>, Vec<FrameId>, u64)> {
    let by_thread = recording.presentation.by_thread == Some(true);
    Selector::new(recording).exported().filter_map(move |(sample, frames)| {
        let weight = sample.values.get(recording.metric());
        (weight > 0).then(|| (sample.thread.clone().filter(|_| by_thread), frames, weight))
    })
}

/// By thread, then most self weight first.
pub(crate) fn histogram(recording: &Recording) -> Vec<ProfileRow> {
    let functions = functions(recording);
    let mut threads: BTreeMap<_, HashMap<Option<FrameId>, Sum>> = BTreeMap::new();
    let mut last_counted = vec![usize::MAX; functions.len()];
    for (sample, (thread, stack, weight)) in weighted_stacks(recording).enumerate() {
        let sums = threads.entry(thread).or_default();
        for &id in &stack {
            let function = functions[id as usize];
            if std::mem::replace(&mut last_counted[function as usize], sample) != sample {
                sums.entry(Some(function)).or_default().add(id, weight);
            }
        }
        let innermost = sums.entry(stack.first().map(|&id| functions[id as usize])).or_default();
        innermost.own = innermost.own.saturating_add(weight);
        innermost.total = innermost.total.max(innermost.own);
    }
    let mut all = Vec::new();
    for (thread, sums) in &threads {
        let mut rows: Vec<_> = sums.values().map(|sum| sum.row(recording, thread, 0)).collect();
        rows.sort_by(|a, b| {
            ((b.own, b.total), a.entry.sort_key()).cmp(&((a.own, a.total), b.entry.sort_key()))
        });
        all.append(&mut rows);
    }
    all
}

/// By thread; each caller before its callees, and those heaviest first.
pub(crate) fn call_tree(recording: &Recording) -> Vec<ProfileRow> {
    let functions = functions(recording);
    // Each node with its children. A flat list, so that depth costs no recursion.
    let mut nodes: Vec<(Sum, Vec<usize>)> = Vec::new();
    let mut roots = BTreeMap::new();
    let mut edges = HashMap::new();
    let add_node = |nodes: &mut Vec<_>| {
        nodes.push(Default::default());
        nodes.len() - 1
    };
    for (thread, stack, weight) in weighted_stacks(recording) {
        let mut node = *roots.entry(thread).or_insert_with(|| add_node(&mut nodes));
        let frames = stack.iter().rev().map(|&id| Some(id)).chain(stack.is_empty().then_some(None));
        for frame in frames {
            let parent = node;
            node = *edges.entry((parent, frame.map(|id| functions[id as usize]))).or_insert_with(
                || {
                    let child = add_node(&mut nodes);
                    nodes[parent].1.push(child);
                    child
                },
            );
            let sum = &mut nodes[node].0;
            match frame {
                Some(id) => sum.add(id, weight),
                None => sum.total = sum.total.saturating_add(weight),
            }
        }
        nodes[node].0.own = nodes[node].0.own.saturating_add(weight);
    }
    let mut rows = Vec::with_capacity(nodes.len());
    for (thread, &root) in &roots {
        let children = |node: usize, depth| {
            let row = |&child: &usize| (nodes[child].0.row(recording, thread, depth), child);
            let mut children: Vec<_> = nodes[node].1.iter().map(row).collect();
            children.sort_by(|(a, _), (b, _)| {
                (a.total, b.entry.sort_key()).cmp(&(b.total, a.entry.sort_key()))
            });
            children
        };
        let mut unvisited = children(root, 0);
        while let Some((row, node)) = unvisited.pop() {
            unvisited.extend(children(node, row.depth + 1));
            rows.push(row);
        }
    }
    rows
}
