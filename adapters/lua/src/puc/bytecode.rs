//! Lua 5.4's instructions, as far as is needed to tell where its interpreter may have got to.

use hashbrown::HashMap;

use super::layout::{FALSE, INTEGER, NIL, Value};

const LFALSESKIP: u8 = 6;
pub(super) const NEWTABLE: u8 = 19;
const LEN: u8 = 52;
pub(super) const CONCAT: u8 = 53;
const TBC: u8 = 55;
const JMP: u8 = 56;
const EQ: u8 = 57;
const EQI: u8 = 61;
const LTI: u8 = 62;
const LEI: u8 = 63;
const GTI: u8 = 64;
const GEI: u8 = 65;
const TEST: u8 = 66;
const TESTSET: u8 = 67;
pub(super) const CALL: u8 = 68;
const TAILCALL: u8 = 69;
const RETURN1: u8 = 72;
const FORLOOP: u8 = 73;
const FORPREP: u8 = 74;
const TFORPREP: u8 = 75;
const TFORCALL: u8 = 76;
const TFORLOOP: u8 = 77;
const CLOSURE: u8 = 79;
const VARARGPREP: u8 = 81;

/// The search for constructors gives up beyond this many instructions.
const MOST_SEARCHED: usize = 512;

#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub(super) struct Instruction(u32);

impl Instruction {
    pub(super) fn operation(self) -> u8 {
        self.0 as u8 & 0x7f
    }

    /// The instruction's operand A.
    pub(super) fn register(self) -> usize {
        (self.0 >> 7 & 0xff) as usize
    }

    /// Whether the interpreter notes its position at this instruction, whatever the operands are.
    fn always_saves_position(self) -> bool {
        matches!(self.operation(), LEN..=TBC | EQ | CALL..=RETURN1 | FORPREP..=TFORCALL | CLOSURE..=VARARGPREP)
    }

    fn may_write(self, register: usize) -> bool {
        !matches!(self.operation(), JMP..=TEST) && register >= self.register()
    }

    /// Where the interpreter may go on from the index `at`, each with the branch that this takes.
    fn successors(self, at: usize) -> Vec<(usize, Option<Branch>)> {
        const JUMP_BIAS: usize = (1 << 24) - 1;
        let (next, distance) = (at + 1, (self.0 >> 15) as usize);
        let branch = |jumps| Some(Branch { test: self, jumps });
        match self.operation() {
            EQI..=TEST => vec![(next, branch(true)), (next + 1, branch(false))],
            EQ..=TESTSET => vec![(next, None), (next + 1, None)],
            JMP => vec![((next + (self.0 >> 7) as usize).wrapping_sub(JUMP_BIAS), None)],
            LFALSESKIP => vec![(next + 1, None)],
            FORLOOP | TFORLOOP => vec![(next, None), (next.wrapping_sub(distance), None)],
            FORPREP => vec![(next, None), (next + distance + 1, None)],
            TFORPREP => vec![(next + distance, None)],
            TAILCALL..=RETURN1 => Vec::new(),
            _ => vec![(next, None)],
        }
    }
}

/// One outcome of a test of a register against a constant.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Branch {
    test: Instruction,
    jumps: bool,
}

impl Branch {
    pub(super) fn register(self) -> usize {
        self.test.register()
    }

    /// False if the branch is certainly not taken with this value in its register.
    #[inline(always)]
    pub(super) fn is_possible(self, value: &Value) -> bool {
        let (constant, expected) =
            (i64::from(self.test.0 >> 16 & 0xff) - 127, self.test.0 >> 15 & 1 != 0);
        // SAFETY: The payload is read only where the tag says that it is an integer.
        let number = || unsafe { value.payload.bits as i64 };
        let holds = match self.test.operation() {
            TEST => value.tag & 0xf != NIL && value.tag != FALSE,
            _ if value.tag != INTEGER => return true,
            EQI => number() == constant,
            LTI => number() < constant,
            LEI => number() <= constant,
            GTI => number() > constant,
            GEI => number() >= constant,
            _ => return true,
        };
        (holds == expected) == self.jumps
    }
}

/// An instruction that makes a table, with the branches on every way to it whose registers stay as
/// they were.
pub(super) struct Constructor {
    pub(super) index: usize,
    pub(super) branches: Vec<Branch>,
}

/// The constructors into `register` that can be running while `saved` is the last position that was
/// noted. That is `None` at a function's start. The result is `None` if there is too much to
/// search.
pub(super) fn constructors_after(
    code: &[Instruction],
    saved: Option<usize>,
    register: usize,
) -> Option<Vec<Constructor>> {
    let mut reached: HashMap<usize, Vec<Branch>> = HashMap::new();
    let mut unvisited = match saved {
        // A hook notes a position before the instruction runs.
        Some(at) if code.get(at)?.operation() == NEWTABLE => vec![(at, Vec::new())],
        Some(at) => {
            code[at].successors(at).into_iter().map(|(next, _)| (next, Vec::new())).collect()
        }
        None => vec![(0, Vec::new())],
    };
    while let Some((at, mut branches)) = unvisited.pop() {
        let instruction = *code.get(at).filter(|_| reached.len() < MOST_SEARCHED)?;
        branches.retain(|branch: &Branch| !instruction.may_write(branch.register()));
        if let Some(earlier) = reached.get(&at) {
            if earlier.iter().all(|branch| branches.contains(branch)) {
                continue;
            }
            branches.retain(|branch| earlier.contains(branch));
        }
        if !instruction.always_saves_position() {
            for (next, branch) in instruction.successors(at) {
                unvisited.push((next, branches.iter().copied().chain(branch).collect()));
            }
        }
        reached.insert(at, branches);
    }
    let is_wanted = |at: usize| code[at].operation() == NEWTABLE && code[at].register() == register;
    let wanted = reached.into_iter().filter(|&(at, _)| is_wanted(at));
    Some(wanted.map(|(index, branches)| Constructor { index, branches }).collect())
}
