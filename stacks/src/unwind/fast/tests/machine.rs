//! A made-up program whose stack is an array. Like a real one, it never clears what it leaves.

use std::ops::Range;
use std::sync::Arc;

use crate::guest::{Position, PushedFrame, PushedFrameMerger};
use crate::unwind::fast::quick_rules::{CountedFrames, QuickRule, QuickRules};
use crate::unwind::fast::rules::{Code, Rule, Standing};
use crate::unwind::fast::walk::{self, WalkEnd, Walker};
use crate::unwind::{Capturer, Depth, Registers};
use crate::{Fingerprint, RawFrame};

/// How a function treats the frame pointer.
#[derive(Clone, Copy, Debug, PartialEq)]
enum FramePointer {
    LeftAlone,
    SavedAndClobbered,
    /// The function finds its frame by the frame pointer, and the frame has a variable size.
    Used,
}

/// For each function, its use of the frame pointer and its words of locals.
const FUNCTIONS: [(FramePointer, usize); 8] = {
    use FramePointer::*;
    [
        (LeftAlone, 1),
        (LeftAlone, 1),
        (LeftAlone, 3),
        (SavedAndClobbered, 0),
        (SavedAndClobbered, 2),
        (Used, 0),
        (Used, 0),
        (LeftAlone, 7),
    ]
};
pub(super) const ORDINARY_FUNCTIONS: usize = FUNCTIONS.len();
pub(super) const VARIABLE_SIZE: usize = 5;
/// The last two functions: the thread's first, and ours, whose locals are the registers.
const ROOT: usize = FUNCTIONS.len();
const HOOK: usize = ROOT + 1;
const WORD: usize = size_of::<usize>();

fn describe(function: usize) -> (FramePointer, usize) {
    *FUNCTIONS.get(function).unwrap_or(&(FramePointer::LeftAlone, 3))
}

/// Each function makes all its calls from one place.
fn return_address(function: usize) -> usize {
    0x1001 + function * 0x10
}

pub(super) fn frame_of(function: usize) -> RawFrame {
    RawFrame::absolute(return_address(function) - 1)
}

/// Whether a function counts toward a context.
fn is_counted(function: usize) -> bool {
    function < ROOT && function.is_multiple_of(2)
}

fn code_of(function: usize) -> Code {
    let (frame_pointer, locals) = describe(function);
    let saves = frame_pointer != FramePointer::LeftAlone;
    let from_fp = frame_pointer == FramePointer::Used;
    let call = Rule::Call {
        from_fp,
        size: ((1 + usize::from(saves) + locals) * WORD) as i32,
        return_address: Some(-8),
        saved_fp: saves.then_some(-16),
    };
    let rule = if function == ROOT { Rule::Root } else { call };
    Code { frame: frame_of(function), rule, is_permanent: true }
}

/// A capturer for the machine's stack, to the root or for a context of this size.
pub(super) fn capturer(machine: &Machine, size: usize) -> Capturer {
    let rules = QuickRules::new(None);
    for function in 0..=HOOK {
        let rule = QuickRule::new(code_of(function), is_counted(function));
        rules.insert(return_address(function), rule);
    }
    let counted = CountedFrames(Arc::new(rules));
    let mut capturer = Capturer::default();
    capturer.set_depth(Depth { counted, native_frames: size, guest_frames: size });
    capturer.move_to(machine.bounds());
    capturer
}

#[derive(Clone, Copy)]
struct Activation {
    function: usize,
    sp: usize,
    fp: usize,
}

pub(super) struct Machine {
    words: Vec<usize>,
    /// The calls that are under way, outermost first.
    calls: Vec<Activation>,
    pub(super) pushed: Vec<PushedFrame>,
}

impl Machine {
    pub(super) fn new() -> Self {
        // The array is so large that the allocator unmaps it when it is dropped.
        let words = vec![0; 1 << 23];
        let mut machine = Self { words, calls: Vec::new(), pushed: Vec::new() };
        let sp = machine.bounds().end - WORD;
        machine.calls.push(Activation { function: ROOT, sp, fp: 0 });
        machine
    }

    pub(super) fn bounds(&self) -> Range<usize> {
        let words = self.words.as_ptr_range();
        words.start.expose_provenance()..words.end.addr()
    }

