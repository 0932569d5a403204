//! Joins the scans of one moment into a tree of holders with their names.

use std::cmp::Reverse;

use hashbrown::HashMap;
use stackspy_model::internals::EntryInternals;
use stackspy_model::scan::{Holder, HolderKind, Moment, Scan};
use stackspy_model::{
    Author, Facts, FrameData, FrameId, Metric, Origin, Owner, Recording, Sample, StackTraceEntry,
    Values, View, path,
};

use super::selector::Selector;
use super::types::BlockGroup;

/// What tells a holder from its siblings.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Subject {
    pub(crate) kind: HolderKind,
    /// A type, or the words for a root.
    pub(crate) heading: String,
    /// The site of blocks, or the frame that has a local.
    pub(crate) frame: Option<StackTraceEntry>,
    /// The user's nearest frame, if that one is a dependency's.
    pub(crate) caller: Option<StackTraceEntry>,
}

pub(crate) struct Node {
    pub(crate) subject: Subject,
    pub(crate) parent: Option<usize>,
    /// The nodes that this one holds, heaviest first.
    pub(crate) children: Vec<usize>,
    pub(crate) blocks: u64,
    pub(crate) bytes: u64,
    pub(crate) shared_bytes: u64,
    /// The bytes of this node and of all beneath it.
    pub(crate) total: u64,
}

impl Node {
    pub(crate) fn is_shared(&self) -> bool {
        self.shared_bytes > self.bytes / 2
    }
}

pub(crate) struct Tree {
    /// Each node comes after its parent.
    pub(crate) nodes: Vec<Node>,
    /// The roots that hold anything, heaviest first.
    pub(crate) roots: Vec<usize>,
    pub(crate) at_ns: u64,
}

/// A variable's name, without what the compiler and the macros have added.
fn name_of_variable(frame: &StackTraceEntry) -> String {
    const INTERNAL: [&str; 4] = ["__RUST_STD_INTERNAL_VAL", "VAL", "__stability", "LAZY"];
    if frame.data().is_unnamed() {
        return frame.name().to_owned();
    }
    let plain = path::plain(frame.name().split(['.', '@']).next().unwrap_or_default());
    let mut segments =
        Vec::from_iter(plain.split("::").filter(|segment| !segment.starts_with('{')));
    while segments.len() > 2 && segments.pop_if(|last| INTERNAL.contains(last)).is_some() {}
    segments.join("::")
}

fn subject_of(holder: &Holder, scan: &Scan, selector: &Selector) -> Subject {
    let stack = holder.stack.map_or(&[][..], |index| &scan.stacks[index as usize]);
    let variable = || {
        stack.last().map_or_else(
            || "of stackspy".to_owned(),
            |&id| name_of_variable(selector.recording.frame(id)),
        )
    };
    let group = if matches!(holder.kind, HolderKind::Blocks | HolderKind::Frame) {
        BlockGroup::of(selector, stack)
    } else {
        BlockGroup::default()
    };
    let heading = match holder.kind {
        HolderKind::Static => format!("static {}", variable()),
        HolderKind::ThreadLocal => format!("thread-local {}", variable()),
        HolderKind::Frame => "a local".to_owned(),
        HolderKind::Thread => match &holder.thread {
            Some(name) => format!("the stack of thread {name}"),
            None => "the stack of a thread".to_owned(),
        },
        HolderKind::Tasks => "tasks".to_owned(),
        HolderKind::Unrecorded => "[memory that is not recorded]".to_owned(),
        HolderKind::Lost => "[lost]".to_owned(),
        HolderKind::Cycle => "[lost in a cycle]".to_owned(),
        HolderKind::Register => "[lost, or in another thread's registers]".to_owned(),
        HolderKind::Blocks => group.type_name().to_owned(),
    };
    Subject { kind: holder.kind, heading, frame: group.site, caller: group.caller }
}

