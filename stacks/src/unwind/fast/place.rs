//! Places on the stack, for code that works out a rule step by step. Runs in the signal
//! handler and the allocator hook.

use super::rules::Rule;

/// A place on the stack, relative to a register of the frame that is being left.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Place {
    pub(super) from_fp: bool,
    pub(super) offset: i32,
}

impl Place {
    pub(super) const STACK_POINTER: Self = Self { from_fp: false, offset: 0 };

    /// `None` if the offset gets too large.
    pub(super) fn plus(self, bytes: impl TryInto<i32>) -> Option<Self> {
        Some(Self { offset: self.offset.checked_add(bytes.try_into().ok()?)?, ..self })
    }
}

/// The rule of a frame, from its caller's stack pointer and the places of the saved words. A word without
/// a place is in its register. `None` if the places count from different registers, or if the return
/// address lies below its register.
pub(super) fn rule_of_frame(
    callers_sp: Place,
    return_address: Option<Place>,
    saved_fp: Option<Place>,
) -> Option<Rule> {
    let Place { from_fp, offset: size } = callers_sp;
    let from_callers_sp = |place: Option<Place>| match place {
        Some(place) if place.from_fp != from_fp => None,
        Some(place) => place.offset.checked_sub(size).map(Some),
        None => Some(None),
    };
    if return_address.unwrap_or(callers_sp).offset < 0 {
        return None;
    }
    let (return_address, saved_fp) = (from_callers_sp(return_address)?, from_callers_sp(saved_fp)?);
    Some(Rule::Call { from_fp, size, return_address, saved_fp })
}
