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

    /// Passes the cells of each 32 KiB of addresses to `visit`, in rising order: the first address, and
    /// for each remainder its cells, if `is_touched` says so of the page that they lie in.
    #[cfg(target_os = "linux")]
    fn visit(&self, is_touched: &mut dyn FnMut(usize) -> bool, visit: &mut StretchVisitor) {
        const BRANCHES_OF_PLANE: usize = 1 << (BRANCH_BITS - 4);
        /// The links that fill a page.
        const LINKS: usize = 512;
        let Some(root) = self.node(&self.root) else { return };
        for in_root in 0..BRANCHES_OF_PLANE {
            let branches: [_; 16] =
                std::array::from_fn(|plane| self.node(&root[plane * BRANCHES_OF_PLANE + in_root]));
            for first in (0..1 << BRANCH_BITS).step_by(LINKS) {
                if !branches
                    .iter()
                    .flatten()
                    .any(|branch| is_touched(branch[first..].as_ptr().addr()))
                {
                    continue;
                }
                for in_branch in first..first + LINKS {
                    let leaves = branches.map(|branch| self.node(&branch?[in_branch]));
                    if leaves.iter().any(Option::is_some) {
                        let start = (in_root << BRANCH_BITS | in_branch) << (LEAF_BITS + 4);
                        visit_leaves(start, &leaves, is_touched, visit);
                    }
                }
            }
        }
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

/// Takes the first address of a stretch, and its cells for each remainder that has any.
#[cfg(target_os = "linux")]
type StretchVisitor<'a> = dyn FnMut(usize, &[(usize, &[AtomicU16])]) + 'a;

/// The addresses whose cells fill a page of 4 KiB.
#[cfg(target_os = "linux")]
pub(crate) const STRETCH_BYTES: usize = 32 << 10;

#[cfg(target_os = "linux")]
fn visit_leaves(
    start: usize,
    leaves: &[Option<&Leaf>; 16],
    is_touched: &mut dyn FnMut(usize) -> bool,
    visit: &mut StretchVisitor,
) {
    const CELLS: usize = STRETCH_BYTES / 16;
    // One plane is asked at a time, since `is_touched` is quick only while addresses rise.
    let mut planes_of_page = [0u16; (1 << LEAF_BITS) / CELLS];
    for (plane, leaf) in leaves.iter().enumerate() {
        for (planes, cells) in
            planes_of_page.iter_mut().zip(leaf.iter().flat_map(|leaf| leaf.chunks(CELLS)))
        {
            *planes |= u16::from(is_touched(cells.as_ptr().addr())) << plane;
        }
    }
    for (page, planes) in planes_of_page.into_iter().enumerate().filter(|&(_, planes)| planes != 0)
    {
        let (mut touched, mut count) = ([(0, &[][..]); 16], 0);
        for (plane, leaf) in leaves.iter().enumerate() {
            if let Some(leaf) = leaf.filter(|_| planes >> plane & 1 == 1) {
                touched[count] = (plane, &leaf[page * CELLS..][..CELLS]);
                count += 1;
            }
        }
        visit(start + page * STRETCH_BYTES, &touched[..count]);
    }
}

/// What [`ShadowMap::visit`] finds.
#[cfg(target_os = "linux")]
pub(crate) enum Found {
    /// The [`STRETCH_BYTES`] from this address on have had a code at some time.
    Stretch(usize),
    /// An address and its code.
    Code(usize, u32),
}

/// Set in a cell whose code continues in the second map.
const HAS_HIGH_PART: u16 = 1 << 15;

/// A code of 31 bits for each address, 0 at first. Few scopes have codes that need the high part.
#[derive(Default)]
pub(super) struct ShadowMap {
    low: Cells,
    high: Cells,
}

/// The cell of one address in a [`ShadowMap`], for codes without a high part.
pub(super) struct ShortCell<'a>(&'a AtomicU16);

impl ShortCell<'_> {
    /// Codes from this one on need the map's own methods.
    pub(super) const END: u32 = HAS_HIGH_PART as u32;

    /// The code, or at least [`END`](Self::END) if it has a high part.
    #[inline(always)]
    pub(super) fn get(&self) -> u32 {
        self.0.load_inline(Acquire) as u32
    }

    /// Sets a code below [`END`](Self::END).
    #[inline(always)]
    pub(super) fn set(&self, code: u32) {
        self.0.store_inline(code as u16, Release);
    }
}

impl ShadowMap {
    /// An address's cell; `None` if it is yet to be mapped.
    #[inline(always)]
    #[expect(clippy::manual_map, reason = "the method is a call when unoptimised")]
    pub(super) fn short_cell(&self, address: usize) -> Option<ShortCell<'_>> {
        match self.low.find(address) {
            Some(cell) => Some(ShortCell(cell)),
            None => None,
        }
    }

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
        let code = self.whole_code(address, low);
        if low != 0 && code != kept {
            cell.store_inline(0, Relaxed);
        }
        code
    }

    #[inline(always)]
    fn whole_code(&self, address: usize, low: u16) -> u32 {
        let mut code = (low & !HAS_HIGH_PART) as u32;
        if low & HAS_HIGH_PART != 0 {
            code |=
                self.high.find(address).map_or(0, |high| high.load_inline(Relaxed) as u32) << 15;
        }
        code
    }

    /// The address's code.
    #[inline]
    pub(super) fn get(&self, address: usize) -> u32 {
        self.low.find(address).map_or(0, |cell| self.whole_code(address, cell.load_inline(Acquire)))
    }

    /// Passes each code that is not 0 to `visit`, in the order of addresses. It allocates nothing.
    /// `is_touched` tells whether the page at an address of the map's own has ever been written to.
    #[cfg(target_os = "linux")]
    pub(super) fn visit(
        &self,
        is_touched: &mut dyn FnMut(usize) -> bool,
        mut visit: impl FnMut(Found),
    ) {
        self.low.visit(is_touched, &mut |start, planes| {
            visit(Found::Stretch(start));
            // The loops are plain, since iterators are calls when unoptimised.
            let mut cell = 0;
            while cell < STRETCH_BYTES / 16 {
                let mut at = 0;
                while at < planes.len() {
                    let (remainder, cells) = planes[at];
                    if let low @ 1.. = cells[cell].load_inline(Acquire) {
                        let address = start + cell * 16 + remainder;
                        visit(Found::Code(address, self.whole_code(address, low)));
                    }
                    at += 1;
                }
                cell += 1;
            }
        });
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
        #[cfg(target_os = "linux")]
        {
            let (mut pages, mut found) =
                (stackspy_process::os::mappings::PageMap::open().unwrap(), Vec::new());
            let absent = Some(stackspy_process::os::mappings::PageState::Absent);
            map.visit(&mut |address| pages.state(address) != absent, |item| {
                if let Found::Code(address, code) = item {
                    found.push((address, code));
                }
            });
            assert_eq!(found, Vec::from_iter(addresses.iter().copied().zip((0..).map(code_at))));
        }
        for (at, &address) in addresses.iter().enumerate() {
            assert_eq!(map.take_unless(address, code_at(at)), code_at(at));
            assert_eq!([0; 2].map(|_| map.take_unless(address, 0)), [code_at(at), 0]);
        }
    }
}
