//! The start of each of Lua 5.4's own structures, as far as it is read here.

use std::ffi::{c_int, c_void};

/// The tags of values.
pub(super) const LIGHT_C_FUNCTION: u8 = 0x16;
pub(super) const LUA_CLOSURE: u8 = 0x46;
pub(super) const C_CLOSURE: u8 = 0x66;
pub(super) const THREAD: u8 = 0x48;
pub(super) const NIL: u8 = 0x00;
pub(super) const FALSE: u8 = 0x01;
pub(super) const INTEGER: u8 = 0x03;
pub(super) const FLOAT: u8 = 0x13;
/// An object's own tag lacks this bit.
pub(super) const COLLECTABLE: u8 = 0x40;
pub(super) const SHORT_STRING: u8 = 0x04;
pub(super) const LONG_STRING: u8 = 0x14;

/// Bits of [`CallInfo::status`].
pub(super) const IS_C_CALL: u16 = 1 << 1;
pub(super) const CALLS_FINALIZER: u16 = 1 << 7;

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) union Payload {
    pub(super) pointer: *const c_void,
    pub(super) bits: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Value {
    pub(super) payload: Payload,
    pub(super) tag: u8,
}

#[repr(C)]
pub(super) struct State {
    next: *const c_void,
    tag: u8,
    marked: u8,
    pub(super) status: u8,
    pub(super) allows_hooks: u8,
    calls: u16,
    /// While the stack is being moved, this and each call's function are offsets into it.
    pub(super) top: usize,
    global: *const c_void,
    pub(super) call: *const CallInfo,
    pub(super) stack_end: usize,
    pub(super) stack: usize,
    lists: [*const c_void; 4],
    /// Where an error jumps to. The record lies on the native stack.
    pub(super) error_jump: usize,
}

#[repr(C)]
pub(super) struct CallInfo {
    pub(super) function: usize,
    pub(super) top: usize,
    /// The caller's record; null in a state's first one, which stands for no call.
    pub(super) previous: *const CallInfo,
    pub(super) next: *const CallInfo,
    /// For a Lua function, the instruction after the last one that has noted its position.
    pub(super) saved_pc: *const u32,
    of_c_function: [usize; 2],
    counts: c_int,
    results: i16,
    pub(super) status: u16,
}

#[repr(C)]
pub(super) struct Closure {
    next: *const c_void,
    pub(super) tag: u8,
    marked: u8,
    upvalues: u8,
    gray: *const c_void,
    /// The prototype, or the C function.
    pub(super) code: *const c_void,
    /// The first upvalue, which is read only in a C closure.
    pub(super) first_upvalue: Value,
}

#[repr(C)]
pub(super) struct String {
    next: *const c_void,
    pub(super) tag: u8,
    marked: u8,
    extra: u8,
    pub(super) short_length: u8,
    pub(super) hash: u32,
    pub(super) long_length: usize,
    pub(super) bytes: [u8; 0],
}

#[repr(C)]
pub(super) struct Prototype {
    next: *const c_void,
    tag: u8,
    marked: u8,
    parameters: u8,
    pub(super) is_vararg: u8,
    stack_size: u8,
    upvalue_count: c_int,
    pub(super) constant_count: c_int,
    pub(super) code_length: c_int,
    pub(super) line_step_count: c_int,
    pub(super) child_count: c_int,
    local_count: c_int,
    pub(super) absolute_line_count: c_int,
    pub(super) first_line: c_int,
    pub(super) last_line: c_int,
    pub(super) constants: *const Value,
    pub(super) code: *const u32,
    pub(super) children: *const *const Prototype,
    upvalues: *const c_void,
    pub(super) line_steps: *const i8,
    /// Pairs of an instruction's index and its line.
    pub(super) absolute_lines: *const [c_int; 2],
    locals: *const c_void,
    /// The chunk's name; null in stripped code.
    pub(super) source: *const String,
}
