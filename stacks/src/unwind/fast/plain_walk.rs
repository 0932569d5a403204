//! Walks the stack of an allocation rule by rule. Runs in the allocator hook.

use std::ops::Range;

use super::modules;
use super::registers::Registers;
use super::rule_finder::ThreadRules;
use super::rules::{Code, Rule, Standing};
use super::shapes::StopCondition;
use super::walk::{self, KnownStack, WalkEnd, Walker};
use crate::guest::Position;
use crate::unwind::walked::Walked;
use crate::{Mark, RawFrame};

const WHOLE: StopCondition = StopCondition { counted: usize::MAX, sp: usize::MAX };

/// Fills `walked`, unless a walk beyond the known stacks may do better. Says whether it did.
///
/// # Safety
/// `own_stack` must be this thread's stack, and `registers` those of a function that is under way.
pub(super) unsafe fn walk(
    registers: &Registers,
    own_stack: Range<usize>,
    stop: StopCondition,
    rules: &mut ThreadRules,
    walked: &mut Walked,
) -> bool {
    let mut walker = PlainWalker {
        stack: None,
        own_stack,
        own_sp: registers.sp,
        stop,
        counted: 0,
        last_code: None,
        has_met_generated_code: false,
        rules,
        walked,
    };
    walker.change_stack(registers.sp, None);
    let end = walk::walk(*registers, None, &mut walker);
    let PlainWalker { stack, last_code, has_met_generated_code, .. } = walker;
    if has_met_generated_code {
        rules.generated.get_or_insert_default();
    }
    if end != WalkEnd::Lost {
        return true;
    }
    // Generated code may have registered tables that serve its exceptions and mislead a walk.
    let ends_without_tables = last_code.is_some_and(|code| {
        code.rule == Rule::WithoutTables || (code.frame.is_absolute() && modules::knows_all())
    });
    let is_final = stack.is_some() && (has_met_generated_code || ends_without_tables);
    if is_final {
        walked.push(RawFrame::mark(Mark::Gap), Position::OUTSIDE_ALL);
    }
    is_final
}

struct PlainWalker<'a> {
    /// The stack that the walk is on; `None` if its bounds are not known.
    stack: Option<KnownStack>,
    own_stack: Range<usize>,
    own_sp: usize,
    stop: StopCondition,
    counted: usize,
    last_code: Option<Code>,
    has_met_generated_code: bool,
    rules: &'a mut ThreadRules,
    walked: &'a mut Walked,
}

impl Walker for PlainWalker<'_> {
    fn read(&mut self, slot: usize) -> Option<usize> {
        self.stack.as_ref()?.read_word(slot)
    }

    fn code_at(&mut self, address: usize, standing: Standing) -> Code {
        self.rules.code_at(address, standing)
    }

    fn frame(&mut self, code: Code, at: Position) -> bool {
        // The first frame holds the registers, and is ours.
        if at.sp == self.own_sp && self.last_code.is_none() {
            return true;
        }
        self.last_code = Some(code);
        if code.frame.is_generated() {
            (self.has_met_generated_code, self.stop) = (true, WHOLE);
        } else if self.stop.counted != usize::MAX {
            self.counted += usize::from(self.rules.is_counted(code.frame));
        }
        self.walked.push(code.frame, at) && at.sp < self.stop.sp && self.counted < self.stop.counted
    }

    fn change_stack(&mut self, sp: usize, fiber: Option<Range<usize>>) {
        if fiber.is_some() {
            // Addresses on several stacks tell no order.
            self.stop.sp = usize::MAX;
        }
        let own = self.own_stack.contains(&sp).then_some(sp..self.own_stack.end);
        // SAFETY: A fiber is readable until the walk ends. The thread's stack is mapped from a
        // stack pointer that it has had to its end.
        self.stack = fiber.or(own).map(|range| unsafe { KnownStack::new(range) });
    }
}