    fn index(&self, address: usize) -> usize {
        (address - self.bounds().start) / WORD
    }

    fn top(&self) -> Activation {
        self.calls[self.calls.len() - 1]
    }

    fn store(&mut self, address: usize, word: usize) {
        let at = self.index(address);
        self.words[at] = word;
    }

    /// Calls a function. One of variable size takes `extra` more words.
    pub(super) fn call(&mut self, function: usize, extra: usize) {
        let Activation { function: caller, mut sp, mut fp } = self.top();
        let (frame_pointer, locals) = describe(function);
        sp -= WORD;
        self.store(sp, return_address(caller));
        if frame_pointer != FramePointer::LeftAlone {
            sp -= WORD;
            self.store(sp, fp);
            fp = 0xbad;
        }
        if frame_pointer == FramePointer::Used {
            (fp, sp) = (sp, sp - extra * WORD);
        }
        self.calls.push(Activation { function, sp: sp - locals * WORD, fp });
    }

    pub(super) fn call_all(&mut self, functions: &[usize]) {
        functions.iter().for_each(|&function| self.call(function, 0));
    }

    /// Returns from this many calls, or from all but the root.
    pub(super) fn leave(&mut self, count: usize) {
        self.calls.truncate(self.calls.len().saturating_sub(count).max(1));
        let sp = self.top().sp;
        self.pushed.retain(|pushed| pushed.anchor >= sp);
    }

    pub(super) fn push_guest(&mut self, name: usize) {
        let frame = RawFrame::absolute(0x9000 + name);
        self.pushed.push(PushedFrame { frame, anchor: self.top().sp });
    }

    /// Calls the hook, and gives `capture` its registers.
    pub(super) fn allocate<T>(&mut self, capture: impl FnOnce(&Self, &Registers) -> T) -> T {
        self.call(HOOK, 0);
        let Activation { sp, fp, .. } = self.top();
        for (at, word) in [return_address(HOOK) - 1, sp, fp].into_iter().enumerate() {
            self.store(sp + at * WORD, word);
        }
        // SAFETY: Those three words are the fields of `Registers`, which has C's layout.
        let result = capture(self, unsafe { &*self.words[self.index(sp)..].as_ptr().cast() });
        self.leave(1);
        result
    }

    pub(super) fn capture(
        &self,
        capturer: &mut Capturer,
        registers: &Registers,
    ) -> (Fingerprint, Vec<RawFrame>) {
        let fingerprint = capturer.capture_with_guests(registers, &self.pushed);
        capturer.list(&self.pushed);
        (fingerprint, capturer.frames().to_vec())
    }

    /// What a plain walk finds for a context of this size.
    pub(super) fn walk(&self, registers: &Registers, size: usize) -> Vec<RawFrame> {
        let mut walker = ArrayWalker { machine: self, found: Vec::new() };
        assert_eq!(walk::walk(*registers, None, &mut walker), WalkEnd::Root);
        let mut guests = PushedFrameMerger(&self.pushed[self.pushed.len().saturating_sub(size)..]);
        let (mut frames, mut counted) = (Vec::new(), 0);
        for &(function, sp) in &walker.found[1..] {
            guests.inside(Position::on_own_stack(sp), |guest| {
                frames.push(guest);
                true
            });
            frames.push(frame_of(function));
            counted += usize::from(is_counted(function));
            let is_full = match self.pushed.len() {
                0 => counted == size,
                pushed => pushed >= size && guests.0.is_empty(),
            };
            if is_full {
                break;
            }
        }
        frames
    }
}

struct ArrayWalker<'a> {
    machine: &'a Machine,
    /// Functions, with their stack pointers.
    found: Vec<(usize, usize)>,
}

fn function_at(address: usize) -> usize {
    (address - 0x1000) / 0x10
}

impl Walker for ArrayWalker<'_> {
    fn read(&mut self, slot: usize) -> Option<usize> {
        self.machine.words.get(self.machine.index(slot)).copied()
    }

    fn code_at(&mut self, address: usize, _: Standing) -> Code {
        code_of(function_at(address))
    }

    fn frame(&mut self, code: Code, Position { sp, .. }: Position) -> bool {
        self.found.push((function_at(code.frame.word() as usize), sp));
        true
    }
}
