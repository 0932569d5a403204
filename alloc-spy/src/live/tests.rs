//! Seeded writers race with each other and with a reader. CI also runs these under ThreadSanitizer.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use stackspy_stacks::store::BucketId;

use super::{HeapWriter, LiveHeap, NewBlock};
use crate::sampling::Weight;

const THREADS: u32 = 3;
const BUCKETS: u32 = 100;
/// Enough for each thread to turn to batches, where the heap allows them.
const BLOCKS_OF_THREAD: usize = 15_000;

/// A made-up block. The heap never reads a block's memory.
struct Block {
    address: usize,
    size: usize,
    bucket: BucketId,
}

/// Allocates blocks, some of which wait for a guest's stack at first, and frees other threads'.
fn allocate_and_free(heap: &Arc<LiveHeap>, thread: u32, alive: &Mutex<Vec<Block>>) {
    let mut writer = HeapWriter::new(heap.clone());
    let mut random = fastrand::Rng::with_seed(thread.into());
    let waiting_bucket = BucketId(BUCKETS + thread);
    for number in 0..BLOCKS_OF_THREAD {
        let address = (number * THREADS as usize + thread as usize + 1) * 16;
        let (size, bucket) = (random.usize(1..1000), BucketId(random.u32(..BUCKETS)));
        let weight = Weight::of(size, None);
        let block = NewBlock { address, size, is_resized: false };
        let is_waiting = random.u32(..10) == 0;
        if is_waiting {
            writer.allocate_waiting(block, waiting_bucket, weight);
        } else {
            writer.allocate(block, bucket, weight);
        }
        // From here on, another thread may free the block, even while it is being resolved.
        alive.lock().unwrap().push(Block { address, size, bucket });
        if is_waiting {
            writer.resolve(&mut [(waiting_bucket, bucket)], &[address]);
        }
        let freed = alive.lock().unwrap().pop_if(|_| random.u32(..10) > 0);
        if let Some(block) = freed {
            writer.free(block.address, block.size, false);
        }
    }
}

fn assert_sums_are_those_of_the_blocks_left(has_exact_peak: bool) {
    let heap = Arc::new(LiveHeap::new(None, has_exact_peak));
    let (alive, is_done) = (Mutex::new(Vec::new()), AtomicBool::new(false));
    std::thread::scope(|threads| {
        threads.spawn(|| {
            while !is_done.load(Relaxed) {
                assert_eq!(heap.snapshot().unfollowed, 0);
                std::thread::yield_now();
            }
        });
        let (heap, alive) = (&heap, &alive);
        let start = |thread| threads.spawn(move || allocate_and_free(heap, thread, alive));
        let writers: Vec<_> = (0..THREADS).map(start).collect();
        let outcomes: Vec<_> = writers.into_iter().map(|writer| writer.join()).collect();
        is_done.store(true, Relaxed);
        assert!(outcomes.iter().all(Result::is_ok));
    });
    let counts = heap.snapshot().counts;
    let mut expected = vec![(0, 0); counts.len().max(BUCKETS as usize)];
    for block in alive.into_inner().unwrap() {
        let (count, bytes) = &mut expected[block.bucket.0 as usize];
        *count += 1;
        *bytes += block.size as u64;
    }
    let found: Vec<_> = counts.iter().map(|it| (it.live.count, it.live.bytes)).collect();
    assert_eq!(found, expected);
}

#[test]
fn threads_that_share_the_lock_leave_exact_sums() {
    assert_sums_are_those_of_the_blocks_left(true);
}

#[test]
fn threads_that_report_in_batches_leave_exact_sums() {
    assert_sums_are_those_of_the_blocks_left(false);
}
