//! The memory that the process shares with its frozen copy: a plan goes one way, and the results the other.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use stackspy_model::scan::{Filling, HolderKind};
use stackspy_process::frozen_copy::SharedWords;
use stackspy_report::Storage;
use stackspy_stacks::store::BucketId;

use crate::sampling::Weight;

pub(super) const MOST_NODES: usize = 1 << 16;
pub(super) const MOST_FILLINGS: usize = 1 << 16;
/// Threads may add this many buckets between their counting and the making of the copy.
const LATE_BUCKETS: usize = 4096;
/// The group of a bucket that the plan lacks.
const NO_GROUP: u32 = u32::MAX >> 8;

/// How far the walk of a thread's stack holds in the copy.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum StackState {
    /// The thread has stood still.
    Still,
    /// The thread has run, so any part of its stack may be in use.
    Moving,
    /// The thread's `main` has returned.
    Dead,
}

/// What a node of the tree stands for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Origin {
    /// The blocks of a group.
    Group(u32),
    /// A place in one of the [`Roots`](super::roots::Roots).
    Root { index: u32, distance: u32 },
    /// A root that has no place.
    Fixed(HolderKind),
}

const FIXED_KINDS: [HolderKind; 5] = [
    HolderKind::Tasks,
    HolderKind::Unrecorded,
    HolderKind::Lost,
    HolderKind::Cycle,
    HolderKind::Register,
];

#[derive(Clone, Copy)]
pub(super) struct Node {
    pub(super) parent: Option<u32>,
    pub(super) origin: Origin,
    pub(super) blocks: u64,
    pub(super) bytes: u64,
    pub(super) shared_bytes: u64,
}

/// The words that come first.
#[derive(Clone, Copy)]
enum Head {
    HasPlan,
    UnknownRegisters,
    ReadsDeadFrames,
    Nodes,
    Fillings,
    IsComplete,
    Length,
}

/// The lists that follow the head.
#[derive(Clone, Copy)]
enum List {
    StackStates,
    Groups,
    Lost,
    Nodes,
    Fillings,
}

const NODE_WORDS: usize = 7;
const FILLING_WORDS: usize = 6;

pub(super) struct Exchange {
    words: SharedWords,
    /// Where each list starts, and where the last ends.
    borders: [usize; 6],
}

impl Exchange {
    pub(super) fn new(threads: usize, buckets: usize) -> Option<Self> {
        let buckets = buckets + LATE_BUCKETS;
        let lengths =
            [threads, buckets, 2 * buckets, NODE_WORDS * MOST_NODES, FILLING_WORDS * MOST_FILLINGS];
        let mut borders = [Head::Length as usize; 6];
        for (at, length) in lengths.into_iter().enumerate() {
            borders[at + 1] = borders[at] + length;
        }
        Some(Self { words: SharedWords::new(borders[5])?, borders })
    }

    fn head(&self, word: Head) -> &AtomicU64 {
        &self.words[word as usize]
    }

    fn list(&self, list: List) -> &[AtomicU64] {
        &self.words[self.borders[list as usize]..self.borders[list as usize + 1]]
    }

    fn write<const N: usize>(
        &self,
        list: List,
        count: Head,
        records: impl Iterator<Item = [u64; N]>,
    ) {
        for (words, record) in self.list(list).chunks(N).zip(records) {
            words.iter().zip(record).for_each(|(word, value)| word.store(value, Relaxed));
            self.head(count).fetch_add(1, Relaxed);
        }
    }

    fn read<const N: usize>(&self, list: List, count: Head) -> impl Iterator<Item = [u64; N]> {
        let records = self.list(list).chunks(N).take(self.head(count).load(Relaxed) as usize);
        records.map(|words| std::array::from_fn(|at| words[at].load(Relaxed)))
    }
}

/// The side of the process.
impl Exchange {
    pub(super) fn set_stack_state(&self, thread: usize, state: StackState) {
        self.list(List::StackStates)[thread].store(state as u64, Relaxed);
    }

    /// Lets the copy begin.
    pub(super) fn publish_plan(
        &self,
        groups: &[(u32, Storage)],
        unknown_registers: usize,
        reads_dead_frames: bool,
    ) {
        for (word, &(group, storage)) in self.list(List::Groups).iter().zip(groups) {
            word.store(u64::from(group + 1) << 8 | storage as u64, Relaxed);
        }
        self.head(Head::UnknownRegisters).store(unknown_registers as u64, Relaxed);
        self.head(Head::ReadsDeadFrames).store(reads_dead_frames.into(), Relaxed);
        self.head(Head::HasPlan).store(1, Release);
    }

