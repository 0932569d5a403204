//! A walk that notes its frames and the steps that would recognise them. Runs in the allocator hook.

use hashbrown::HashMap;
use stackspy_report::selection::Selection;

use super::rules::{Place, Rule, Rules};
use super::shapes::Step;
use super::symbols;
use super::walk::{KnownStack, Walker, Word};
use crate::{NativeStack, RawFrame};

/// The bytes of a saved frame pointer and the return address above it. A segment starts there.
pub(super) const FRAME_RECORD: usize = 16;
/// One frame in this many ends a segment. Which ones depends on their code alone, so that cuts
/// stay in place when inner frames come and go.
const USUAL_SEGMENT: u64 = 10;
const LONG_SEGMENT: usize = 32;

/// Where a walk stops, if the stack goes on that far.
pub(super) enum Goal<'a> {
    /// When the frames certainly fill a context. The map remembers which ones count.
    Context(&'a Selection, &'a mut HashMap<RawFrame, bool>),
    /// At the end of a segment.
    Segment,
    /// After the first frame whose stack pointer is at least this.
    Address(usize),
}

pub(super) struct Recording<'a> {
    pub(super) base: usize,
    pub(super) goal: Goal<'a>,
    pub(super) known: KnownStack,
    pub(super) rules: &'a mut Rules,
    pub(super) stack: &'a mut NativeStack,
    pub(super) steps: &'a mut Vec<Step>,
    pub(super) found: Found,
}

#[derive(Default)]
pub(super) struct Found {
    /// The stack runs through a module that may be unloaded, or a slot is out of reach.
    pub(super) is_unrepeatable: bool,
    /// How far above the base the next segment starts; 0 if none does.
    pub(super) next: usize,
    counted: usize,
    ends_segment: bool,
}

impl Walker for Recording<'_> {
    fn read(&mut self, slot: usize) -> Option<usize> {
        self.known.read_word(slot)
    }

    fn place(&mut self, address: usize) -> Place {
        self.rules.place(address)
    }

    fn frame(&mut self, place: Place, sp: usize) -> bool {
        if self.found.ends_segment {
            // This frame and its return address are the next segment's.
            self.steps.pop();
            self.found.next = sp - FRAME_RECORD - self.base;
            return false;
        }
        self.found.is_unrepeatable |= !place.is_permanent;
        // The first frame of all holds the registers, and is ours.
        if sp <= self.base {
            return true;
        }
        let has_room = self.stack.push(place.frame, sp - self.base);
        match &mut self.goal {
            Goal::Address(end) => has_room && sp < *end,
            Goal::Segment => {
                let has_record = matches!(
                    place.rule,
                    Rule::Call { return_address: Some(-8), saved_fp: Some(-16), .. }
                );
                let is_picked = (place.frame.word().wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40)
                    .is_multiple_of(USUAL_SEGMENT);
                self.found.ends_segment =
                    has_record && (is_picked || self.stack.frames.len() >= LONG_SEGMENT);
                has_room
            }
            Goal::Context(selection, counts) => {
                let counts = counts.entry(place.frame).or_insert_with(|| {
                    symbols::own_name(place.frame)
                        .is_some_and(|(name, is_v0)| selection.proves_counted(&name, is_v0))
                });
                self.found.counted += usize::from(*counts);
                has_room && self.found.counted < selection.size()
            }
        }
    }

    fn depends_on(&mut self, slot: usize, value: usize, word: Word) {
        match Step::new(self.base, slot, value, word) {
            Some(step) => self.steps.push(step),
            None => self.found.is_unrepeatable = true,
        }
    }
}
