//! The blocks that one scope allocated and nobody has freed yet. Runs in the allocator hook.
//!
//! Frees come from any thread, so the blocks are sharded by address. The sums have one lock of
//! their own, because a peak is only exact if all threads agree on the order of events.

pub(crate) mod spin;

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use stackspy_report::Metric;

use crate::hook::Frees;
use crate::live::spin::Spin;
use crate::sampling::{self, Weight};

/// An index into the heap's sites. Each row of a ledger has its own.
pub(crate) type SiteId = u32;

/// Twelve bytes. The size is not kept, since `dealloc` is told it.
#[derive(Clone, Copy)]
#[repr(C, packed(4))]
struct Block {
    address: usize,
    site: SiteId,
}

#[derive(Clone, Default)]
pub(crate) struct SiteSums {
    pub(crate) live: Weight,
    /// What was alive at the peak, if the site has changed since then.
    pub(crate) at_peak: Weight,
    /// [`Sums::peaks`] when the site last changed.
    changed_after: u64,
    pub(crate) temporary: u64,
    pub(crate) size_classes: [u64; Metric::SIZE_CLASSES.len()],
}

impl SiteSums {
    fn absorb(&mut self, other: &mut Self, peaks: u64) {
        self.note_peak(peaks);
        other.note_peak(peaks);
        let other = std::mem::take(other);
        for (sum, more) in [(&mut self.live, other.live), (&mut self.at_peak, other.at_peak)] {
            sum.count += more.count;
            sum.bytes += more.bytes;
        }
        self.temporary += other.temporary;
        self.size_classes.iter_mut().zip(other.size_classes).for_each(|(sum, more)| *sum += more);
    }

    /// Copying every site at each new peak would be slow, so each does it on its next change.
    #[inline(always)]
    fn note_peak(&mut self, peaks: u64) {
        if self.changed_after != peaks {
            (self.at_peak, self.changed_after) = (self.live, peaks);
        }
    }
}

#[derive(Default)]
struct Sums {
    bytes: u64,
    peak_bytes: u64,
    /// How often the peak was reached or raised.
    peaks: u64,
    sites: Vec<SiteSums>,
}

const SHARD_BITS: u32 = 4;

pub(crate) struct LiveHeap {
    sample_every: Option<u64>,
    sums: Spin<Sums>,
    shards: [Spin<HashTable<Block>>; 1 << SHARD_BITS],
}

const MIX: u64 = 0x9e37_79b9_7f4a_7c15;

/// Blocks that are neighbours in memory get neighbouring slots, which keeps the table's hot part
/// as small as the heap's. The top bits, which hashbrown compares first, are well mixed.
#[inline(always)]
fn hash(address: usize) -> u64 {
    let address = address as u64;
    let slot = ((address >> 10).wrapping_mul(MIX) >> 32) + (address >> 5 & 31);
    address.wrapping_mul(MIX) & 0xfe << 56 | slot
}

impl LiveHeap {
    pub(crate) fn new(sample_every: Option<u64>) -> Self {
        Self { sample_every, sums: Spin::default(), shards: Default::default() }
    }

    pub(crate) fn frees(&self) -> Frees {
        if self.sample_every.is_some() { Frees::Sampled } else { Frees::All }
    }

    #[inline(always)]
    fn shard(&self, address: usize) -> &Spin<HashTable<Block>> {
        &self.shards[((address as u64 >> 16).wrapping_mul(MIX) >> (64 - SHARD_BITS)) as usize]
    }

    pub(crate) fn add_site(&self) -> SiteId {
        self.sums.with(|sums| {
            sums.sites.push(SiteSums::default());
            sums.sites.len() as SiteId - 1
        })
    }

    #[inline(always)]
    pub(crate) fn insert(&self, address: usize, site: SiteId) {
        self.shard(address).with(|blocks| {
            match blocks.entry(hash(address), |b| b.address == address, |b| hash(b.address)) {
                // Its free was missed, in a signal handler that interrupted the hook.
                Entry::Occupied(mut stale) => stale.get_mut().site = site,
                Entry::Vacant(slot) => {
                    slot.insert(Block { address, site });
                    if self.sample_every.is_some() {
                        sampling::note_sampled(address);
                    }
                }
            }
        });
    }