    pub(super) fn is_complete(&self) -> bool {
        self.head(Head::IsComplete).load(Acquire) == 1
    }

    pub(super) fn nodes(&self) -> impl Iterator<Item = Node> {
        self.read(List::Nodes, Head::Nodes).map(
            |[parent, variant, index, distance, blocks, bytes, shared_bytes]| {
                let origin = match variant {
                    0 => Origin::Group(index as u32),
                    1 => Origin::Root { index: index as u32, distance: distance as u32 },
                    _ => Origin::Fixed(FIXED_KINDS[index as usize]),
                };
                Node { parent: (parent as u32).checked_sub(1), origin, blocks, bytes, shared_bytes }
            },
        )
    }

    /// Each has its group in the place of a stack.
    pub(super) fn fillings(&self) -> impl Iterator<Item = Filling> {
        self.read(List::Fillings, Head::Fillings).map(
            |[group, blocks, capacity, length, element_bytes, spare_bytes]| Filling {
                stack: group as u32,
                blocks,
                capacity,
                length,
                element_bytes,
                spare_bytes,
            },
        )
    }

    /// What is lost, by bucket.
    pub(super) fn lost(&self) -> impl Iterator<Item = Weight> {
        self.list(List::Lost)
            .chunks(2)
            .map(|pair| Weight { count: pair[0].load(Relaxed), bytes: pair[1].load(Relaxed) })
    }
}

/// The side of the copy.
impl Exchange {
    /// Waits for the plan. If none comes, the process ends the copy.
    pub(super) fn wait_for_plan(&self) {
        while self.head(Head::HasPlan).load(Acquire) == 0 {
            std::thread::sleep(Duration::from_micros(500));
        }
    }

    pub(super) fn stack_state(&self, thread: usize) -> StackState {
        [StackState::Still, StackState::Moving, StackState::Dead]
            [self.list(List::StackStates)[thread].load(Relaxed) as usize]
    }

    /// How many blocks the registers of other threads may hold.
    pub(super) fn unknown_registers(&self) -> usize {
        self.head(Head::UnknownRegisters).load(Relaxed) as usize
    }

    pub(super) fn reads_dead_frames(&self) -> bool {
        self.head(Head::ReadsDeadFrames).load(Relaxed) == 1
    }

    /// A bucket's group, and how its blocks are laid out.
    #[inline]
    pub(super) fn group(&self, bucket: BucketId) -> (u32, Storage) {
        let word =
            self.list(List::Groups).get(bucket.0 as usize).map_or(0, |word| word.load(Relaxed));
        match ((word >> 8) as u32).checked_sub(1) {
            Some(group) => (group, Storage::ALL[word as u8 as usize]),
            None => (NO_GROUP, Storage::Unknown),
        }
    }

    pub(super) fn add_lost(&self, bucket: BucketId, bytes: usize) {
        if let Some([count, sum, ..]) = self.list(List::Lost).get(2 * bucket.0 as usize..) {
            count.fetch_add(1, Relaxed);
            sum.fetch_add(bytes as u64, Relaxed);
        }
    }

    pub(super) fn publish_results(&self, nodes: &[Node], fillings: &[Filling]) {
        let of_node = |node: &Node| {
            let (variant, index, distance) = match node.origin {
                Origin::Group(group) => (0, group.into(), 0),
                Origin::Root { index, distance } => (1, index.into(), distance.into()),
                Origin::Fixed(kind) => {
                    (2, FIXED_KINDS.iter().position(|&it| it == kind).unwrap_or(0) as u64, 0)
                }
            };
            let parent = node.parent.map_or(0, |parent| u64::from(parent) + 1);
            [parent, variant, index, distance, node.blocks, node.bytes, node.shared_bytes]
        };
        self.write::<NODE_WORDS>(List::Nodes, Head::Nodes, nodes.iter().map(of_node));
        let of_filling = |it: &Filling| {
            [it.stack.into(), it.blocks, it.capacity, it.length, it.element_bytes, it.spare_bytes]
        };
        self.write::<FILLING_WORDS>(
            List::Fillings,
            Head::Fillings,
            fillings.iter().map(of_filling),
        );
        self.head(Head::IsComplete).store(1, Release);
    }
}
