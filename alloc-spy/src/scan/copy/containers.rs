//! Tells which elements of a `Vec`, a `VecDeque` or a hash table are in use, from the words beside a pointer.

use std::collections::VecDeque;
use std::ops::Range;

use stackspy_report::Storage;

use super::blocks::Block;
use super::memory::{Memory, WORD, byte, word};

/// A block of unknown type counts as an array only with this many elements, since any small number fits a few.
const LEAST_UNKNOWN_CAPACITY: usize = 16;
/// hashbrown repeats this many control bytes after the last.
const GROUP_BYTES: usize = if cfg!(target_arch = "x86_64") { 16 } else { 8 };

/// Where the standard library keeps the fields of its containers, in words from their pointer.
#[derive(Clone, Copy)]
pub(in crate::scan) struct Layouts {
    /// The capacity and the length of a `Vec`.
    vec: Option<[isize; 2]>,
    /// The capacity, the first index and the length of a `VecDeque`.
    deque: Option<[isize; 3]>,
}

/// For each of some small numbers, how far it lies from the only other word of a value.
fn offsets<T, const N: usize>(value: &T, numbers: [usize; N]) -> Option<[isize; N]> {
    // SAFETY: The containers that this is called for are made of words, with no padding.
    let words = unsafe {
        std::slice::from_raw_parts(std::ptr::from_ref(value).cast::<usize>(), size_of::<T>() / WORD)
    };
    let pointer = words.iter().position(|word| !numbers.contains(word))? as isize;
    let places = numbers.map(|number| words.iter().position(|&word| word == number));
    (words.len() == N + 1 && !places.contains(&None))
        .then(|| places.map(|place| place.unwrap_or(0) as isize - pointer))
}

impl Layouts {
    /// Learns the layouts from values. This allocates.
    pub(in crate::scan) fn learn() -> Self {
        let (mut vec, mut deque) = (Vec::with_capacity(7), VecDeque::with_capacity(7));
        vec.extend([0u64; 3]);
        deque.extend([0u64; 5]);
        (0..2).for_each(|_| _ = deque.pop_front());
        Self {
            vec: offsets(&vec, [vec.capacity(), 3]),
            deque: offsets(&deque, [deque.capacity(), 2, 3]),
        }
    }

    /// The container whose pointer lies at `slot`, if the words beside it fit one.
    #[inline]
    pub(super) fn recognise(
        &self,
        slot: usize,
        pointer: usize,
        block: Block,
        storage: Storage,
        memory: &Memory,
    ) -> Option<Container> {
        match storage {
            _ if pointer != block.start => table(slot, pointer, block, memory),
            Storage::Vec | Storage::Deque | Storage::Unknown => {
                self.array(slot, block, storage, memory)
            }
            _ => None,
        }
    }

    fn array(
        &self,
        slot: usize,
        block: Block,
        storage: Storage,
        memory: &Memory,
    ) -> Option<Container> {
        let least = if storage == Storage::Unknown { LEAST_UNKNOWN_CAPACITY } else { 1 };
        let fits = |capacity: usize| {
            (least..=block.size()).contains(&capacity) && block.size().is_multiple_of(capacity)
        };
        let read = |offset| memory.neighbour(slot, offset);
        let as_vec = self.vec.and_then(|[capacity, length]| {
            let capacity = read(capacity).filter(|&capacity| fits(capacity))?;
            Some((capacity, read(length).filter(|&length| length <= capacity)?))
        });
        let as_deque = self.deque.and_then(|[capacity, head, length]| {
            let capacity = read(capacity).filter(|&capacity| fits(capacity))?;
            Some((
                capacity,
                read(head).filter(|&head| head < capacity)?,
                read(length).filter(|&length| length <= capacity)?,
            ))
        });
        let capacity =
            as_vec.map(|(capacity, _)| capacity).or(as_deque.map(|(capacity, ..)| capacity))?;
        let ring =
            as_deque.filter(|&(its, ..)| its == capacity).map(|(_, head, length)| (head, length));
        let storage =
            if storage == Storage::Deque && ring.is_none() { Storage::Vec } else { storage };
        let shape = Shape::Array { storage, length: as_vec.map_or(0, |(_, length)| length), ring };
        Some(Container { slots: capacity, element_bytes: block.size() / capacity, shape })
    }
}

/// hashbrown points to its control bytes, which follow the elements. Beside the pointer is their number less one.
fn table(slot: usize, pointer: usize, block: Block, memory: &Memory) -> Option<Container> {
    let slots = (block.end() - pointer)
        .checked_sub(GROUP_BYTES)
        .filter(|slots| slots.is_power_of_two() && *slots >= 4)?;
    let has_mask =
        [1, -1].into_iter().any(|offset| memory.neighbour(slot, offset) == Some(slots - 1));
    let element_bytes = (pointer - block.start) / slots;
    (has_mask && element_bytes > 0).then_some(Container {
        slots,
        element_bytes,
        shape: Shape::Table { control: pointer },
    })
}

