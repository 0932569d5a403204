//! Follows what a run of instructions does to a frame. Runs in the signal handler and the allocator hook.

use super::effect::{Effect, Pointer, Saved, Transfer};
use crate::unwind::fast::cpu::HAS_LINK_REGISTER;
use crate::unwind::fast::place::{Place, rule_of_frame};
use crate::unwind::fast::rules::Rule;

/// What a register holds.
#[derive(Clone, Copy, Default, PartialEq)]
enum Content {
    #[default]
    AsAtStart,
    PointsTo(Place),
    LoadedFrom(Place),
    Unknown,
}

#[derive(Clone, Copy, Default)]
struct SavedRegister {
    content: Content,
    /// Where the instructions have stored the value that the register began with.
    first_stored_at: Option<Place>,
    /// The last other store. After a tail call, the callee saves what its caller has just restored.
    last_stored: Option<(Place, Content)>,
}

impl SavedRegister {
    fn store(&mut self, place: Option<Place>) {
        if self.content == Content::AsAtStart && self.first_stored_at.is_none() {
            self.first_stored_at = place;
        } else {
            self.last_stored = place.map(|place| (place, self.content));
        }
    }

    fn load(&mut self, place: Option<Place>) {
        let first = self.first_stored_at.take_if(|stored| Some(*stored) == place);
        let last = self.last_stored.filter(|&(stored, _)| Some(stored) == place);
        self.content = match (first, last, place) {
            (Some(_), _, _) => Content::AsAtStart,
            (None, Some((_, content)), _) => content,
            (None, None, Some(place)) => Content::LoadedFrom(place),
            (None, None, None) => Content::Unknown,
        };
    }

    /// Where the register's value lay at the start: `Some(None)` if it was in the register itself.
    fn source(&self) -> Option<Option<Place>> {
        match self.content {
            Content::AsAtStart => Some(None),
            Content::LoadedFrom(place) => Some(Some(place)),
            Content::PointsTo(_) | Content::Unknown => None,
        }
    }
}

/// The registers of a frame, in terms of what they were where the search began.
#[derive(Clone, Copy)]
pub(super) struct FrameState {
    /// `None` while the stack pointer has a value that the code alone does not tell.
    sp: Option<Place>,
    fp: SavedRegister,
    link: SavedRegister,
    /// The register that may hold the size of a large frame, and its value.
    size: Option<(u32, i32)>,
}

impl Default for FrameState {
    fn default() -> Self {
        let (fp, link) = Default::default();
        Self { sp: Some(Place::STACK_POINTER), fp, link, size: None }
    }
}

impl FrameState {
    /// Says whether the instruction has taken more of the stack.
    pub(super) fn apply(&mut self, effect: Effect) -> bool {
        let before = self.sp;
        match effect {
            Effect::Transfer(transfer) => self.transfer(transfer),
            Effect::Leave => {
                self.sp = self.place(Pointer::Frame, 0);
                self.transfer(Transfer::pop(Some(Saved::FramePointer)));
            }
            Effect::SetSp(from, bytes) => self.sp = self.place(from, bytes),
            Effect::ChangeSp => self.sp = None,
            Effect::SetFp(bytes) => {
                let place = self.place(Pointer::Stack, bytes);
                self.fp.content = place.map_or(Content::Unknown, Content::PointsTo);
            }
            Effect::SetSize(register, bytes) => self.size = bytes.map(|bytes| (register, bytes)),
            Effect::MoveSpBySize(register, sign) => {
                let size = self.size.filter(|&(known, _)| known == register);
                self.sp = size.and_then(|(_, bytes)| self.place(Pointer::Stack, sign * bytes));
            }
            Effect::Call(_) => (self.link.content, self.size) = (Content::Unknown, None),
            _ => {}
        }
        before.zip(self.sp).is_some_and(|(before, now)| {
            now.from_fp == before.from_fp && now.offset < before.offset
        })
    }

    fn transfer(&mut self, Transfer { is_load, registers, offset, moves_sp }: Transfer) {
        for (register, offset) in registers.into_iter().zip([offset, offset + 8]) {
            let place = self.place(Pointer::Stack, offset);
            let register = match register {
                Some(Saved::FramePointer) => &mut self.fp,
                Some(Saved::Link) => &mut self.link,
                None => continue,
            };
            if is_load { register.load(place) } else { register.store(place) }
        }
        self.sp = self.place(Pointer::Stack, moves_sp);
    }

    /// The place that lies so many bytes above where a pointer points.
    fn place(&self, pointer: Pointer, bytes: i32) -> Option<Place> {
        let base = match (pointer, self.fp.content) {
            (Pointer::Stack, _) => self.sp?,
            (Pointer::Frame, Content::AsAtStart) => Place { from_fp: true, offset: 0 },
            (Pointer::Frame, Content::PointsTo(place)) => place,
            (Pointer::Frame, Content::LoadedFrom(_) | Content::Unknown) => return None,
        };
        base.plus(bytes)
    }

    /// The rule at the start, if the function returns now.
    pub(super) fn rule_at_return(mut self) -> Option<Rule> {
        if !HAS_LINK_REGISTER {
            self.transfer(Transfer::pop(Some(Saved::Link)));
        }
        rule_of_frame(self.sp?, self.link.source()?, self.fp.source()?)
    }
}
