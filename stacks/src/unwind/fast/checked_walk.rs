//! Walks an allocation's stack where its bounds are not known. Runs in the allocator hook.
//!
//! Hazard: code that switches stacks often has false unwind tables, which lead off the stack. The
//! system's unwinder would follow them and crash. So this walk asks the kernel about each page
//! before it reads there.

use stackspy_process::thread_stack::{PAGE, is_readable};

use super::registers::Registers;
use super::rule_finder::ThreadRules;
use super::rules::{Code, Rule, Standing};
use super::walk::{self, WalkEnd, Walker};
use super::{cpu, modules};
use crate::guest::Position;
use crate::unwind::walked::Walked;
use crate::{Mark, RawFrame};

/// Fills `walked` with the whole stack, unless the system's unwinder may know a frame that we do not.
/// Says whether it did.
///
/// # Safety
/// `registers` must be those of a function that is under way on this thread.
pub(super) unsafe fn walk(
    registers: &Registers,
    rules: &mut ThreadRules,
    walked: &mut Walked,
) -> bool {
    walked.clear();
    let mut walker = CheckedWalker { readable_page: None, last_code: None, rules, walked };
    if walk::walk_by_tables(*registers, &mut walker) != WalkEnd::Lost {
        return true;
    }
    if walker.last_code.is_some_and(may_be_known_to_system) {
        return false;
    }
    walked.push(RawFrame::mark(Mark::Gap), Position::OUTSIDE_ALL);
    true
}

/// Whether the code's tables are too intricate for a rule, or lie in a module that we cannot find.
fn may_be_known_to_system(code: Code) -> bool {
    let may_be_in_module = !code.frame.is_absolute() || !modules::knows_all();
    code.rule == Rule::Unknown && !code.frame.is_generated() && may_be_in_module
}

struct CheckedWalker<'a> {
    /// The number of the page that was last found to be readable.
    readable_page: Option<usize>,
    last_code: Option<Code>,
    rules: &'a mut ThreadRules,
    walked: &'a mut Walked,
}

impl Walker for CheckedWalker<'_> {
    const CROSSES_STACKS: bool = true;

    fn read(&mut self, slot: usize) -> Option<usize> {
        let page = Some(slot / PAGE);
        let is_aligned = slot.is_multiple_of(size_of::<usize>());
        if !is_aligned || (self.readable_page != page && !is_readable(slot)) {
            return None;
        }
        self.readable_page = page;
        // SAFETY: The word lies in a page that is readable. If the tables are true, that page holds
        // a caller's frame, and so stays mapped.
        Some(unsafe { cpu::read_word(slot) })
    }

    fn code_at(&mut self, address: usize, standing: Standing) -> Code {
        self.rules.code_at(address, standing)
    }

    fn frame(&mut self, code: Code, at: Position) -> bool {
        // The first frame holds the registers, and is ours.
        let is_first = self.last_code.replace(code).is_none();
        is_first || self.walked.push(code.frame, Position::on_own_stack(at.sp))
    }
}
