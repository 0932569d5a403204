//! The start of each of LuaJIT's own structures with 64-bit references, as far as it is read here.

use std::ffi::c_void;

/// A value keeps its tag above these bits.
pub(super) const POINTER_MASK: u64 = (1 << 47) - 1;
pub(super) const FUNCTION_TAG: u64 = !8 & 0x1ffff;

/// The kinds of objects.
pub(super) const STRING: u8 = 4;
pub(super) const PROTOTYPE: u8 = 7;
pub(super) const TRACE: u8 = 9;

/// Values of [`Global::activity`]. From 0 on, it is the number of a trace.
pub(super) const IN_C: i32 = !1;
pub(super) const IN_COLLECTOR: i32 = !2;
/// The activity while a trace is left. All lower values are the compiler's.
pub(super) const LEAVING_TRACE: i32 = !3;
/// A bit of [`Global::hook_mask`].
pub(super) const IN_FINALIZER: u8 = 0x40;

/// Where the interpreter's native frame keeps its program counter, and the size of a trace's frame.
pub(super) const NATIVE_FRAME: (usize, u32) = if cfg!(target_arch = "aarch64") {
    (8, 208)
} else if cfg!(windows) {
    (96, 256)
} else {
    (24, 96)
};

#[repr(C)]
pub(super) struct Object {
    pub(super) next: *const Object,
    marked: u8,
    pub(super) kind: u8,
}

#[repr(C)]
pub(super) struct State {
    header: [u64; 2],
    pub(super) global: *mut Global,
    gray: *const c_void,
    pub(super) base: usize,
    pub(super) top: usize,
    stack_end: usize,
    pub(super) stack: usize,
    lists: [*const c_void; 2],
    /// The address of the interpreter's native frame, with two flags in its low bits; 0 unless the
    /// state is active.
    pub(super) native_frame: usize,
}

#[repr(C)]
pub(super) struct Global {
    allocator: [usize; 2],
    counts: [u64; 3],
    pub(super) newest_object: *const Object,
    collector: [u64; 9],
    empty_string: [u64; 3],
    terminator: u8,
    pub(super) hook_mask: u8,
    strings: [u64; 4],
    pub(super) activity: i32,
    pub(super) main: *mut State,
}

/// Two fields further on in [`Global`].
#[repr(C)]
pub(super) struct Current {
    pub(super) state: *mut State,
    /// The base of the function that a trace has started in; 0 outside compiled code.
    pub(super) trace_base: usize,
}

#[repr(C)]
pub(super) struct Function {
    next: *const c_void,
    marked: u8,
    kind: u8,
    /// 0 for Lua, 1 for C, and from 2 on a built-in.
    pub(super) id: u8,
    lists: [*const c_void; 2],
    /// For a Lua function, the bytecode, which follows its prototype.
    pub(super) code: *const Prototype,
    pub(super) c_function: usize,
}

#[repr(C)]
pub(super) struct String {
    next: *const c_void,
    flags: [u8; 4],
    pub(super) id: u32,
    pub(super) hash: u32,
    pub(super) length: u32,
}

#[repr(C)]
pub(super) struct Prototype {
    next: *const c_void,
    flags: [u8; 4],
    pub(super) code_length: u32,
    lists: [u64; 2],
    /// Numbers lie from here on, and objects before.
    pub(super) constants: *const u64,
    upvalues: *const c_void,
    pub(super) object_count: u32,
    pub(super) number_count: u32,
    sizes: u64,
    pub(super) chunk_name: *const String,
    /// The function's first line; -1 for a built-in.
    pub(super) first_line: i32,
    pub(super) line_count: u32,
    /// The line of each instruction; null in stripped code.
    pub(super) lines: *const u8,
    names: [*const c_void; 2],
}

#[repr(C)]
pub(super) struct Instruction {
    operands: u32,
    kind: u8,
    pub(super) operation: u8,
    pub(super) register: u8,
    spill: u8,
}

#[repr(C)]
pub(super) struct Snapshot {
    pub(super) map_offset: u32,
    pub(super) first_instruction: u16,
    /// Where the snapshot's code starts, in units of the shortest machine instruction.
    pub(super) code_offset: u16,
    slots: [u8; 2],
    pub(super) entries: u8,
    exits: u8,
}

#[repr(C)]
pub(super) struct Trace {
    next: *const c_void,
    flags: [u8; 2],
    pub(super) snapshot_count: u16,
    pub(super) next_instruction: u32,
    lists: [u64; 2],
    pub(super) instructions: *const Instruction,
    sizes: [u32; 2],
    pub(super) snapshots: *const Snapshot,
    pub(super) snapshot_map: *const u32,
    pub(super) start: *const Prototype,
    start_pc: *const u32,
    start_bytecode: u32,
    pub(super) code_bytes: u32,
    pub(super) code: *const u8,
    loop_offset: u32,
    children: u16,
    /// The bytes that the trace adds to its native frame.
    pub(super) extra_stack: u16,
    pub(super) number: u16,
    links: [u16; 6],
}

/// The compiler's state, which follows [`Global`].
#[repr(C)]
pub(super) struct Recorder {
    pub(super) trace: Trace,
    finished: *const Trace,
    pub(super) state: *mut State,
    pub(super) pc: *const u32,
    pub(super) function: *const Function,
    lists: [*const c_void; 2],
    flags: [u32; 2],
    /// How many slots the present base lies above the trace's, plus 2.
    pub(super) base_slot: u32,
}
