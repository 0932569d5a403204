//! A compiled LuaJIT function. It is read in the signal handler and the allocator too.

use std::hash::{Hash, Hasher};

use super::layout::{self, Object, PROTOTYPE, Prototype, STRING};
use crate::level::Stamp;

#[derive(Clone, Copy)]
pub(crate) struct Proto(*const Prototype);

/// # Safety
/// The string must be alive for as long as the result is used.
unsafe fn bytes<'a>(string: *const layout::String) -> &'a [u8] {
    // SAFETY: The caller vouches for the string, whose bytes follow its header.
    unsafe { std::slice::from_raw_parts(string.add(1).cast(), (*string).length as usize) }
}

impl Proto {
    /// `None` for a built-in that is written in bytecode.
    ///
    /// # Safety
    /// A closure of it must stay alive for as long as the result is used.
    #[inline(always)]
    pub(super) unsafe fn new(prototype: *const Prototype) -> Option<Self> {
        Some(Self(prototype)).filter(|proto| proto.fields().first_line >= 0)
    }

    #[inline(always)]
    fn fields(&self) -> &Prototype {
        // SAFETY: `new` vouches for it, and so for all that it points to.
        unsafe { &*self.0 }
    }

    #[inline(always)]
    fn code(self) -> *const u32 {
        self.0.wrapping_add(1).cast()
    }

    #[inline(always)]
    pub(crate) fn address(self) -> usize {
        self.0.addr()
    }

    /// The index of the instruction before this address.
    #[inline(always)]
    pub(super) fn instruction_before(self, next: usize) -> usize {
        (next.wrapping_sub(self.code().addr()) / size_of::<u32>()).wrapping_sub(1)
    }

    /// The inverse of `instruction_before`.
    #[inline(always)]
    pub(crate) fn address_after(self, instruction: usize) -> usize {
        self.code().wrapping_add(instruction).wrapping_add(1).addr()
    }

    #[inline(always)]
    pub(crate) fn stamp(self) -> Stamp {
        let Prototype { chunk_name, first_line, code_length, .. } = *self.fields();
        // SAFETY: A closure keeps the prototype and its parts alive.
        let layout::String { id, hash, .. } = unsafe { &*chunk_name };
        let pair = |high: u32, low: u32| u64::from(high) << 32 | u64::from(low);
        (chunk_name.addr() as u64, pair(first_line as u32, code_length), pair(*hash, *id))
    }

    pub(crate) fn chunk_name(&self) -> &[u8] {
        // SAFETY: A closure keeps the prototype and its parts alive.
        unsafe { bytes(self.fields().chunk_name) }
    }

    /// The function's first and last line. The first is 0 for a main chunk.
    pub(crate) fn lines(self) -> (u32, u32) {
        let first = self.fields().first_line as u32;
        (first, first + self.fields().line_count)
    }

    /// The first instruction is the function's header.
    pub(crate) fn line_of_each_instruction(self) -> Vec<u32> {
        let (Prototype { lines, line_count, code_length, .. }, (first, _)) =
            (self.fields(), self.lines());
        if lines.is_null() {
            return Vec::new();
        }
        // SAFETY: A closure keeps the prototype and its parts alive. The entries are as wide as the
        // last line needs.
        let after_first = |index| unsafe {
            match line_count {
                ..0x100 => u32::from(*lines.add(index)),
                0x100..0x10000 => u32::from(*lines.cast::<u16>().add(index)),
                _ => *lines.cast::<u32>().add(index),
            }
        };
        let others = (0..*code_length as usize - 1).map(|index| first + after_first(index));
        [first].into_iter().chain(others).collect()
    }

    pub(crate) fn lines_with_events(self) -> Vec<u32> {
        self.line_of_each_instruction().into_iter().skip(1).collect()
    }

    /// The function's constants of one kind, in the order of the source.
    fn objects(self, kind: u8) -> impl Iterator<Item = *const Object> {
        let Prototype { constants, object_count, .. } = *self.fields();
        // SAFETY: A closure keeps the prototype and its parts alive.
        (1..=object_count as usize).filter_map(move |index| unsafe {
            let object = *constants.cast::<*const Object>().sub(index);
            ((*object).kind == kind).then_some(object)
        })
    }

    /// The functions inside this one, in the order of the source.
    pub(crate) fn children(self) -> Vec<Self> {
        self.objects(PROTOTYPE).map(|child| Self(child.cast())).collect()
    }

    pub(crate) fn hash_code(self, hasher: &mut impl Hasher) {
        /// From this operation on come the loops, returns and headers, which the compiler patches.
        const FIRST_PATCHED: u8 = 69;
        let Prototype { constants, number_count, code_length, .. } = *self.fields();
        // SAFETY: A closure keeps the prototype and its parts alive.
        unsafe {
            for &instruction in std::slice::from_raw_parts(self.code(), code_length as usize) {
                ((instruction as u8) < FIRST_PATCHED).then_some(instruction).hash(hasher);
            }
            std::slice::from_raw_parts(constants, number_count as usize).hash(hasher);
            self.objects(STRING).for_each(|string| bytes(string.cast()).hash(hasher));
        }
    }
}
