//! What a scan of a live heap has found: who keeps which blocks alive, and how full containers are.
//!
//! The names of fields and variants are words in saved files.

use crate::FrameId;

/// A tree of holders is never deeper than this.
pub const DEEPEST_HOLDER: usize = 40;

/// When a heap was scanned.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(rename_all = "snake_case")
)]
pub enum Moment {
    /// At the heap's peak, or near it.
    Peak,
    /// When the recording was made.
    #[default]
    Now,
}

/// What a holder is. All but [`Blocks`](Self::Blocks) are roots.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(rename_all = "snake_case")
)]
pub enum HolderKind {
    /// A static. Its stack is one frame, which has its name.
    Static,
    /// A thread-local. Its stack is one frame, which has its name.
    ThreadLocal,
    /// A frame of a thread. Its stack starts at that frame.
    Frame,
    /// The stack of a thread whose frames are not known.
    Thread,
    /// Stands for whatever keeps the tasks of an async runtime.
    Tasks,
    /// Memory that is no recorded block, static or stack.
    Unrecorded,
    /// Nothing.
    Lost,
    /// Nothing but counted pointers from the blocks themselves.
    Cycle,
    /// Nothing in memory, but perhaps a register of another thread.
    Register,
    /// Blocks of one type and site. Their stack is that of one of them.
    Blocks,
}

impl HolderKind {
    /// Whether nothing reaches the blocks beneath this root.
    pub fn is_lost(self) -> bool {
        matches!(self, Self::Lost | Self::Cycle)
    }
}

/// One node of the tree of holders.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Holder {
    /// What the holder is.
    pub kind: HolderKind,
    /// The index of the holder that holds this one, which comes earlier.
    pub parent: Option<u32>,
    /// An index into the scan's stacks.
    pub stack: Option<u32>,
    /// The name of the thread, for [`HolderKind::Thread`].
    pub thread: Option<String>,
    /// The holder's own blocks, without those that it holds.
    pub blocks: u64,
    /// The bytes of those blocks.
    pub bytes: u64,
    /// The part of those bytes that has other holders too.
    pub shared_bytes: u64,
}

/// Containers of one stack whose capacities and lengths are the same once they are [rounded](rounded_up).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Filling {
    /// An index into the scan's stacks.
    pub stack: u32,
    /// How many containers there are.
    pub blocks: u64,
    /// The most elements that one has room for.
    pub capacity: u64,
    /// The most elements that one holds.
    pub length: u64,
    /// The size of an element.
    pub element_bytes: u64,
    /// The bytes of all their unused elements.
    pub spare_bytes: u64,
}

/// How the blocks of one stack have grown, over the whole recording.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Growth {
    /// An index into the scan's stacks.
    pub stack: u32,
    /// The bytes that were copied to a new address.
    pub moved_bytes: u64,
    /// Each [rounded](rounded_up) size at which blocks stopped growing, with their number.
    pub final_sizes: Vec<(u64, u64)>,
}

/// The next number that has at most five significant bits. Histograms of such numbers stay small.
pub fn rounded_up(number: u64) -> u64 {
    let dropped_bits = (u64::BITS - number.leading_zeros()).saturating_sub(5);
    number.checked_next_multiple_of(1 << dropped_bits).unwrap_or(number)
}

/// One scan of one process.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Scan {
    /// When the heap was scanned.
    pub moment: Moment,
    /// The time from the start of the recording to the scan.
    pub at_ns: u64,
    /// The stacks that the other fields refer to, each innermost first.
    pub stacks: Vec<Vec<FrameId>>,
    /// The tree of holders.
    pub holders: Vec<Holder>,
    /// How full the containers are.
    pub fillings: Vec<Filling>,
    /// The growth of blocks. Only a scan at [`Moment::Now`] has this.
    pub growths: Vec<Growth>,
}

impl Scan {
    /// The bytes of all blocks.
    pub fn bytes(&self) -> u64 {
        self.holders.iter().fold(0, |sum, holder| sum.saturating_add(holder.bytes))
    }

    /// Whether every index leads somewhere in a recording with this many frames, and the holders make a tree.
    pub fn is_sound(&self, frames: usize) -> bool {
        let mut depths = Vec::<usize>::new();
        for holder in &self.holders {
            let depth = match holder.parent {
                Some(parent) => depths.get(parent as usize).map(|depth| depth + 1),
                None => Some(0),
            };
            let is_root = holder.kind != HolderKind::Blocks;
            match depth.filter(|&depth| depth <= DEEPEST_HOLDER && is_root == (depth == 0)) {
                Some(depth) => depths.push(depth),
                None => return false,
            }
        }
        let of_holders = self.holders.iter().filter_map(|holder| holder.stack);
        let of_fillings = self.fillings.iter().map(|filling| filling.stack);
        let mut stacks =
            of_holders.chain(of_fillings).chain(self.growths.iter().map(|growth| growth.stack));
        stacks.all(|stack| (stack as usize) < self.stacks.len())
            && self.stacks.iter().flatten().all(|&frame| (frame as usize) < frames)
    }
}
