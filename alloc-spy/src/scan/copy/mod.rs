//! The scan itself. All of it runs in the frozen copy, and so never allocates.
//!
//! A value that has moved leaves a copy of its pointers behind, so a block often seems to have several
//! holders. Pointers are therefore followed in the order of their [`Trust`], and the unused parts of
//! [`containers`] not at all. In doubt, a block counts as held, and never as lost.

mod blocks;
mod containers;
mod glibc;
mod lost;
mod marking;
mod memory;
mod musl;
mod tables;

use std::ops::Range;

use stackspy_model::scan::HolderKind;
use stackspy_process::frozen_copy::MappedVec;

use self::blocks::Blocks;
pub(super) use self::containers::Layouts;
use self::marking::{Marker, Source, Trust};
use self::memory::{Memory, without};
use super::exchange::{Exchange, Origin, StackState};
use super::roots::{Root, RootKind, Roots};
use crate::live::BlockTable;

/// Scans the heap, and publishes the results. `None` if there is no memory for that.
pub(super) fn scan(
    table: &BlockTable,
    roots: &Roots,
    layouts: Layouts,
    exchange: &Exchange,
) -> Option<()> {
    // The mappings are read first, so that they have none of the scan's own.
    let memory = Memory::read()?;
    let blocks = Blocks::of(table, &memory)?;
    exchange.wait_for_plan();
    let mut marker = Marker::new(&blocks, &memory, table, layouts, exchange)?;
    let trust_in = |root: &Root| trust_in(root, roots, exchange);
    let follow = |marker: &mut Marker, is_wanted: fn(Trust) -> bool| {
        for (index, root) in roots.all.iter().enumerate() {
            if let Some(trust) = trust_in(root).filter(|&trust| is_wanted(trust)) {
                let is_variable =
                    matches!(root.kind, RootKind::Static { .. } | RootKind::ThreadLocal { .. });
                let source =
                    Source::Root { index: index as u32, start: root.addresses.start, is_variable };
                memory.visit_written(root.addresses.clone(), |part| {
                    marker.follow(part, source, trust)
                });
            }
        }
    };
    follow(&mut marker, |trust| trust == Trust::Field);
    marker.drain(Trust::Field);
    marker.count_references()?;
    follow(&mut marker, |trust| trust == Trust::Local);
    marker.drain(Trust::Borrow);
    follow(&mut marker, |trust| trust == Trust::Doubtful);
    let mut known = MappedVec::with_capacity(roots.all.len() + 1)?;
    let is_in_use = |root: &&Root| !matches!(root.kind, RootKind::EndedStack { control_block } if !memory.has_control_block_at(control_block));
    for Range { start, end } in roots
        .all
        .iter()
        .filter(is_in_use)
        .map(|root| root.addresses.clone())
        .chain([memory.own_addresses()])
    {
        known.push((start, end));
    }
    let unrecorded = Source::Unrecorded(marker.tree.root(Origin::Fixed(HolderKind::Unrecorded)));
    visit_unrecorded(&memory, &blocks, table, &mut known, |part| {
        marker.follow(part, unrecorded, Trust::Doubtful)
    });
    marker.finish()?;

    lost::assign(&mut marker)?;
    marker.publish();
    Some(())
}

/// How far the pointers in a root are believed; `None` if it has none.
fn trust_in(root: &Root, roots: &Roots, exchange: &Exchange) -> Option<Trust> {
    let (thread, if_still) = match root.kind {
        RootKind::Static { .. } | RootKind::ThreadLocal { .. } => return Some(Trust::Field),
        RootKind::EndedStack { .. } | RootKind::Own => return None,
        RootKind::Frame { thread, .. } => (thread, Some(Trust::Local)),
        RootKind::Stack { thread } => (thread, Some(Trust::Doubtful)),
        RootKind::DeadFrames { thread } => {
            let is_read =
                exchange.reads_dead_frames() && roots.threads[thread].callers_stack.is_none();
            (thread, is_read.then_some(Trust::Doubtful))
        }
    };
    match exchange.stack_state(thread) {
        StackState::Dead => None,
        StackState::Still => if_still,
        // The thread that has asked has not left the frames that it had then.
        StackState::Moving
            if roots.threads[thread].callers_stack.is_some() && exchange.reads_dead_frames() =>
        {
            if_still
        }
        StackState::Moving => Some(Trust::Doubtful),
    }
}

/// Visits the memory that is no root, no block of the heap, and no free chunk. It may hold blocks that
/// are older than the scope, those of C code, or an arena of the program's own.
fn visit_unrecorded(
    memory: &Memory,
    blocks: &Blocks,
    table: &BlockTable,
    known: &mut MappedVec<(usize, usize)>,
    mut visit: impl FnMut(Range<usize>),
) {
    known.sort_unstable();
    // From here on the ends rise too, so that they can be searched.
    let mut end = 0;
    for range in known.iter_mut() {
        end = end.max(range.1);
        range.1 = end;
    }
    let mut visit_outside_blocks = |range: Range<usize>| {
        let first = known.partition_point(|&(_, end)| end <= range.start);
        without(range, known[first..].iter().map(|&(start, end)| start..end), |range| {
            without(range.clone(), blocks.from(range.start), |range| {
                memory.visit_written(range, &mut visit)
            });
        });
    };
    for mapping in memory.mappings().iter().filter(|mapping| memory::may_hold_pointers(mapping)) {
        if cfg!(target_env = "musl") {
            musl::visit_parts_in_use(mapping, memory, |part, is_slot| {
                // Around a block, its slot has what earlier ones have left.
                let next = || blocks.from(part.start).find(|block| block.end > part.start);
                let has_block = || next().is_some_and(|block| block.start < part.end);
                if !(is_slot && has_block()) {
                    visit_outside_blocks(part);
                }
            });
            continue;
        }
        let is_known = |chunk: Range<usize>| {
            blocks.find(chunk.start).is_some() || glibc::is_in_free_list(chunk, memory, table)
        };
        let is_walked = glibc::visit_chunks_in_use(mapping, |chunk| {
            if !is_known(chunk.clone()) {
                visit_outside_blocks(chunk);
            }
        });
        if !is_walked {
            visit_outside_blocks(mapping.addresses());
        }
    }
}
