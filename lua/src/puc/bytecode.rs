//! Finds the functions and lines inside a function, from its dump. Lua's own calls tell that only
//! of functions that have been made into closures.

use std::ffi::{c_int, c_void};

use mlua::ffi;

use crate::counts::Prototype;
use crate::vm::Vm;

/// The function of the event first, and then all inside it.
///
/// # Safety
/// The arguments must be those of a running hook, in a Lua function.
pub(crate) unsafe fn prototypes(
    _: &Vm,
    state: *mut ffi::lua_State,
    event: &mut ffi::lua_Debug,
) -> Vec<Prototype> {
    unsafe extern "C-unwind" fn append(
        _: *mut ffi::lua_State,
        bytes: *const c_void,
        size: usize,
        dump: *mut c_void,
    ) -> c_int {
        // SAFETY: Lua passes `size` bytes, and `dump` is the vector below.
        unsafe {
            (*dump.cast::<Vec<u8>>())
                .extend_from_slice(std::slice::from_raw_parts(bytes.cast(), size))
        };
        0
    }
    let mut dump: Vec<u8> = Vec::new();
    // SAFETY: The caller vouches for the event. Dumping raises no error, and the stack is restored.
    unsafe {
        ffi::lua_getinfo(state, c"f".as_ptr(), event);
        ffi::lua_dump(state, append, (&raw mut dump).cast(), 0);
        ffi::lua_pop(state, 1);
    }
    // The signature, versions and sizes, a sample integer and float, and the number of upvalues.
    const HEADER: usize = 15 + size_of::<ffi::lua_Integer>() + size_of::<ffi::lua_Number>() + 1;
    let mut found = Vec::new();
    if dump.get(HEADER..).and_then(|bytes| Reader(bytes).function(&mut found)).is_none() {
        found = vec![Prototype {
            first_line: event.linedefined,
            last_line: event.lastlinedefined,
            lines: Vec::new(),
        }];
    }
    found
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn bytes(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    /// Seven bits to a byte, highest first; the last byte has its top bit set.
    fn number(&mut self) -> Option<usize> {
        let digits = self.bytes(self.0.iter().position(|byte| byte & 0x80 != 0)? + 1)?;
        Some(digits.iter().fold(0, |number, digit| number << 7 | usize::from(digit & 0x7f)))
    }

    fn array(&mut self, item_size: usize) -> Option<&'a [u8]> {
        self.number().and_then(|count| self.bytes(count * item_size))
    }

    fn string(&mut self) -> Option<()> {
        self.number().and_then(|size| self.bytes(size.saturating_sub(1))).map(drop)
    }

    fn each<T>(&mut self, mut item: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        (0..self.number()?).map(|_| item(self)).collect()
    }

    fn constant(&mut self) -> Option<()> {
        match self.bytes(1)?[0] {
            0x03 => self.bytes(size_of::<ffi::lua_Integer>()).map(drop),
            0x13 => self.bytes(size_of::<ffi::lua_Number>()).map(drop),
            0x04 | 0x14 => self.string(),
            _nil_or_boolean => Some(()),
        }
    }

    fn function(&mut self, found: &mut Vec<Prototype>) -> Option<()> {
        /// Stands for a step that is too large for a byte. The line is then in the next list.
        const ABSOLUTE: i8 = i8::MIN;
        // The name of the source.
        self.string()?;
        let (first_line, last_line, position) =
            (self.number()? as c_int, self.number()? as c_int, found.len());
        found.push(Prototype { first_line, last_line, lines: Vec::new() });
        let is_vararg = self.bytes(3)?[1] != 0;
        let (_code, _constants, _upvalues) =
            (self.array(4)?, self.each(Self::constant)?, self.array(3)?);
        self.each(|reader| reader.function(found))?;
        let steps = self.array(1)?;
        let mut absolute =
            self.each(|reader| reader.number().and_then(|_pc| reader.number()))?.into_iter();
        let mut line = first_line;
        for (at, &step) in steps.iter().enumerate() {
            line = if step as i8 == ABSOLUTE {
                absolute.next()? as c_int
            } else {
                line + c_int::from(step as i8)
            };
            // The instruction that sets up `...` gets no line event.
            found[position].lines.extend((at > 0 || !is_vararg).then_some(line));
        }
        let _locals =
            self.each(|reader| reader.string().and(reader.number()).and(reader.number()))?;
        self.each(Self::string).map(drop)
    }
}
