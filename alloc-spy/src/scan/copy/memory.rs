//! Reads the copy's memory. Nothing changes it, but not all of it is there.

use std::cell::RefCell;
use std::ops::Range;

use stackspy_process::frozen_copy::MappedVec;
use stackspy_process::inline::prefetch;
use stackspy_process::os::mappings::{self, Detail, Mapping, MappingKind, PageMap, PageState};

pub(super) const WORD: usize = size_of::<usize>();
/// No page is smaller.
pub(super) const PAGE: usize = 4096;
/// In a range up to this size, reading untouched pages costs less than asking which they are.
const LARGEST_READ_WHOLE: usize = 256 << 10;
/// The usual `vm.max_map_count` is 65,530, and some systems raise it to this.
const MOST_MAPPINGS: usize = 1 << 20;

/// The word at an aligned address.
#[inline(always)]
pub(super) fn word(address: usize) -> usize {
    // SAFETY: Callers pass addresses in mappings that can be read. If one is not, the fault ends only the copy.
    unsafe { std::ptr::with_exposed_provenance::<usize>(address).read_volatile() }
}

/// Starts to load an item, which need not exist.
#[inline(always)]
pub(super) fn prefetch_item<T>(items: &[T], index: usize) {
    prefetch::<1>(items.as_ptr().wrapping_add(index).addr());
}

/// The byte at an address.
pub(super) fn byte(address: usize) -> u8 {
    word(address - address % WORD).to_ne_bytes()[address % WORD]
}

/// Whether the program may have stored a pointer in a mapping. Reading a shared one might disturb a device.
pub(super) fn may_hold_pointers(mapping: &Mapping) -> bool {
    match mapping.kind {
        MappingKind::Kernel => false,
        MappingKind::File => mapping.is_private && mapping.is_writable,
        // Mappings without any right are mostly vast reservations.
        _ => mapping.is_private && mapping.is_readable,
    }
}

/// Visits the parts of a range that lie outside the holes, which come in the order of their addresses.
pub(super) fn without(
    mut range: Range<usize>,
    holes: impl Iterator<Item = Range<usize>>,
    mut visit: impl FnMut(Range<usize>),
) {
    let end = range.end;
    for hole in holes.take_while(|hole| hole.start < end) {
        if range.start < hole.start {
            visit(range.start..hole.start);
        }
        range.start = range.start.max(hole.end);
    }
    if !range.is_empty() {
        visit(range);
    }
}

pub(super) struct Memory {
    mappings: MappedVec<Mapping>,
    pages: Option<RefCell<PageMap>>,
}

impl Memory {
    pub(super) fn read() -> Option<Self> {
        let mut count = 0;
        mappings::visit_mappings(Detail::Layout, |_| count += 1)?;
        let mut mappings = MappedVec::<Mapping>::with_capacity(MOST_MAPPINGS.min(count + 8))?;
        mappings::visit_mappings(Detail::Layout, |mapping| match mappings.last_mut() {
            Some(last)
                if last.kind == MappingKind::Heap
                    && mapping.kind == last.kind
                    && last.end == mapping.start =>
            {
                last.end = mapping.end
            }
            _ => _ = mappings.push(mapping),
        })?;
        // A block may have a guard page in it. The rights change only in the copy.
        for mapping in mappings.iter().filter(|it| it.is_private && it.kind != MappingKind::Kernel)
        {
            if !mapping.is_readable || mapping.kind == MappingKind::Heap {
                let rights =
                    libc::PROT_READ | if mapping.is_writable { libc::PROT_WRITE } else { 0 };
                // SAFETY: The call takes no right away that the scan needs.
                unsafe {
                    libc::mprotect(mapping.start as *mut _, mapping.addresses().len(), rights)
                };
            }
        }
        Some(Self { mappings, pages: PageMap::open().map(RefCell::new) })
    }

    pub(super) fn mappings(&self) -> &[Mapping] {
        &self.mappings
    }

    /// The memory that the list of mappings takes.
    pub(super) fn own_addresses(&self) -> Range<usize> {
        self.mappings.addresses()
    }

    fn from(&self, address: usize) -> &[Mapping] {
        &self.mappings[self.mappings.partition_point(|mapping| mapping.end <= address)..]
    }

    pub(super) fn is_readable(&self, address: usize) -> bool {
        self.from(address)
            .first()
            .is_some_and(|mapping| mapping.start <= address && may_hold_pointers(mapping))
    }

    /// Whether a range lies in one part of a module that cannot be written to.
    pub(super) fn is_constant(&self, range: Range<usize>) -> bool {
        let holds = |it: &Mapping| it.start <= range.start && range.end <= it.end;
        self.from(range.start).first().is_some_and(|it| {
            holds(it) && it.kind == MappingKind::File && it.is_private && !it.is_writable
        })
    }

    /// The word that lies some words from one that has been read, if it can be read too.
    #[inline]
    pub(super) fn neighbour(&self, slot: usize, words: isize) -> Option<usize> {
        let address = slot.wrapping_add_signed(words * WORD as isize);
        (address / PAGE == slot / PAGE || self.is_readable(address)).then(|| word(address))
    }

    /// Whether a thread's control block lies at an address. On x86-64 it starts with its own address.
    pub(super) fn has_control_block_at(&self, address: usize) -> bool {
        self.is_readable(address) && word(address) == address
    }

    /// Whether the page at an address has ever been written to, or may have been.
    pub(super) fn is_touched(&self, address: usize) -> bool {
        self.pages
            .as_ref()
            .is_none_or(|pages| pages.borrow_mut().state(address) != Some(PageState::Absent))
    }

    /// Visits the parts of a block that may hold pointers.
    #[inline]
    pub(super) fn visit_block(&self, range: Range<usize>, mut visit: impl FnMut(Range<usize>)) {
        if range.len() < PAGE { visit(range) } else { self.visit_written(range, visit) }
    }

    /// Visits the parts of any range that may hold pointers.
    pub(super) fn visit_written(&self, range: Range<usize>, mut visit: impl FnMut(Range<usize>)) {
        for mapping in self.from(range.start).iter().take_while(|mapping| mapping.start < range.end)
        {
            let (mut start, end) = (mapping.start.max(range.start), mapping.end.min(range.end));
            if !may_hold_pointers(mapping) {
                continue;
            }
            if end - start > LARGEST_READ_WHOLE || mapping.kind == MappingKind::File {
                for page in
                    (start - start % PAGE..end).step_by(PAGE).filter(|&page| !self.is_touched(page))
                {
                    if start < page {
                        visit(start..page);
                    }
                    start = page + PAGE;
                }
            }
            if start < end {
                visit(start..end);
            }
        }
    }
}