/// Whether an element holds a value.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Usage {
    Used,
    /// It does if the block is one of two containers that fit its words.
    Likely,
    /// It does only if the words beside the pointer have misled.
    Unclear,
    Spare,
}

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    /// The block has `length` elements as a `Vec`. As a `VecDeque`, `ring` has its first index and its length.
    Array {
        storage: Storage,
        length: usize,
        ring: Option<(usize, usize)>,
    },
    Table {
        control: usize,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Container {
    slots: usize,
    pub(super) element_bytes: usize,
    shape: Shape,
}

impl Container {
    /// The elements that fit without growing, and those that are there; `None` if the type is not known.
    pub(super) fn capacity_and_length(&self) -> Option<(usize, usize)> {
        match self.shape {
            Shape::Array { storage: Storage::Unknown, .. } => None,
            Shape::Array { storage: Storage::Deque, ring, .. } => Some((self.slots, ring?.1)),
            Shape::Array { length, .. } => Some((self.slots, length)),
            Shape::Table { control } => {
                let capacity = if self.slots < 8 { self.slots - 1 } else { self.slots / 8 * 7 };
                Some((
                    capacity,
                    (0..self.slots).filter(|&index| is_full(control, index)).count().min(capacity),
                ))
            }
        }
    }

    /// Whether two pointers to one block tell the same of it.
    pub(super) fn agrees_with(&self, other: &Self) -> bool {
        self.capacity_and_length() == other.capacity_and_length()
            && (self == other || self.is_known_vec())
    }

    fn is_known_vec(&self) -> bool {
        matches!(self.shape, Shape::Array { storage: Storage::Vec, .. })
    }

    /// Visits the parts of the block, each with its usage.
    pub(super) fn visit(&self, block: Block, mut visit: impl FnMut(Range<usize>, Usage)) {
        let (slots, element) = (self.slots, self.element_bytes);
        match self.shape {
            // Elements like these hold no pointer, unless the program uses them as raw memory.
            _ if !element.is_multiple_of(WORD) => visit(block.start..block.end(), Usage::Likely),
            Shape::Table { control } => {
                for index in 0..slots {
                    let end = control - index * element;
                    visit(
                        end - element..end,
                        if is_full(control, index) { Usage::Used } else { Usage::Spare },
                    );
                }
            }
            Shape::Array { storage, length, ring } => {
                let (head, count) = ring.unwrap_or_default();
                let mut borders = [0, length, head, (head + count) % slots, slots];
                borders.sort_unstable();
                // The pointer may be a boxed slice's, with any number before it.
                let may_be_slice = length > 0 && block.size().is_multiple_of(length * WORD);
                for (&first, &end) in
                    borders.iter().zip(&borders[1..]).filter(|(first, end)| first < end)
                {
                    let (is_in_vec, is_in_ring) =
                        (first < length, (first + slots - head) % slots < count);
                    let usage = match (storage, is_in_vec, is_in_ring) {
                        // The `Vec` may have become a deque, which has given up its first elements.
                        (Storage::Vec, true, false) if count > 0 => Usage::Likely,
                        (Storage::Vec, true, _) | (Storage::Deque, _, true) | (_, true, true) => {
                            Usage::Used
                        }
                        (Storage::Vec, false, false) if !may_be_slice => Usage::Spare,
                        (Storage::Deque, false, false) => Usage::Spare,
                        (Storage::Unknown, true, false) if ring.is_none() => Usage::Used,
                        (Storage::Unknown, true, _) | (Storage::Unknown, _, true) => Usage::Likely,
                        _ => Usage::Unclear,
                    };
                    visit(block.start + first * element..block.start + end * element, usage);
                }
            }
        }
    }
}

fn is_full(control: usize, index: usize) -> bool {
    byte(control + index) < 0x80
}

/// Where the future of a tokio task ends. The task's third word leads to a table of functions, which also
/// has the offsets of its scheduler, its id and its trailer.
pub(super) fn trailer_of_task(task: Block, memory: &Memory) -> Option<usize> {
    const WORDS_OF_TABLE: usize = 10;
    let table = (task.size() >= 4 * WORD).then(|| word(task.start + 2 * WORD))?;
    if !table.is_multiple_of(WORD)
        || !memory.is_constant(table..table.checked_add(WORDS_OF_TABLE * WORD)?)
    {
        return None;
    }
    let offsets = (0..WORDS_OF_TABLE)
        .map(|at| word(table + at * WORD))
        .filter(|offset| (4 * WORD..task.size()).contains(offset));
    (offsets.clone().count() == 3).then(|| offsets.max().map(|offset| task.start + offset))?
}
