//! Places on the stack of x86-64, for code that works out a rule step by step. Runs in the signal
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

/// The rule of a frame whose saved words lie at these places. `None` if they count from different
/// registers, or if the return address lies below its register.
pub(super) fn rule_of_call(return_address: Place, saved_fp: Option<Place>) -> Option<Rule> {
    let Place { from_fp, offset: size } = return_address.plus(8)?;
    let saved_fp = match saved_fp {
        Some(place) if place.from_fp != from_fp => return None,
        Some(place) => Some(place.offset.checked_sub(size)?),
        None => None,
    };
    (size >= 8).then_some(Rule::Call { from_fp, size, return_address: Some(-8), saved_fp })
}
