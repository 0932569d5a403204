//! Sums a recording's weight per function and per call path.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use hashbrown::HashMap;
use stackspy_model::internals::EntryInternals;
use stackspy_model::{FrameId, Metric, Recording, Sample, SourceSection, StackTraceEntry, path};
use stackspy_process::Unrecorded;

use crate::views::selector::{Certainty, Selector};

/// A function in a profile's histogram, or a call in its call tree.
///
/// Weights are nanoseconds for samples, executions for traces and bytes for allocations. Those of
/// a folded file with decimals are in millionths.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProfileRow {
    entry: StackTraceEntry,
    thread: Option<Arc<str>>,
    depth: usize,
    total: u64,
    own: u64,
    pub(crate) tiers: Unrecorded<BTreeMap<u8, u64>>,
    /// The self weight, by the hidden function that was called for it.
    pub(crate) callees: Unrecorded<BTreeMap<String, u64>>,
    /// The part of the self weight that was spent in the kernel.
    pub(crate) in_kernel: u64,
    /// The number of samples which that rests on.
    pub(crate) samples_in_kernel: u64,
    /// For a dependency's function, self weight by the user's nearest frame.
    pub(crate) users_callers: Unrecorded<Vec<(StackTraceEntry, u64)>>,
    /// How well those are known.
    pub(crate) certainty: Certainty,
}

impl ProfileRow {
    /// The function. Where the lines that ran are known, its section is the heaviest.
    pub fn entry(&self) -> &StackTraceEntry {
        &self.entry
    }

    /// The thread's name, in a profile that is split by thread.
    pub fn thread(&self) -> Option<&str> {
        self.thread.as_deref()
    }

    /// The number of callers above the row in the call tree; 0 in the histogram.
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
    in_kernel: u64,
    samples_in_kernel: u64,
    callees: BTreeMap<String, u64>,
    users_callers: BTreeMap<FrameId, u64>,
    certainty: Certainty,
}

/// A sample as rows count it.
struct Weighted<'a> {
    /// The thread's name; `None` unless threads are told apart.
    thread: Option<Arc<str>>,
    visible: Vec<FrameId>,
    recorded: &'a Sample,
    weight: u64,
}

impl Sum {
    fn add_own(&mut self, sample: &Weighted, selector: &Selector) {
        let add = |sum: &mut u64| *sum = sum.saturating_add(sample.weight);
        add(&mut self.own);
        if sample.recorded.is_in_kernel {
            add(&mut self.in_kernel);
            let samples = sample.recorded.values.get(Metric::Samples);
            self.samples_in_kernel = self.samples_in_kernel.saturating_add(samples);
        }
        let users_caller = selector.users_caller(sample.recorded, &sample.visible);
        self.certainty = self.certainty.max(selector.certainty(sample.recorded, users_caller));
        if let Some(caller) = users_caller {
            add(self.users_callers.entry(caller).or_default());
        }
        if let Some(callee) = selector.hidden_callee(&sample.recorded.stack, &sample.visible) {
            add(self.callees.entry(callee).or_default());
        }
    }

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
        let users_callers =
            self.users_callers.iter().map(|(&id, &sum)| (recording.frame(id).clone(), sum));
        ProfileRow {
            entry,
            thread: thread.clone(),
            depth,
            total: self.total,
            own: self.own,
            in_kernel: self.in_kernel,
            samples_in_kernel: self.samples_in_kernel,
            tiers: tiers.into(),
            callees: self.callees.clone().into(),
            users_callers: users_callers.collect::<Vec<_>>().into(),
            certainty: self.certainty,
        }
    }
}

pub(crate) const NO_FRAMES: &str = "no frames shown";

/// For each frame, an id that all frames of its function share.
pub(crate) fn functions(recording: &Recording) -> Vec<FrameId> {
    recording.classes(|frame| {
        let (file, definition) = match frame.is_guest() {
            true => (None, frame.data().definition()),
            // A native frame's section is the line that runs, and may be in a macro's file.
            false if path::has_module(frame.name()) => (None, None),
            false => (frame.section().map(SourceSection::source), None),
        };
        (frame.name(), file, definition, frame.data().closure_line, frame.tags())
    })
}

fn weighted_stacks<'a>(
    selector: &Selector<'a>,
    metric: Metric,
) -> impl Iterator<Item = Weighted<'a>> {
    let by_thread = selector.recording.presentation.by_thread == Some(true);
    let weighted = selector.exported().map(move |(sample, visible)| Weighted {
        thread: sample.thread.clone().filter(|_| by_thread),
        visible,
        recorded: sample,
        weight: sample.values.get(metric),
    });
    weighted.filter(|sample| sample.weight > 0)
}

/// The rows of a histogram: by thread, then most self weight first.
pub(crate) fn histogram(selector: &Selector, metric: Metric) -> Vec<ProfileRow> {
    let recording = selector.recording;
    let functions = functions(recording);
    let mut threads: BTreeMap<_, HashMap<Option<FrameId>, Sum>> = BTreeMap::new();
    let mut last_counted = vec![usize::MAX; functions.len()];
    for (number, sample) in weighted_stacks(selector, metric).enumerate() {
        let sums = threads.entry(sample.thread.clone()).or_default();
        for &id in &sample.visible {
            let function = functions[id as usize];
            if std::mem::replace(&mut last_counted[function as usize], number) != number {
                sums.entry(Some(function)).or_default().add(id, sample.weight);
            }
        }
        let innermost =
            sums.entry(sample.visible.first().map(|&id| functions[id as usize])).or_default();
        innermost.add_own(&sample, selector);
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

/// Where the paths of a call tree begin.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Roots {
    OutermostFrames,
    /// At the user's outermost frame, in stacks that have one. The runtime that leads to it is left
    /// out.
    UsersFrames,
}

/// The rows of a call tree: by thread, each caller before its callees, and those heaviest first.
pub(crate) fn call_tree(selector: &Selector, from: Roots) -> Vec<ProfileRow> {
    let recording = selector.recording;
    let functions = functions(recording);
    // Each node with its children. The list is flat, so that depth costs no recursion.
    let mut nodes: Vec<(Sum, Vec<usize>)> = Vec::new();
    let mut roots = BTreeMap::new();
    let mut edges = HashMap::new();
    let add_node = |nodes: &mut Vec<_>| {
        nodes.push(Default::default());
        nodes.len() - 1
    };
    for sample in weighted_stacks(selector, recording.metric()) {
        let (mut stack, weight) = (&sample.visible[..], sample.weight);
        if from == Roots::UsersFrames
            && let Some(outermost) = selector.users_outermost(stack)
        {
            stack = &stack[..=outermost];
        }
        let mut node = *roots.entry(sample.thread.clone()).or_insert_with(|| add_node(&mut nodes));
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
        nodes[node].0.add_own(&sample, selector);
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
