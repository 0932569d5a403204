//! A compiled Lua 5.4 function. It is read in the allocator too.

use std::ffi::c_int;
use std::hash::{Hash, Hasher};

use super::bytecode::Instruction;
use super::layout::{self, COLLECTABLE, FLOAT, INTEGER, LONG_STRING, Prototype, SHORT_STRING};
use crate::level::Stamp;

#[derive(Clone, Copy)]
pub(crate) struct Proto(*const Prototype);

/// # Safety
/// Unless the length is 0, the array must be alive for as long as the result is used.
unsafe fn array<'a, T>(start: *const T, length: c_int) -> &'a [T] {
    // SAFETY: The caller vouches for the array.
    if length > 0 { unsafe { std::slice::from_raw_parts(start, length as usize) } } else { &[] }
}

/// # Safety
/// The string must be alive for as long as the result is used.
#[inline(always)]
unsafe fn bytes<'a>(string: *const layout::String) -> &'a [u8] {
    // SAFETY: The caller vouches for the string, whose bytes follow its header.
    unsafe {
        let is_short = (*string).tag == SHORT_STRING;
        let length = if is_short { (*string).short_length.into() } else { (*string).long_length };
        std::slice::from_raw_parts((&raw const (*string).bytes).cast(), length)
    }
}

impl Proto {
    /// # Safety
    /// A closure of it must stay alive for as long as the result is used.
    #[inline(always)]
    pub(super) unsafe fn new(prototype: *const Prototype) -> Self {
        Self(prototype)
    }

    #[inline(always)]
    fn fields(&self) -> &Prototype {
        // SAFETY: `new` vouches for it, and so for all that it points to.
        unsafe { &*self.0 }
    }

    #[inline(always)]
    pub(crate) fn address(self) -> usize {
        self.0.addr()
    }

    pub(super) fn code(&self) -> &[Instruction] {
        // SAFETY: A closure keeps the prototype and its parts alive.
        unsafe { array(self.fields().code.cast(), self.fields().code_length) }
    }

    /// The index of the instruction before `next`.
    #[inline(always)]
    pub(super) fn instruction_before(self, next: *const u32) -> usize {
        (next.addr().wrapping_sub(self.fields().code.addr()) / size_of::<u32>()).wrapping_sub(1)
    }

    /// The inverse of `instruction_before`.
    #[inline(always)]
    pub(crate) fn address_after(self, instruction: usize) -> usize {
        self.fields().code.wrapping_add(instruction).wrapping_add(1).addr()
    }

    #[inline(always)]
    pub(crate) fn stamp(self) -> Stamp {
        let Prototype { source, first_line, code_length, .. } = *self.fields();
        // SAFETY: A closure keeps the prototype and its parts alive. A long string has no hash, and
        // paths differ in their ends.
        let name = unsafe {
            match source.as_ref() {
                Some(name) if name.tag == SHORT_STRING => name.hash.into(),
                Some(name) => {
                    let end = bytes(source).last_chunk().copied().unwrap_or_default();
                    u64::from_ne_bytes(end) ^ name.long_length as u64
                }
                None => 0,
            }
        };
        (source.addr() as u64, (first_line as u64) << 32 | code_length as u64, name)
    }

    pub(crate) fn chunk_name(&self) -> &[u8] {
        let source = self.fields().source;
        // SAFETY: A closure keeps the prototype and its parts alive.
        if source.is_null() { b"=?" } else { unsafe { bytes(source) } }
    }

    /// The function's first and last line. The first is 0 for a main chunk.
    pub(crate) fn lines(self) -> (u32, u32) {
        (self.fields().first_line as u32, self.fields().last_line as u32)
    }

    pub(crate) fn line_of_each_instruction(self) -> Vec<u32> {
        /// Stands for a step that is too large for a byte.
        const ABSOLUTE: i8 = i8::MIN;
        let fields = self.fields();
        // SAFETY: A closure keeps the prototype and its parts alive.
        let (steps, mut absolute) = unsafe {
            let absolute = array(fields.absolute_lines, fields.absolute_line_count);
            (array(fields.line_steps, fields.line_step_count), absolute.iter())
        };
        let (mut lines, mut line) = (Vec::with_capacity(steps.len()), fields.first_line);
        for &step in steps {
            line = match step {
                ABSOLUTE => absolute.next().map_or(line, |&[_, line]| line),
                _ => line + c_int::from(step),
            };
            lines.push(line as u32);
        }
        lines
    }

    pub(crate) fn lines_with_events(self) -> Vec<u32> {
        // The instruction that sets up `...` gets no line event.
        let skipped = usize::from(self.fields().is_vararg != 0);
        self.line_of_each_instruction().into_iter().skip(skipped).collect()
    }

    /// The functions inside this one, in the order of the source.
    pub(crate) fn children(self) -> Vec<Self> {
        // SAFETY: A closure keeps the prototype and its parts alive.
        let children = unsafe { array(self.fields().children, self.fields().child_count) };
        children.iter().map(|&child| Self(child)).collect()
    }

    pub(crate) fn hash_code(self, hasher: &mut impl Hasher) {
        let fields = self.fields();
        // SAFETY: A closure keeps the prototype and its parts alive. Each constant is read as what
        // its tag says.
        unsafe {
            array(fields.code, fields.code_length).hash(hasher);
            for constant in array(fields.constants, fields.constant_count) {
                match constant.tag & !COLLECTABLE {
                    INTEGER | FLOAT => constant.payload.bits.hash(hasher),
                    SHORT_STRING | LONG_STRING => {
                        bytes(constant.payload.pointer.cast()).hash(hasher)
                    }
                    tag => tag.hash(hasher),
                }
            }
        }
    }
}
