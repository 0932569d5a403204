//! Tells which instruction is allocating. Runs in the allocator.
//!
//! Lua 5.4 notes its position only where an error may come, and so not at a table's constructor.
//! That leaves the top of the stack just above its register, though. So the candidates are the
//! constructors into that register that the last position leads to, by the branches that the
//! registers allow. If they differ in their lines, the line is unknown.

use hashbrown::HashMap;
use mlua::ffi;

use super::bytecode::{Branch, CALL, CONCAT, constructors_after};
use super::layout::{IS_C_CALL, State, Value};
use super::levels::callee;
use super::proto::Proto;
use crate::level::{Callee, Stamp};

/// At this many positions, the table starts over.
const MOST_POSITIONS: usize = 1 << 14;

struct Candidate {
    line: u32,
    /// The address after the instruction.
    next: *const u32,
    branches: Vec<Branch>,
}

/// What may be running after one noted position, with one top of the stack.
struct Candidates {
    stamp: Stamp,
    saved_line: u32,
    /// Whether the instruction at the noted position may be running, whatever the stack of calls
    /// has room for.
    may_be_saved: bool,
    /// Whether that instruction is a call, which allocates if the stack of calls has no room.
    is_call: bool,
    /// The constructors that may be running; `None` if they are too many.
    constructors: Option<Vec<Candidate>>,
}

impl Candidates {
    #[cold]
    fn new(proto: Proto, saved: usize, (register, is_last): (usize, bool)) -> Self {
        let (code, lines) = (proto.code(), proto.line_of_each_instruction());
        let line_of = |index: usize| lines.get(index).copied().unwrap_or(0);
        let found = constructors_after(code, (saved < code.len()).then_some(saved), register);
        let constructors = found.map(|all| {
            let candidates = all.into_iter().map(|constructor| Candidate {
                line: line_of(constructor.index),
                next: code.as_ptr().wrapping_add(constructor.index + 1).cast(),
                branches: constructor.branches,
            });
            candidates.collect()
        });
        let (is_call, may_be_saved) = code.get(saved).map_or((false, false), |instruction| {
            match instruction.operation() {
                CALL => (true, false),
                CONCAT => (false, register > instruction.register()),
                // All other instructions move the top to the frame's end.
                _ => (false, is_last),
            }
        });
        Self {
            stamp: proto.stamp(),
            saved_line: line_of(saved),
            may_be_saved,
            is_call,
            constructors,
        }
    }
}

/// What may be running, by the address of the noted position and the register below the top.
#[derive(Default)]
pub(super) struct Positions(HashMap<(usize, usize), Candidates>);

impl Positions {
    /// The address after the innermost call's instruction, or null if that is unknown.
    ///
    /// # Safety
    /// `state` must be active, and stand at a call or at an allocation that has moved no block.
    #[inline(always)]
    pub(super) unsafe fn next_instruction(&mut self, state: *mut ffi::lua_State) -> *const u32 {
        // SAFETY: The caller vouches for the state, and so for its innermost call and its
        // registers.
        unsafe {
            let State { top, stack, call, .. } = *state.cast::<State>();
            let call = &*call;
            let function = std::ptr::with_exposed_provenance::<Value>(call.function);
            // While the stack is being moved, `top` and the call's function are no addresses.
            let is_lua = call.status & IS_C_CALL == 0 && top > stack;
            let Some(Callee::Lua(proto, saved)) =
                is_lua.then(|| callee(function, call.saved_pc)).flatten()
            else {
                return call.saved_pc;
            };
            let register = ((top - call.function) / size_of::<Value>()).wrapping_sub(2);
            let key = (call.saved_pc.addr(), register);
            let outlook = match self.0.get(&key) {
                Some(known) if known.stamp == proto.stamp() => known,
                _ => self.add(key, Candidates::new(proto, saved, (register, top == call.top))),
            };
            let may_be_saved = outlook.may_be_saved || outlook.is_call && call.next.is_null();
            let Some(constructors) = &outlook.constructors else {
                return if top == call.top { call.saved_pc } else { std::ptr::null() };
            };
            let (mut line, mut next) = (may_be_saved.then_some(outlook.saved_line), call.saved_pc);
            for candidate in constructors {
                let is_possible =
                    |branch: &Branch| branch.is_possible(&*function.add(1 + branch.register()));
                if candidate.branches.iter().all(is_possible) {
                    if line.is_some_and(|line| line != candidate.line) {
                        return std::ptr::null();
                    }
                    (line, next) = (Some(candidate.line), candidate.next);
                }
            }
            next
        }
    }

    #[cold]
    fn add(&mut self, key: (usize, usize), outlook: Candidates) -> &Candidates {
        if self.0.len() == MOST_POSITIONS {
            self.0.clear();
        }
        self.0.entry(key).insert(outlook).into_mut()
    }
}
