//! Splits the process's resident memory by what it is for. Call this with the gate at `InHook`.

use std::ops::Range;

use stackspy_model::Resident;
use stackspy_process::os::mappings::{
    self, ARENA_ALIGNMENT, Detail, Mapping, MappingKind, PageMap, PageState,
};
use stackspy_stacks::store::BucketId;

use crate::live::places::{self, Place};
use crate::live::{LiveHeap, LiveSnapshot};

/// A thread's stack lies just above a guard of at most this size.
const LARGEST_GUARD: usize = 64 << 10;

/// What one bucket's blocks do to pages.
#[derive(Clone, Copy, Default)]
pub(super) struct PageUse {
    /// The free bytes of the pages that its blocks keep, though those are mostly free.
    pub(super) kept: u64,
    pub(super) untouched: u64,
}

/// A mapping, with what has been found in it.
struct Region {
    mapping: Mapping,
    live: u64,
    own: u64,
    has_had_block: bool,
}

impl Region {
    /// Whether an allocator keeps free memory here. glibc gives a large block a mapping of its own, which
    /// the kernel joins with its neighbours, and which is not among these.
    fn is_allocators(&self) -> bool {
        let Mapping { kind, start, is_unreserved, .. } = self.mapping;
        let has_sign = self.has_had_block || start.is_multiple_of(ARENA_ALIGNMENT);
        kind == MappingKind::Heap || (kind == MappingKind::Anonymous && is_unreserved && has_sign)
    }
}

struct Survey {
    regions: Vec<Region>,
    pages: PageMap,
    page_bytes: usize,
    by_bucket: Vec<PageUse>,
    /// The resident page that the last block ended in, its bytes in use, and its blocks.
    page: (usize, usize, Vec<BucketId>),
    /// The bytes of all blocks that have been found.
    located: u64,
}

impl Survey {
    fn region(&mut self, address: usize) -> Option<&mut Region> {
        let at = self.regions.partition_point(|region| region.mapping.end <= address);
        self.regions.get_mut(at).filter(|region| region.mapping.start <= address)
    }

    fn add_block(&mut self, block: Range<usize>, bucket: BucketId) {
        self.located += block.len() as u64;
        let mut start = block.start;
        while start < block.end {
            let page = start & !(self.page_bytes - 1);
            let bytes = block.end.min(page + self.page_bytes) - start;
            start += bytes;
            if page != self.page.0 {
                match self.pages.state(page) {
                    Some(PageState::Absent) => self
                        .by_bucket
                        .get_mut(bucket.0 as usize)
                        .into_iter()
                        .for_each(|it| it.untouched += bytes as u64),
                    Some(PageState::Swapped) | None => {}
                    Some(PageState::Shared | PageState::Exclusive) => self.turn_to(page),
                }
            }
            if page == self.page.0 {
                self.page.1 += bytes;
                self.page.2.push(bucket);
            }
        }
    }

    /// Sums up the last page, and begins another.
    fn turn_to(&mut self, next: usize) {
        let (page, used) =
            (std::mem::replace(&mut self.page.0, next), std::mem::take(&mut self.page.1));
        let free = self.page_bytes.saturating_sub(used);
        let is_allocators = self.region(page).is_some_and(|region| {
            (region.live, region.has_had_block) = (region.live + used as u64, true);
            region.is_allocators()
        });
        let share = if is_allocators && free > used { free / self.page.2.len().max(1) } else { 0 };
        for bucket in self.page.2.drain(..).filter(|_| share > 0) {
            self.by_bucket
                .get_mut(bucket.0 as usize)
                .into_iter()
                .for_each(|it| it.kept += share as u64);
        }
    }

    fn add_own(&mut self, own: Range<usize>) -> Option<()> {
        let first = self.regions.partition_point(|region| region.mapping.end <= own.start);
        for region in self.regions[first..].iter_mut().take_while(|it| it.mapping.start < own.end) {
            let common = own.start.max(region.mapping.start)..own.end.min(region.mapping.end);
            region.own += self.pages.exclusive_bytes(common)?;
        }
        Some(())
    }

    fn sum(&self) -> Resident {
        let (mut sum, mut below) = (Resident::default(), Mapping::default());
        for region in &self.regions {
            let mapping = region.mapping;
            let own = region.own.min(mapping.resident);
            let live = region.live.min(mapping.resident - own);
            let rest = mapping.resident - own - live;
            let is_guarded = below.end == mapping.start
                && !below.is_readable
                && below.addresses().len() <= LARGEST_GUARD;
            let of_file = rest.saturating_sub(mapping.anonymous);
            (sum.own, sum.live) = (sum.own + own, sum.live + live);
            match mapping.kind {
                _ if region.is_allocators() => sum.free += rest,
                MappingKind::Stack => sum.stacks += rest,
                MappingKind::Anonymous if is_guarded => sum.stacks += rest,
                MappingKind::File => {
                    (sum.files, sum.other) = (sum.files + of_file, sum.other + rest - of_file)
                }
                _ => sum.other += rest,
            }
            below = mapping;
        }
        sum
    }
}

/// The parts of resident memory, and for an exact heap each bucket's use of pages. `own` has the mappings
/// that are stackspy's.
pub(super) fn measure(
    heap: &LiveHeap,
    live: &LiveSnapshot,
    own: &[Range<usize>],
) -> Option<(Resident, Vec<PageUse>)> {
    let mut regions = Vec::new();
    mappings::visit_mappings(Detail::Usage, |mapping| {
        regions.push(Region { mapping, live: 0, own: 0, has_had_block: false })
    })?;
    let mut survey = Survey {
        regions,
        pages: PageMap::open()?,
        page_bytes: mappings::page_bytes(),
        by_bucket: vec![PageUse::default(); if heap.is_sampled() { 0 } else { live.counts.len() }],
        page: Default::default(),
        located: 0,
    };
    own.iter().try_for_each(|mapping| survey.add_own(mapping.clone()))?;
    let mut shadows = PageMap::open()?;
    places::visit(
        heap,
        live,
        &mut |address| shadows.state(address) != Some(PageState::Absent),
        |place| match place {
            Place::Block(block, bucket) => survey.add_block(block, bucket),
            Place::Used(addresses) => {
                survey.region(addresses.end - 1).into_iter().for_each(|it| it.has_had_block = true)
            }
        },
    );
    survey.turn_to(0);
    let mut resident = survey.sum();
    // The blocks that were not sampled lie somewhere in the allocator's memory, or in mappings of their own.
    let mut elsewhere = live
        .counts
        .iter()
        .map(|counts| counts.live.bytes)
        .sum::<u64>()
        .saturating_sub(survey.located);
    for part in [&mut resident.free, &mut resident.other] {
        let taken = elsewhere.min(*part);
        (*part, resident.live, elsewhere) =
            (*part - taken, resident.live + taken, elsewhere - taken);
    }
    Some((resident, survey.by_bucket))
}
