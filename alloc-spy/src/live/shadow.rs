//! A number for each block, found from its address without a search. Runs in the allocator hook.
//!
//! Every 16 bytes of the heap have a cell of two, in pages that are mapped as the heap reaches
//! them. Cells are written with plain stores, because the allocator already orders the reuse of an
//! address. Blocks that are not aligned to 16 bytes have cells of their own, in one plane for each
//! remainder.

use std::ops::Range;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU16};

use memmap2::{MmapMut, MmapRaw};
use stackspy_process::inline::InlineAtomic;
use stackspy_process::os::KeepErrno;

use super::spin::Spin;

/// A leaf covers 16 MiB. Smaller ones would use up the mappings that a process may have.
const LEAF_BITS: u32 = 20;
const BRANCH_BITS: u32 = 14;
/// The bits of an address that are mapped. Higher bits are tags.
const ADDRESS_BITS: u32 = LEAF_BITS + 2 * BRANCH_BITS;

type Leaf = [AtomicU16; 1 << LEAF_BITS];
type Branch<T> = [AtomicPtr<T>; 1 << BRANCH_BITS];

/// A cell for each address, 0 at first.
#[derive(Default)]
struct Cells {
    root: AtomicPtr<Branch<Branch<Leaf>>>,
    /// The mappings that own all nodes.
    mappings: Spin<Vec<MmapRaw>>,
}

/// The indices in the root, in a branch and in a leaf.
#[inline(always)]
fn path(address: usize) -> [usize; 3] {
    let address = address as u64 & ((1 << ADDRESS_BITS) - 1);
    let key = (address & 15) << (ADDRESS_BITS - 4) | address >> 4;
    [
        (key >> (LEAF_BITS + BRANCH_BITS)) as usize,
        (key >> LEAF_BITS) as usize & ((1 << BRANCH_BITS) - 1),
        key as usize & ((1 << LEAF_BITS) - 1),
    ]
}

impl Cells {
    /// The cell of an address; `None` if no cell near it has ever been made.
    #[inline(always)]
    fn find(&self, address: usize) -> Option<&AtomicU16> {
        let [in_root, in_branch, in_leaf] = path(address);
        if let Some(root) = self.node(&self.root)
            && let Some(branch) = self.node(&root[in_root])
            && let Some(leaf) = self.node(&branch[in_branch])
        {
            return Some(&leaf[in_leaf]);
        }
        None
    }

    /// The cell of an address; `None` if the system has no memory for it.
    #[inline(always)]
    fn find_or_make(&self, address: usize) -> Option<&AtomicU16> {
        match self.find(address) {
            None => self.make(address),
            found => found,
        }
    }

    #[cold]
    #[inline(never)]
    fn make(&self, address: usize) -> Option<&AtomicU16> {
        let _errno = KeepErrno::now();
        let [in_root, in_branch, in_leaf] = path(address);
        let root = self.node_or_new(&self.root)?;
        let branch = self.node_or_new(&root[in_root])?;
        Some(&self.node_or_new(&branch[in_branch])?[in_leaf])
    }

    #[inline(always)]
    fn node<T>(&self, link: &AtomicPtr<T>) -> Option<&T> {
        let node = link.load_inline(Acquire);
        // SAFETY: A link is null or leads into one of our mappings, and zeros are a valid node.
        if node as usize == 0 { None } else { Some(unsafe { &*node }) }
    }

    fn node_or_new<T>(&self, link: &AtomicPtr<T>) -> Option<&T> {
        if self.node(link).is_none() {
            let mapping = MmapRaw::from(MmapMut::map_anon(size_of::<T>()).ok()?);
            // A huge page would make the whole mapping resident at the first store.
            #[cfg(target_os = "linux")]
            let _ = mapping.advise(memmap2::Advice::NoHugePage);
            let node = mapping.as_mut_ptr().cast();
            if link.compare_exchange(std::ptr::null_mut(), node, AcqRel, Acquire).is_ok() {
                self.mappings.with(|mappings| mappings.push(mapping));
            }
        }
        self.node(link)
    }

    fn release_memory(&self) {
        #[cfg(target_os = "linux")]
        self.mappings.with(|mappings| {
            for mapping in mappings {
                // SAFETY: To other threads, it is as if zeros were stored, which every node allows.
                let _ = unsafe { mapping.unchecked_advise(memmap2::UncheckedAdvice::DontNeed) };
            }
        });
    }
}

/// Set in a cell whose code continues in the second map.
const HAS_HIGH_PART: u16 = 1 << 15;

/// A code of 31 bits for each address, 0 at first. Few scopes have codes that need the high part.
#[derive(Default)]
pub(super) struct ShadowMap {
    low: Cells,
    high: Cells,
}

impl ShadowMap {
    /// Sets an address's code, and says whether there was memory for it.
    #[inline(always)]
    pub(super) fn set(&self, address: usize, code: u32) -> bool {
        let Some(cell) = self.low.find_or_make(address) else { return false };
        let mut low = code as u16;
        if code >= HAS_HIGH_PART as u32 {
            let Some(high) = self.high.find_or_make(address) else { return false };
            high.store_inline((code >> 15) as u16, Relaxed);
            low |= HAS_HIGH_PART;
        }
        // The store releases for the sake of a waiting block, whose code changes while another
        // thread may free it.
        cell.store_inline(low, Release);
        true
    }

    /// Returns the address's code, and makes it 0 unless it is `kept`.
    #[inline(always)]
    pub(super) fn take_unless(&self, address: usize, kept: u32) -> u32 {
        let Some(cell) = self.low.find(address) else { return 0 };
        let low = cell.load_inline(Acquire);
        let mut code = (low & !HAS_HIGH_PART) as u32;
        if low & HAS_HIGH_PART != 0 {
            code |=
                self.high.find(address).map_or(0, |high| high.load_inline(Relaxed) as u32) << 15;
        }
        if low != 0 && code != kept {
            cell.store_inline(0, Relaxed);
        }
        code
    }

    /// The addresses of the map's own memory.
    pub(super) fn mappings(&self) -> Vec<Range<usize>> {
        let range = |it: &MmapRaw| it.as_ptr().addr()..it.as_ptr().addr() + it.len();
        let of = |cells: &Cells| cells.mappings.with(|all| Vec::from_iter(all.iter().map(range)));
        [of(&self.low), of(&self.high)].concat()
    }

    /// Forgets all codes if the system can take their memory back while threads still use the map.
    pub(super) fn release_memory(&self) {
        self.low.release_memory();
        self.high.release_memory();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbours_at_any_alignment_and_distance_keep_their_own_codes() {
        let map = ShadowMap::default();
        let far = (5..usize::BITS.min(ADDRESS_BITS)).map(|bit| 1 << bit);
        let addresses: Vec<usize> = (1..32).chain(far).collect();
        let code_at =
            |at: usize| [7, 0x7fff, 0x8000, 0x1_0000, 0x7fff_ff00][at % 5] + at as u32 / 5;
        for (at, &address) in addresses.iter().enumerate() {
            assert_eq!(map.take_unless(address, 0), 0);
            assert!(map.set(address, code_at(at)));
        }
        for (at, &address) in addresses.iter().enumerate() {
            assert_eq!(map.take_unless(address, code_at(at)), code_at(at));
            assert_eq!([0; 2].map(|_| map.take_unless(address, 0)), [code_at(at), 0]);
        }
    }
}
