//! Finds the rule of code without unwind tables, as musl's is. Runs in the signal handler and the
//! allocator hook.
//!
//! Whatever a function has put on the stack, it takes off again before it returns. So the instructions
//! from any point to a `ret` tell where the return address and the caller's frame pointer lie.
//!
//! Hazard: after a call that never returns comes some other function's code. So a path ends at such a
//! function of the C library's, and is given up where a prologue seems to follow a call.

mod effect;
mod frame;
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod instructions;
#[cfg(test)]
mod tests;

use std::ops::Range;

use self::effect::Effect;
use self::frame::FrameState;
use self::instructions::{DIRECT_CALL_BYTES, SIGNAL_TRAMPOLINE, decode};
use super::abi;
use crate::unwind::fast::rules::{Rule, Standing};

/// A search reads this many instructions at most.
const MOST_INSTRUCTIONS: usize = 2000;
/// A search remembers this many targets of jumps, and this many paths that it has yet to follow.
const MOST_TARGETS: usize = 256;
const MOST_PENDING: usize = 64;

/// One way through the code, as far as it has been followed.
#[derive(Clone, Copy, Default)]
struct Path {
    next: usize,
    frame: FrameState,
    follows_call: bool,
}

/// Where a path leads after one instruction.
enum Flow {
    Onward,
    Jump(usize),
    Branch(usize),
    Return,
    /// The thread gets no further.
    Halt,
    Unknown,
}

/// The code of one module, with the address of its first byte.
pub(super) struct MachineCode<'a> {
    bytes: &'a [u8],
    start: usize,
}

impl MachineCode<'_> {
    /// # Safety
    /// The range must stay readable.
    pub(super) unsafe fn new(range: Range<usize>) -> Self {
        // SAFETY: The caller vouches for the range.
        let bytes = unsafe { std::slice::from_raw_parts(range.start as *const u8, range.len()) };
        Self { bytes, start: range.start }
    }

    fn from(&self, address: usize) -> &[u8] {
        self.bytes.get(address.wrapping_sub(self.start)..).unwrap_or_default()
    }

    /// The rule of a frame. Code that never returns is a root.
    pub(super) fn rule(&self, address: usize, standing: Standing) -> Option<Rule> {
        let is_in_call = standing == Standing::InCall;
        let next = address + usize::from(is_in_call);
        if self.from(next).starts_with(&SIGNAL_TRAMPOLINE) {
            return Some(abi::SIGNAL_FRAME);
        }
        let mut path = Path { next, frame: FrameState::default(), follows_call: is_in_call };
        if is_in_call {
            if self.follows_final_call(next) {
                return Some(Rule::Root);
            }
            path.frame.apply(Effect::Call(None));
        }
        // The lists take 9 KiB of a handler's stack. Unoptimised, a tuple of them would take thrice that.
        let mut targets = List::<usize, MOST_TARGETS>::new();
        let mut pending = List::<Path, MOST_PENDING>::new();
        let mut may_return = false;
        for _ in 0..MOST_INSTRUCTIONS {
            let goes_on = match self.step(&mut path) {
                Flow::Onward => true,
                Flow::Jump(target) => {
                    path.next = target;
                    !targets.contains(target) && targets.push(target)
                }
                Flow::Branch(next) => {
                    if !targets.contains(next) {
                        may_return |= !(targets.push(next) && pending.push(Path { next, ..path }));
                    }
                    true
                }
                Flow::Return => return path.frame.rule_at_return(),
                Flow::Halt => false,
                Flow::Unknown => {
                    may_return = true;
                    false
                }
            };
            if !goes_on {
                match pending.pop() {
                    Some(other) => path = other,
                    None => return (!may_return && !targets.is_full()).then_some(Rule::Root),
                }
            }
        }
        None
    }

    /// Whether the instruction before `next` is a direct call that never returns.
    fn follows_final_call(&self, next: usize) -> bool {
        match decode(self.from(next.wrapping_sub(DIRECT_CALL_BYTES))) {
            Some((DIRECT_CALL_BYTES, Effect::Call(Some(distance)))) => {
                never_returns(next.wrapping_add_signed(distance as isize))
            }
            _ => false,
        }
    }

    fn step(&self, path: &mut Path) -> Flow {
        let Some((length, effect)) = decode(self.from(path.next)) else { return Flow::Unknown };
        path.next += length;
        let (next, follows_call) = (path.next, path.follows_call);
        let target = |distance: i32| next.wrapping_add_signed(distance as isize);
        path.follows_call =
            matches!(effect, Effect::Call(_)) || (follows_call && effect == Effect::Padding);
        let has_grown = path.frame.apply(effect);
        match effect {
            Effect::Return => Flow::Return,
            Effect::Halt => Flow::Halt,
            Effect::Call(Some(distance)) if never_returns(target(distance)) => Flow::Halt,
            Effect::Jump(Some(distance)) => Flow::Jump(target(distance)),
            Effect::Jump(None) => Flow::Unknown,
            Effect::Branch(distance) => Flow::Branch(target(distance)),
            _ if follows_call && has_grown => Flow::Unknown,
            _ => Flow::Onward,
        }
    }
}

fn never_returns(function: usize) -> bool {
    unsafe extern "C" {
        fn __assert_fail();
        fn __stack_chk_fail();
        fn _Exit();
        fn longjmp();
    }
    let known = [
        libc::abort as *const (),
        libc::exit as *const (),
        libc::_exit as *const (),
        libc::pthread_exit as *const (),
        __assert_fail as *const (),
        __stack_chk_fail as *const (),
        _Exit as *const (),
        longjmp as *const (),
    ];
    known.iter().any(|known| known.addr() == function)
}

/// A list that never allocates.
struct List<T, const ROOM: usize> {
    items: [T; ROOM],
    count: usize,
}

impl<T: Copy + Default, const ROOM: usize> List<T, ROOM> {
    fn new() -> Self {
        Self { items: [T::default(); ROOM], count: 0 }
    }

    fn is_full(&self) -> bool {
        self.count == ROOM
    }

    /// Says whether there was room.
    fn push(&mut self, item: T) -> bool {
        let Some(place) = self.items.get_mut(self.count) else { return false };
        (*place, self.count) = (item, self.count + 1);
        true
    }

    fn pop(&mut self) -> Option<T> {
        self.count = self.count.checked_sub(1)?;
        Some(self.items[self.count])
    }

    fn contains(&self, item: T) -> bool
    where
        T: PartialEq,
    {
        self.items[..self.count].contains(&item)
    }
}
