//! Tells the slots of musl's heap that are in use from the free ones, which are full of stale pointers.
//!
//! A *group* is a row of equal slots, in a mapping of its own or in a slot of a larger group. Its first
//! word points to its description, which points back. Memory counts as a group only if both do.

use std::ops::Range;

use stackspy_process::os::mappings::{Mapping, MappingKind};

use super::memory::{Memory, PAGE, WORD, word};

/// The size of a group's head, and the unit of its slots.
const UNIT: usize = 16;
/// The units of a slot in each size class.
const CLASSES: [u16; 48] = [
    1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 15, 18, 20, 25, 31, 36, 42, 50, 63, 72, 84, 102, 127, 146,
    170, 204, 255, 292, 340, 409, 511, 584, 682, 818, 1023, 1169, 1364, 1637, 2047, 2340, 2730,
    3276, 4095, 4680, 5460, 6552, 8191,
];

struct Group {
    start: usize,
    slots: usize,
    slot_bytes: usize,
    /// A bit for each slot that is free.
    free: u32,
    /// The size of the group's own mapping; 0 if it has none.
    mapped_bytes: usize,
}

impl Group {
    /// The group that starts with a range and lies within it, if there is one.
    fn at(range: Range<usize>, memory: &Memory) -> Option<Self> {
        let (start, description) = (range.start, word(range.start));
        if !description.is_multiple_of(WORD) || !memory.is_readable(description) {
            return None;
        }
        // Two links come first.
        let [back, masks, sizes] = [2, 3, 4].map(|words| memory.neighbour(description, words));
        let (masks, sizes) = masks.zip(sizes).filter(|_| back == Some(start))?;
        let (slots, class, mapped_bytes) =
            ((sizes & 31) + 1, sizes >> 6 & 63, (sizes >> 12) * PAGE);
        let slot_bytes = match mapped_bytes {
            1.. if slots == 1 => mapped_bytes - UNIT,
            _ => usize::from(*CLASSES.get(class)?) * UNIT,
        };
        let fits = mapped_bytes.max(UNIT + slots * slot_bytes) <= range.len();
        let free = masks as u32 | (masks >> 32) as u32;
        fits.then_some(Self { start, slots, slot_bytes, free, mapped_bytes })
    }

    fn visit_slots_in_use(&self, memory: &Memory, visit: &mut impl FnMut(Range<usize>)) {
        for index in (0..self.slots).filter(|index| self.free >> index & 1 == 0) {
            let start = self.start + UNIT + index * self.slot_bytes;
            let slot = start..start + self.slot_bytes;
            match Self::at(slot.clone(), memory) {
                Some(inner) => inner.visit_slots_in_use(memory, visit),
                None => visit(slot),
            }
        }
    }
}

/// Visits all of a mapping that may be in use, and says of each part whether it is a slot. The kernel
/// joins the mappings of groups with each other, and with any like them.
pub(super) fn visit_parts_in_use(
    mapping: &Mapping,
    memory: &Memory,
    mut visit: impl FnMut(Range<usize>, bool),
) {
    let (mut other_from, mut page) = (mapping.start, mapping.start);
    while page < mapping.end && mapping.kind == MappingKind::Anonymous {
        let group = memory.is_touched(page).then(|| Group::at(page..mapping.end, memory)).flatten();
        match group.filter(|group| group.mapped_bytes > 0) {
            Some(group) => {
                visit(other_from..page, false);
                group.visit_slots_in_use(memory, &mut |slot| visit(slot, true));
                page += group.mapped_bytes;
                other_from = page;
            }
            None => page += PAGE,
        }
    }
    visit(other_from..mapping.end, false);
}