impl Tree {
    /// The tree of one moment; `None` if that was not scanned.
    pub(crate) fn of(recording: &Recording, moment: Moment) -> Option<Self> {
        let scans = recording.scans.iter().filter(|scan| scan.moment == moment);
        let mut tree = Self {
            nodes: Vec::new(),
            roots: Vec::new(),
            at_ns: scans.clone().map(|scan| scan.at_ns).max()?,
        };
        let (selector, mut positions) = (Selector::for_text(recording), HashMap::new());
        for scan in scans {
            let (mut ids, mut subjects) = (Vec::<usize>::new(), HashMap::new());
            for holder in &scan.holders {
                let parent = holder.parent.map(|parent| ids[parent as usize]);
                let subject = subjects
                    .entry((holder.kind, holder.stack, &holder.thread))
                    .or_insert_with(|| subject_of(holder, scan, &selector));
                let id = *positions.entry((parent, subject.clone())).or_insert_with(|| {
                    let subject = subject.clone();
                    tree.nodes.push(Node {
                        subject,
                        parent,
                        children: Vec::new(),
                        blocks: 0,
                        bytes: 0,
                        shared_bytes: 0,
                        total: 0,
                    });
                    tree.nodes.len() - 1
                });
                let node = &mut tree.nodes[id];
                node.blocks = node.blocks.saturating_add(holder.blocks);
                node.bytes = node.bytes.saturating_add(holder.bytes);
                node.shared_bytes = node.shared_bytes.saturating_add(holder.shared_bytes);
                ids.push(id);
            }
        }
        tree.sum_up();
        Some(tree)
    }

    fn sum_up(&mut self) {
        for id in (0..self.nodes.len()).rev() {
            let mut children = std::mem::take(&mut self.nodes[id].children);
            self.sort(&mut children);
            let total = children.iter().fold(self.nodes[id].bytes, |sum, &child| {
                sum.saturating_add(self.nodes[child].total)
            });
            (self.nodes[id].total, self.nodes[id].children) = (total, children);
            match self.nodes[id].parent {
                _ if total == 0 => {}
                Some(parent) => self.nodes[parent].children.push(id),
                None => self.roots.push(id),
            }
        }
        let mut roots = std::mem::take(&mut self.roots);
        self.sort(&mut roots);
        self.roots = roots;
    }

    fn sort(&self, ids: &mut [usize]) {
        ids.sort_by_key(|&id| {
            let Node { total, subject, .. } = &self.nodes[id];
            (
                Reverse(*total),
                &subject.heading,
                subject.frame.as_ref().map(StackTraceEntry::sort_key),
            )
        });
    }

    /// The bytes beneath the roots of some kinds.
    pub(crate) fn bytes_under(&self, is_wanted: impl Fn(HolderKind) -> bool) -> u64 {
        let roots = self.roots.iter().map(|&id| &self.nodes[id]);
        roots
            .filter(|root| is_wanted(root.subject.kind))
            .fold(0, |sum, root| sum.saturating_add(root.total))
    }

    /// The bytes that shared blocks take or hold. A node that is shared in part counts with that part.
    pub(crate) fn shared_bytes(&self) -> u64 {
        let mut shares = Vec::<f64>::new();
        for node in &self.nodes {
            let own = node.shared_bytes as f64 / node.bytes.max(1) as f64;
            shares.push(node.parent.map_or(0.0, |parent| shares[parent]).max(own.min(1.0)));
        }
        self.nodes.iter().zip(shares).map(|(node, share)| node.bytes as f64 * share).sum::<f64>()
            as u64
    }

    /// A node and its holders, up to its root.
    pub(crate) fn path(&self, id: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(id), |&id| self.nodes[id].parent)
    }

    /// Adds a frame for each node to a recording, and a sample for each that has blocks. With `only_lost`,
    /// those that are held are left out.
    pub(crate) fn add_to(
        &self,
        recording: &mut Recording,
        only_lost: bool,
        values: impl Fn(&Node) -> Values,
    ) {
        let first = recording.frames.len();
        recording.frames.extend(self.nodes.iter().map(frame_of));
        for (id, node) in self.nodes.iter().enumerate().filter(|(_, node)| node.bytes > 0) {
            if !only_lost || self.path(id).any(|id| self.nodes[id].subject.kind.is_lost()) {
                let stack = self.path(id).map(|id| (first + id) as FrameId).collect();
                recording.samples.push(Sample { stack, values: values(node), ..Sample::default() });
            }
        }
    }
}

