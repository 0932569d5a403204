//! Stands in on platforms that the sampler has no port to.

use stackspy_report::model::Recording;

use crate::builder::Plan;
use crate::{SamplerError, ThreadStack};

/// There is nothing to prepare here.
pub fn prepare_process() {}

/// There is no such value.
pub(crate) enum Sampling {}

impl Sampling {
    pub(crate) fn start(_: Plan) -> Result<Self, SamplerError> {
        Err(SamplerError::Unsupported)
    }

    pub(crate) fn set_collecting(&self, _: bool) {
        match *self {}
    }

    pub(crate) fn is_collecting(&self) -> bool {
        match *self {}
    }

    pub(crate) fn clear(&self) {
        match *self {}
    }

    pub(crate) fn snapshot(&self) -> Option<Recording> {
        match *self {}
    }

    pub(crate) fn take_sample(&self) -> Vec<ThreadStack> {
        match *self {}
    }
}
