//! Finds the rule of code without unwind tables, as musl's is. Runs in the signal handler and the
//! allocator hook.
//!
//! Whatever a function has put on the stack, it takes off again before it returns. So the instructions
//! from any point to a `ret` tell where the return address and the caller's frame pointer lie.
//!
//! Hazard: after a call that never returns comes some other function's code. So a path ends at such a
//! function of the C library's, and is given up where a prologue seems to follow a call.

mod instructions;
#[cfg(test)]
mod tests;

use std::ops::Range;

use self::instructions::{Effect, Pointer, decode};
use super::abi;
use crate::unwind::fast::place::{Place, rule_of_call};
use crate::unwind::fast::rules::{Rule, Standing};

/// A search reads this many instructions at most.
const MOST_INSTRUCTIONS: usize = 2000;
/// A search remembers this many targets of jumps, and this many paths that it has yet to follow.
const MOST_TARGETS: usize = 256;
const MOST_PENDING: usize = 64;
/// `mov rax, SYS_rt_sigreturn; syscall`, to which a signal's handler returns.
const SIGNAL_TRAMPOLINE: [u8; 9] = [0x48, 0xc7, 0xc0, 15, 0, 0, 0, 0x0f, 0x05];

/// What the frame pointer's register holds.
#[derive(Clone, Copy, Default)]
enum FramePointer {
    #[default]
    AsAtStart,
    PointsTo(Place),
    LoadedFrom(Place),
}

/// One way through the code, as far as it has been followed.
#[derive(Clone, Copy, Default)]
struct Path {
    next: usize,
    /// `None` while the stack pointer has a value that the code alone does not tell.
    sp: Option<Place>,
    fp: FramePointer,
    /// Where the path has pushed the frame pointer that it began with.
    pushed_fp: Option<Place>,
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
        let mut path = Path {
            next,
            sp: Some(Place::STACK_POINTER),
            follows_call: is_in_call,
            ..Path::default()
        };
        if is_in_call && self.follows_final_call(next) {
            return Some(Rule::Root);
        }
        let (mut targets, mut pending) =
            (List::<usize, MOST_TARGETS>::new(), List::<Path, MOST_PENDING>::new());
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
                Flow::Return => return path.rule_at_return(),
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
        matches!(*self.from(next.wrapping_sub(5)), [0xe8, a, b, c, d, ..]
            if never_returns(next.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]) as isize)))
    }

    fn step(&self, path: &mut Path) -> Flow {
        let Some((length, effect)) = decode(self.from(path.next)) else { return Flow::Unknown };
        path.next += length;
        let (next, before, follows_call) = (path.next, path.sp, path.follows_call);
        let target = |distance: i32| next.wrapping_add_signed(distance as isize);
        path.follows_call =
            matches!(effect, Effect::Call(_)) || (follows_call && effect == Effect::Padding);
        match effect {
            Effect::Return => return Flow::Return,
            Effect::Halt => return Flow::Halt,
            Effect::Call(Some(distance)) if never_returns(target(distance)) => return Flow::Halt,
            Effect::Jump(Some(distance)) => return Flow::Jump(target(distance)),
            Effect::Jump(None) => return Flow::Unknown,
            Effect::Branch(distance) => return Flow::Branch(target(distance)),
            Effect::None | Effect::Padding | Effect::Call(_) => {}
            Effect::Push { is_fp } => path.push(is_fp),
            Effect::Pop { is_fp } => path.pop(is_fp),
            Effect::Leave => {
                path.sp = path.place_in(Pointer::Frame);
                path.pop(true);
            }
            Effect::SetSp(from, bytes) => {
                path.sp = path.place_in(from).and_then(|it| it.plus(bytes))
            }
            Effect::ChangeSp => path.sp = None,
            Effect::SetFp => path.fp = path.sp.map_or(path.fp, FramePointer::PointsTo),
        }
        let has_grown = before.zip(path.sp).is_some_and(|(before, now)| {
            now.from_fp == before.from_fp && now.offset < before.offset
        });
        if follows_call && has_grown { Flow::Unknown } else { Flow::Onward }
    }
}

impl Path {
    fn push(&mut self, is_of_fp: bool) {
        self.sp = self.sp.and_then(|sp| sp.plus(-8));
        if is_of_fp && matches!(self.fp, FramePointer::AsAtStart) && self.pushed_fp.is_none() {
            self.pushed_fp = self.sp;
        }
    }

    fn pop(&mut self, is_into_fp: bool) {
        if let Some(sp) = self.sp.filter(|_| is_into_fp) {
            let was_pushed = self.pushed_fp.take_if(|place| *place == sp).is_some();
            self.fp =
                if was_pushed { FramePointer::AsAtStart } else { FramePointer::LoadedFrom(sp) };
        }
        self.sp = self.sp.and_then(|sp| sp.plus(8));
    }

    fn place_in(&self, pointer: Pointer) -> Option<Place> {
        match self.fp {
            _ if pointer == Pointer::Stack => self.sp,
            FramePointer::AsAtStart => Some(Place { from_fp: true, offset: 0 }),
            FramePointer::PointsTo(place) => Some(place),
            FramePointer::LoadedFrom(_) => None,
        }
    }

    fn rule_at_return(&self) -> Option<Rule> {
        match self.fp {
            FramePointer::AsAtStart => rule_of_call(self.sp?, None),
            FramePointer::LoadedFrom(place) => rule_of_call(self.sp?, Some(place)),
            FramePointer::PointsTo(_) => None,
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