/// A frame that stands for a node in a flame graph. It lies where the user's code has made the blocks.
fn frame_of(node: &Node) -> StackTraceEntry {
    let Subject { kind, heading, frame, caller } = &node.subject;
    let place = caller.as_ref().or(frame.as_ref());
    let joint = match (kind, caller) {
        (HolderKind::Frame, _) => "of",
        (_, Some(_)) => "for",
        _ => "in",
    };
    let mut name = heading.clone();
    if let Some(place) = place {
        name += &format!(
            " {joint} {}",
            path::short(&path::canonical(place.name())).replace("{{closure}}", "{closure}")
        );
    }
    if node.is_shared() {
        name += " (shared)";
    }
    let is_users = place.is_none_or(|place| place.data().owner() == Owner::User);
    StackTraceEntry::from_data(FrameData {
        name,
        section: place.and_then(|place| place.section().cloned()),
        origin: Origin::Program,
        author: if is_users { Author::User } else { Author::Dependency },
        ..FrameData::default()
    })
}

/// The moments that a view of a scanned heap shows, the most telling first.
pub(crate) fn moments(recording: &Recording) -> Vec<Moment> {
    let scans_of = |moment| recording.scans.iter().filter(move |scan| scan.moment == moment);
    let is_one = scans_of(Moment::Peak)
        .map(|scan| scan.at_ns)
        .eq(scans_of(Moment::Now).map(|scan| scan.at_ns));
    let wanted: &[Moment] = match recording.presentation.metric {
        Some(Metric::PeakBytes | Metric::PeakBlocks) => &[Moment::Peak],
        Some(_) => &[Moment::Now],
        None if is_one => &[Moment::Now],
        None => &[Moment::Peak, Moment::Now],
    };
    wanted.iter().copied().filter(|&moment| scans_of(moment).next().is_some()).collect()
}

/// The tree that a recording's view asks for, as a live heap whose stacks are its paths.
pub(crate) fn as_stacks(recording: &Recording) -> Option<Recording> {
    let view = recording.presentation.chosen(&[View::Holders, View::Lost])?;
    let moment = if view == View::Lost { Moment::Now } else { *moments(recording).first()? };
    let counts_blocks = matches!(
        recording.presentation.metric,
        Some(Metric::LiveBlocks | Metric::PeakBlocks | Metric::LostBlocks)
    );
    let default_metric = Some(if counts_blocks { Metric::LiveBlocks } else { Metric::LiveBytes });
    let mut stacks = Recording {
        facts: Facts { default_metric, ..recording.facts.clone() },
        ..Recording::default()
    };
    let values = |node: &Node| {
        Values::from_iter([(Metric::LiveBytes, node.bytes), (Metric::LiveBlocks, node.blocks)])
    };
    Tree::of(recording, moment)?.add_to(&mut stacks, view == View::Lost, values);
    Some(stacks)
}

/// The recording with more stacks, which are the paths of its trees under metrics of their own.
#[cfg(feature = "html")]
pub(crate) fn with_trees(recording: &Recording) -> Recording {
    let (mut copy, only_lost) = (
        recording.clone(),
        recording.presentation.chosen(&[View::Holders, View::Lost]) == Some(View::Lost),
    );
    for (moment, metric) in
        [(Moment::Peak, Metric::HeldPeakBytes), (Moment::Now, Metric::HeldBytes)]
    {
        if let Some(tree) = Tree::of(recording, moment) {
            tree.add_to(&mut copy, only_lost, |node| Values::from_iter([(metric, node.bytes)]));
        }
    }
    copy
}
