//! Tells where a live heap's blocks lie. Call this with the gate at `InHook`.

use std::ops::Range;

use stackspy_stacks::store::BucketId;

use super::heap::{BlockCodes, FIRST_BUCKET_CODE, LiveHeap, LiveSnapshot, NOTED};
use super::shadow::{Found, STRETCH_BYTES};
use crate::sampling::Weight;

/// What [`visit`] finds.
pub(crate) enum Place {
    /// Addresses among which the heap has had a block at some time.
    Used(Range<usize>),
    /// A block. Unless the heap has kept its size, that is the mean of its bucket.
    Block(Range<usize>, BucketId),
}

/// Passes the heap's places to `visit`, in the order of addresses. Of a sampled heap it finds only the
/// samples. `is_touched` tells whether a page has ever been written to.
pub(crate) fn visit(
    heap: &LiveHeap,
    live: &LiveSnapshot,
    is_touched: &mut dyn FnMut(usize) -> bool,
    mut visit: impl FnMut(Place),
) {
    let timed = heap.lifetimes.alive();
    let BlockCodes::All(codes) = &heap.blocks else {
        let mut blocks = Vec::from_iter(timed);
        blocks.sort_unstable_by_key(|&(address, _)| address);
        return blocks.into_iter().for_each(|(address, block)| {
            visit(Place::Block(address..address + block.size, block.bucket))
        });
    };
    let mut untimed = Vec::from_iter(live.counts.iter().map(|counts| counts.live));
    for block in timed.values() {
        if let Some(Weight { count, bytes }) = untimed.get_mut(block.bucket.0 as usize) {
            (*count, *bytes) = (count.saturating_sub(1), bytes.saturating_sub(block.size as u64));
        }
    }
    let mean_sizes =
        Vec::from_iter(untimed.iter().map(|all| (all.bytes / all.count.max(1)) as usize));
    let block_at = |address: usize, code: u32| match (&heap.table, code) {
        (Some(table), _) => table.get(address),
        (None, NOTED) => timed.get(&address).map(|block| (block.bucket, block.size)),
        (None, _) => {
            let bucket = code.checked_sub(FIRST_BUCKET_CODE)?;
            let size =
                heap.kept_size(address).or_else(|| mean_sizes.get(bucket as usize).copied())?;
            Some((BucketId(bucket), size))
        }
    };
    // A block waits for the next, whose start bounds its size.
    let mut last: Option<(Range<usize>, BucketId)> = None;
    codes.visit(is_touched, |found| match found {
        Found::Stretch(start) => visit(Place::Used(start..start + STRETCH_BYTES)),
        Found::Code(address, code) => {
            if let Some((bucket, size)) = block_at(address, code)
                && let Some((before, its_bucket)) = last.replace((address..address + size, bucket))
            {
                visit(Place::Block(before.start..before.end.min(address), its_bucket));
            }
        }
    });
    last.into_iter().for_each(|(addresses, bucket)| visit(Place::Block(addresses, bucket)));
}
