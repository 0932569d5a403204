//! Takes the place of the tracking of futures in a program that has only the allocator.

use std::panic::Location;
use std::task::Context;

use crate::labels::{LabelId, Nesting};

#[derive(Debug)]
pub(crate) struct Tracked;

pub(crate) fn are_tracked() -> bool {
    false
}

impl Tracked {
    pub(crate) fn new(_: &'static Location<'static>, _: LabelId) -> Self {
        Self
    }

    pub(crate) fn poll(
        &mut self,
        _: Nesting,
        _: u64,
        context: &mut Context<'_>,
        poll_future: &mut dyn FnMut(&mut Context<'_>) -> bool,
    ) {
        poll_future(context);
    }
}
