//! Takes the place of the scanner on platforms that have none. No scope there is scanned.

use std::sync::Arc;

use crate::scope::Scope;
use crate::scope::scans::{CallersStack, Findings};

pub(crate) enum Scanner {}

impl Scanner {
    pub(crate) fn start(_: &Arc<Scope>) -> Result<Self, String> {
        Err(String::new())
    }

    pub(crate) fn findings(&self, _: CallersStack) -> Findings {
        match *self {}
    }

    pub(crate) fn stop(&self) {
        match *self {}
    }
}

pub(crate) fn stack_pointer() -> usize {
    0
}