    #[inline(always)]
    pub(crate) fn remove(&self, address: usize) -> Option<SiteId> {
        let is_sampled = self.sample_every.is_some();
        if is_sampled && !sampling::may_be_sampled(address) {
            return None;
        }
        let site = self.shard(address).with(|blocks| {
            Some(blocks.find_entry(hash(address), |b| b.address == address).ok()?.remove().0.site)
        })?;
        if is_sampled {
            sampling::forget_sampled(address);
        }
        Some(site)
    }

    #[inline(always)]
    pub(crate) fn count_allocation(&self, site: SiteId, size: usize, weight: Weight) {
        let class = size_class(size);
        self.sums.with(|sums| {
            let Some(site) = sums.sites.get_mut(site as usize) else { return };
            site.note_peak(sums.peaks);
            site.live.count += weight.count;
            site.live.bytes += weight.bytes;
            site.size_classes[class] += weight.count;
            sums.bytes += weight.bytes;
            if sums.bytes >= sums.peak_bytes {
                sums.peak_bytes = sums.bytes;
                sums.peaks += 1;
            }
        });
    }

    #[inline(always)]
    pub(crate) fn count_free(&self, site: SiteId, size: usize, is_temporary: bool) {
        let weight = Weight::of(size, self.sample_every);
        self.sums.with(|sums| {
            let Some(site) = sums.sites.get_mut(site as usize) else { return };
            site.note_peak(sums.peaks);
            site.live.count = site.live.count.saturating_sub(weight.count);
            site.live.bytes = site.live.bytes.saturating_sub(weight.bytes);
            site.temporary += if is_temporary { weight.count } else { 0 };
            sums.bytes = sums.bytes.saturating_sub(weight.bytes);
        });
    }

    /// Moves all that the first site of each pair has to the second. `blocks` has the addresses
    /// of their blocks, and perhaps others.
    pub(crate) fn move_sites(&self, moves: &mut [(SiteId, SiteId)], blocks: &[usize]) {
        moves.sort_unstable();
        self.sums.with(|sums| {
            for &(from, to) in &*moves {
                if let Ok([from, to]) = sums.sites.get_disjoint_mut([from as usize, to as usize]) {
                    to.absorb(from, sums.peaks);
                }
            }
        });
        for &address in blocks {
            self.shard(address).with(|blocks| {
                if let Some(block) = blocks.find_mut(hash(address), |b| b.address == address)
                    && let Ok(at) = moves.binary_search_by_key(&{ block.site }, |&(from, _)| from)
                {
                    block.site = moves[at].1;
                }
            });
        }
    }

    /// The sums of every site at one instant. Call this with the gate shut.
    pub(crate) fn sites(&self) -> Vec<SiteSums> {
        let (mut sites, peaks) = self.sums.with(|sums| (sums.sites.clone(), sums.peaks));
        sites.iter_mut().for_each(|site| site.note_peak(peaks));
        sites
    }

    /// Forgets the blocks. Call this with the gate shut.
    pub(crate) fn clear(&self) {
        for shard in &self.shards {
            let blocks = shard.with(std::mem::take);
            if self.sample_every.is_some() {
                blocks.iter().for_each(|block| sampling::forget_sampled(block.address));
            }
        }
    }
}

impl Drop for LiveHeap {
    fn drop(&mut self) {
        self.clear();
    }
}

/// The index in [`Metric::SIZE_CLASSES`], by table, as a search would mispredict.
#[inline(always)]
fn size_class(size: usize) -> usize {
    const BY_BITS: [u8; 65] = {
        let (mut table, mut bits, mut class) = ([7; 65], 0, 0);
        while bits < 64 {
            class += (1 << bits > Metric::SIZE_CLASSES[class].1) as usize;
            table[bits] = class as u8;
            bits += 1;
        }
        table
    };
    BY_BITS[(usize::BITS - size.saturating_sub(1).leading_zeros()) as usize].into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_size_class_includes_its_limit() {
        for (class, &(_, limit)) in Metric::SIZE_CLASSES[..7].iter().enumerate() {
            assert_eq!(
                [limit, limit + 1].map(|size| size_class(size as usize)),
                [class, class + 1]
            );
        }
    }
}
