//! What a scan needs to know of each block, in a heap that is scanned. Runs in the allocator hook.
//!
//! A scan reads the table in a frozen copy, at any moment. So all that it reads is in shadow maps, which
//! are whole after each store.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use hashbrown::HashMap;
use stackspy_model::scan::rounded_up;
use stackspy_stacks::store::BucketId;

use super::shadow::ShadowMap;
use super::spin::Spin;

/// The code at which a block has been freed, and no other has begun since.
const FREED: u32 = 1;
/// Any other code is this, plus twice the bucket, plus one if the block has grown to its size.
const FIRST_CODE: u32 = 2;
/// A size that has more bits than this continues in the cell of the address 16 bytes on.
const SIZE_BITS: u32 = 30;
/// A peak is scanned if it is a tenth higher than the last one that was, and by at least this much.
const LEAST_RISE: u64 = 16 << 10;
/// A peak counts as passed once the heap falls by this part of it.
const PARTS_OF_PEAK: u64 = 64;

/// How the blocks of one bucket have grown.
#[derive(Clone, Default)]
pub(crate) struct Growth {
    pub(crate) moved_bytes: u64,
    /// How many blocks have each rounded size, or had it when they were freed.
    pub(crate) final_sizes: BTreeMap<u64, u64>,
}

/// A block that a resize has replaced.
#[derive(Clone, Copy)]
pub(super) struct Replaced {
    pub(super) size: usize,
    pub(super) has_moved: bool,
}

#[derive(Default)]
pub(crate) struct BlockTable {
    buckets: ShadowMap,
    sizes: ShadowMap,
    blocks: AtomicU64,
    bytes: AtomicU64,
    /// The bytes at the last scan of a peak, and the most since then.
    scanned_bytes: AtomicU64,
    highest_bytes: AtomicU64,
    growths: Spin<HashMap<BucketId, Growth>>,
    /// Runs just before the free that ends a new peak.
    pub(crate) at_peak: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

impl BlockTable {
    /// Adds a block, and says whether there was memory for it.
    pub(super) fn insert(
        &self,
        address: usize,
        size: usize,
        bucket: BucketId,
        old: Option<Replaced>,
    ) -> bool {
        let grown_from = old.filter(|old| old.size < size);
        let (low, high) = (size as u32 & ((1 << SIZE_BITS) - 1), (size as u64 >> SIZE_BITS) as u32);
        let has_size = match high {
            0 => self.sizes.set(address, low),
            _ => {
                self.sizes.set(address + 16, high) && self.sizes.set(address, low | 1 << SIZE_BITS)
            }
        };
        if !has_size
            || !self
                .buckets
                .set(address, FIRST_CODE + 2 * bucket.0 + u32::from(grown_from.is_some()))
        {
            return false;
        }
        self.blocks.fetch_add(1, Relaxed);
        let bytes = self.bytes.fetch_add(size as u64, Relaxed).wrapping_add(size as u64);
        if bytes > self.highest_bytes.load(Relaxed) {
            self.highest_bytes.store(bytes, Relaxed);
        }
        if let Some(old) = grown_from {
            self.growths.with(|growths| {
                let growth = growths.entry(bucket).or_default();
                growth.moved_bytes += if old.has_moved { old.size as u64 } else { 0 };
                *growth.final_sizes.entry(rounded_up(size as u64)).or_default() += 1;
            });
        }
        true
    }

    /// Gives a block another bucket.
    pub(super) fn move_to(&self, address: usize, bucket: BucketId) {
        if self.buckets.get(address) >= FIRST_CODE {
            self.buckets.set(address, FIRST_CODE + 2 * bucket.0);
        }
    }

    /// Takes out a block that is about to be freed, and returns its bucket.
    pub(super) fn free(&self, address: usize, size: usize) -> Option<BucketId> {
        let (bytes, scanned) = (self.bytes.load(Relaxed), self.scanned_bytes.load(Relaxed));
        let highest = self.highest_bytes.load(Relaxed);
        if bytes >= scanned + (scanned / 10).max(LEAST_RISE)
            && bytes.saturating_sub(size as u64) < highest - highest / PARTS_OF_PEAK
            && self.scanned_bytes.compare_exchange(scanned, bytes, Relaxed, Relaxed).is_ok()
        {
            self.highest_bytes.store(bytes, Relaxed);
            self.at_peak.get().inspect(|scan| scan());
        }
        self.take_out(address, size).map(|(bucket, _)| bucket)
    }

    /// Takes out a block that is about to be resized, and returns its bucket.
    pub(super) fn begin_resize(&self, address: usize, size: usize) -> Option<BucketId> {
        let (bucket, has_grown) = self.take_out(address, size)?;
        if has_grown {
            self.growths.with(|growths| {
                let count =
                    growths.get_mut(&bucket)?.final_sizes.get_mut(&rounded_up(size as u64))?;
                *count = count.saturating_sub(1);
                Some(())
            });
        }
        Some(bucket)
    }

    fn take_out(&self, address: usize, size: usize) -> Option<(BucketId, bool)> {
        let code = self.buckets.get(address).checked_sub(FIRST_CODE)?;
        self.buckets.set(address, FREED);
        self.blocks.fetch_sub(1, Relaxed);
        self.bytes.fetch_sub(size as u64, Relaxed);
        Some((BucketId(code / 2), code % 2 == 1))
    }

    /// The addresses of the table's own memory.
    pub(super) fn mappings(&self) -> Vec<Range<usize>> {
        [self.buckets.mappings(), self.sizes.mappings()].concat()
    }

    pub(super) fn release_memory(&self) {
        self.buckets.release_memory();
        self.sizes.release_memory();
    }
}

#[cfg(target_os = "linux")]
impl BlockTable {
    /// The bucket and the size of the block that starts at an address.
    pub(crate) fn get(&self, address: usize) -> Option<(BucketId, usize)> {
        let code = self.buckets.get(address).checked_sub(FIRST_CODE)?;
        let low = self.sizes.get(address) as usize;
        let size = match low >> SIZE_BITS {
            0 => low,
            _ => (self.sizes.get(address + 16) as usize) << SIZE_BITS | low ^ 1 << SIZE_BITS,
        };
        Some((BucketId(code / 2), size))
    }
}

stackspy_process::if_linux_port!({
    impl BlockTable {
        /// How many blocks there are.
        pub(crate) fn count(&self) -> u64 {
            self.blocks.load(Relaxed)
        }

        /// Whether a block has been freed at this address, and none has begun there since.
        pub(crate) fn was_freed(&self, address: usize) -> bool {
            self.buckets.get(address) == FREED
        }

        /// Passes each block's address, bucket and size to `visit`, in the order of addresses. It
        /// allocates nothing.
        pub(crate) fn visit(
            &self,
            is_touched: &mut dyn FnMut(usize) -> bool,
            mut visit: impl FnMut(usize, BucketId, usize),
        ) {
            self.buckets.visit(is_touched, |found| {
                if let super::shadow::Found::Code(address, FIRST_CODE..) = found
                    && let Some((bucket, size)) = self.get(address)
                {
                    visit(address, bucket, size);
                }
            });
        }

        /// Call this with the gate at `InHook`.
        pub(crate) fn growths(&self) -> HashMap<BucketId, Growth> {
            self.growths.with(|growths| growths.clone())
        }
    }
});
