//! Arranges the blocks that nothing reaches into trees, and tells cycles of counted pointers from the rest.
//!
//! A search starts at each block that no earlier one has found. If a later search meets that start, it was
//! no top. So the tops that remain have no pointer from outside their own tree.

use std::cmp::Reverse;
use std::sync::atomic::Ordering::Relaxed;

use stackspy_model::scan::HolderKind;
use stackspy_process::frozen_copy::MappedVec;
use stackspy_report::Storage;

use super::marking::Marker;
use super::tables::NodeId;
use crate::live::stale_pointers::HIDDEN_BLOCKS;
use crate::scan::exchange::Origin;

/// The start of a search.
#[derive(Clone, Copy)]
struct Start {
    block: u32,
    /// The bytes that it has found, in units of 16.
    weight: u32,
    verdict: Verdict,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Verdict {
    /// Another thread's register may hold it. Such a tree has all that it reaches.
    InRegister,
    Forgotten,
    Cycle,
    NoTop,
}

/// Whether a block's own counts are explained by the pointers of blocks that nothing reaches.
#[derive(Clone, Copy, PartialEq)]
enum Counts {
    /// The program has lost a pointer to it.
    Unexplained,
    Explained,
    None,
}

fn counts_of(marker: &Marker, index: usize) -> Counts {
    match (marker.storage(marker.blocks.all[index]), marker.surplus_references(index)) {
        // A container among the blocks may have stale pointers too.
        (Storage::Counted, Some(0..)) | (Storage::Unknown, Some(0)) => Counts::Explained,
        (Storage::Counted, Some(_)) => Counts::Unexplained,
        _ => Counts::None,
    }
}

/// Puts every block that is not held beneath a root.
pub(super) fn assign(marker: &mut Marker) -> Option<()> {
    let count = marker.blocks.all.len();
    marker.count_references()?;
    let mut pending = MappedVec::with_capacity(count)?;
    let mut starts = find_starts(marker, &mut pending)?;
    allow_for_registers(marker, &mut starts);
    starts.sort_unstable_by_key(|start| (start.verdict, start.block));
    for &Start { block, verdict, .. } in starts.iter() {
        let kind = match verdict {
            Verdict::InRegister => HolderKind::Register,
            Verdict::Cycle => HolderKind::Cycle,
            Verdict::Forgotten | Verdict::NoTop => HolderKind::Lost,
        };
        if !marker.is_held(block as usize) {
            let root = marker.tree.root(Origin::Fixed(kind));
            hold_tree(marker, block, root, kind.is_lost(), &mut pending);
        }
    }
    Some(())
}

fn find_starts(marker: &mut Marker, pending: &mut MappedVec<u32>) -> Option<MappedVec<Start>> {
    let count = marker.blocks.all.len();
    let mut starts = MappedVec::<Start>::with_capacity(count)?;
    // Each block that is not held has the number of its search in the place of a node, from 1 on.
    let mut searches = std::mem::replace(&mut marker.nodes, MappedVec::zeros(0)?);
    // A tree whose children point back to their parents is no cycle if its root has been forgotten.
    for wanted in [Counts::Unexplained, Counts::Explained, Counts::None] {
        for first in 0..count {
            if marker.is_held(first) || searches[first] != 0 || counts_of(marker, first) != wanted {
                continue;
            }
            let (number, mut weight, mut comes_back) = (starts.len() as u32 + 1, 0u32, false);
            searches[first] = number;
            pending.push(first as u32);
            while let Some(index) = pending.pop() {
                let block = marker.blocks.all[index as usize];
                weight =
                    weight.saturating_add(block.size().div_ceil(16).try_into().unwrap_or(u32::MAX));
                marker.blocks.visit_targets(block, marker.memory, |target, _| {
                    match searches[target] {
                        _ if marker.is_held(target) => {}
                        0 => {
                            searches[target] = number;
                            pending.push(target as u32);
                        }
                        own if own == number => comes_back |= target == first,
                        earlier => {
                            let start = &mut starts[earlier as usize - 1];
                            if start.block as usize == target && start.verdict != Verdict::NoTop {
                                (start.verdict, weight) =
                                    (Verdict::NoTop, weight.saturating_add(start.weight));
                            }
                        }
                    }
                });
            }
            let verdict = if comes_back && wanted == Counts::Explained {
                Verdict::Cycle
            } else {
                Verdict::Forgotten
            };
            starts.push(Start { block: first as u32, weight, verdict });
        }
    }
    marker.nodes = searches;
    Some(starts)
}

/// Sets the heaviest trees of each group aside, as many as registers may hold. A cycle's counts prove that none does.
fn allow_for_registers(marker: &Marker, starts: &mut [Start]) {
    let registers = if HIDDEN_BLOCKS.load(Relaxed) > 0 {
        usize::MAX
    } else {
        marker.exchange.unknown_registers()
    };
    if registers == 0 {
        return;
    }
    let kind_of = |start: &Start| {
        (start.verdict, marker.exchange.group(marker.blocks.all[start.block as usize].bucket()).0)
    };
    starts.sort_unstable_by_key(|start| (kind_of(start), Reverse(start.weight)));
    for alike in starts.chunk_by_mut(|a, b| kind_of(a) == kind_of(b)) {
        for start in
            alike.iter_mut().take(registers).filter(|start| start.verdict == Verdict::Forgotten)
        {
            start.verdict = Verdict::InRegister;
        }
    }
}

fn hold_tree(
    marker: &mut Marker,
    top: u32,
    root: NodeId,
    is_lost: bool,
    pending: &mut MappedVec<u32>,
) {
    let (blocks, memory) = (marker.blocks, marker.memory);
    marker.hold(top as usize, root);
    pending.push(top);
    while let Some(index) = pending.pop() {
        let (block, holder) = (blocks.all[index as usize], marker.nodes[index as usize]);
        if is_lost {
            marker.exchange.add_lost(block.bucket(), block.size());
        }
        blocks.visit_targets(block, memory, |target, _| {
            if !marker.is_held(target) {
                marker.hold(target, holder);
                pending.push(target as u32);
            }
        });
    }
}
