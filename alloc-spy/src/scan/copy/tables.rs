//! The sums that a scan publishes: the tree of holders, and how full the containers are.

use stackspy_model::scan::{DEEPEST_HOLDER, Filling, HolderKind, rounded_up};
use stackspy_process::frozen_copy::MappedVec;

use crate::scan::exchange::{MOST_FILLINGS, MOST_NODES, Node, Origin};

/// An index into the tree's nodes.
pub(super) type NodeId = u32;

/// A map from a key to an index, of a fixed size. It is at most half full.
struct Index {
    /// For each slot, the position of its entry plus one.
    slots: MappedVec<u32>,
    entries: MappedVec<([u64; 2], u32)>,
}

impl Index {
    fn new(capacity: usize) -> Option<Self> {
        Some(Self {
            slots: MappedVec::zeros(2 * capacity.next_power_of_two())?,
            entries: MappedVec::with_capacity(capacity)?,
        })
    }

    /// The key's value, or else its free slot.
    #[inline]
    fn find(&self, key: [u64; 2]) -> Result<u32, usize> {
        const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
        let mut slot =
            ((key[0].wrapping_mul(ODD).rotate_left(29) ^ key[1]).wrapping_mul(ODD) >> 32) as usize;
        loop {
            slot &= self.slots.len() - 1;
            match self.slots[slot].checked_sub(1).map(|at| self.entries[at as usize]) {
                Some((known, value)) if known == key => return Ok(value),
                Some(_) => slot += 1,
                None => return Err(slot),
            }
        }
    }

    /// Fills a free slot, if there is room.
    fn insert(&mut self, slot: usize, key: [u64; 2], value: u32) {
        if let Some(at) = self.entries.push((key, value)) {
            self.slots[slot] = at as u32 + 1;
        }
    }
}

pub(super) struct Tree {
    pub(super) nodes: MappedVec<Node>,
    /// The node that has the blocks of a group, by the node that holds them.
    children: Index,
}

impl Tree {
    /// The node that takes what no other has room for.
    const LAST_RESORT: NodeId = 0;
    /// From this many nodes on, a group's blocks go straight beneath their root.
    const CROWDED: usize = MOST_NODES / 2;

    pub(super) fn new() -> Option<Self> {
        let mut tree = Self {
            nodes: MappedVec::with_capacity(MOST_NODES)?,
            children: Index::new(4 * MOST_NODES)?,
        };
        // These have their nodes before the tree can be full.
        for kind in [
            HolderKind::Unrecorded,
            HolderKind::Tasks,
            HolderKind::Lost,
            HolderKind::Cycle,
            HolderKind::Register,
        ] {
            tree.root(Origin::Fixed(kind));
        }
        Some(tree)
    }

    fn add(&mut self, parent: Option<NodeId>, origin: Origin) -> Option<NodeId> {
        self.nodes
            .push(Node { parent, origin, blocks: 0, bytes: 0, shared_bytes: 0 })
            .map(|at| at as NodeId)
    }

    /// The node of a root.
    pub(super) fn root(&mut self, origin: Origin) -> NodeId {
        let key = match origin {
            Origin::Root { index, distance } => {
                [u64::from(index) << 32 | u64::from(distance), u64::MAX]
            }
            Origin::Fixed(kind) => [kind as u64, u64::MAX - 1],
            Origin::Group(_) => return Self::LAST_RESORT,
        };
        self.children.find(key).unwrap_or_else(|slot| {
            let node = self.add(None, origin).unwrap_or(Self::LAST_RESORT);
            self.children.insert(slot, key, node);
            node
        })
    }

    /// A node and all that hold it, up to its root.
    pub(super) fn path(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        std::iter::successors(Some(node), |&node| self.nodes[node as usize].parent)
    }

    pub(super) fn root_of(&self, node: NodeId) -> NodeId {
        self.path(node).last().unwrap_or(node)
    }

    /// The node for the blocks of a group that `holder` holds. A group is on a path only once, so a list
    /// or a tree of any depth takes one node.
    #[inline]
    pub(super) fn child(&mut self, holder: NodeId, group: u32) -> NodeId {
        let key = [holder.into(), group.into()];
        self.children.find(key).unwrap_or_else(|_| self.add_child(holder, group))
    }

    #[cold]
    fn add_child(&mut self, holder: NodeId, group: u32) -> NodeId {
        let on_path = self
            .path(holder)
            .find(|&node| self.nodes[node as usize].origin == Origin::Group(group));
        let node = match (on_path, self.nodes[holder as usize].parent) {
            (Some(node), _) => node,
            (None, Some(_)) if self.nodes.len() >= Self::CROWDED => {
                self.child(self.root_of(holder), group)
            }
            (None, Some(parent)) if self.path(holder).count() > DEEPEST_HOLDER => {
                self.child(parent, group)
            }
            (None, _) => self.add(Some(holder), Origin::Group(group)).unwrap_or(holder),
        };
        let key = [holder.into(), group.into()];
        if let Err(slot) = self.children.find(key) {
            self.children.insert(slot, key, node);
        }
        node
    }
}

pub(super) struct Fillings {
    /// Each has its group in the place of a stack.
    pub(super) all: MappedVec<Filling>,
    index: Index,
}

impl Fillings {
    pub(super) fn new() -> Option<Self> {
        Some(Self {
            all: MappedVec::with_capacity(MOST_FILLINGS)?,
            index: Index::new(MOST_FILLINGS)?,
        })
    }

    /// Counts one container. If the table is full, a new kind is left out.
    pub(super) fn add(
        &mut self,
        group: u32,
        element_bytes: usize,
        (capacity, length): (usize, usize),
    ) {
        let (element_bytes, spare) = (element_bytes as u64, (capacity - length) as u64);
        let [capacity, length] = [capacity as u64, length as u64];
        let key = [
            rounded_up(capacity) << 24 | u64::from(group),
            rounded_up(length) << 24 | element_bytes & 0xff_ffff,
        ];
        let found = self.index.find(key).map(|at| Some(at as usize)).unwrap_or_else(|slot| {
            let at = self.all.push(Filling {
                stack: group,
                blocks: 0,
                capacity,
                length,
                element_bytes,
                spare_bytes: 0,
            })?;
            self.index.insert(slot, key, at as u32);
            Some(at)
        });
        if let Some(filling) = found.map(|at| &mut self.all[at]) {
            filling.blocks += 1;
            filling.capacity = filling.capacity.max(capacity);
            filling.length = filling.length.max(length);
            filling.spare_bytes += spare * element_bytes;
        }
    }
}
