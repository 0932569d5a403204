//! A deferred runtime in its thread's list. Runs in the signal handler and the allocator hook.

use std::cell::Cell;
use std::ffi::c_void;

use stackspy_process::inline;

use super::stack_reading::{Occasion, StackReading};
use crate::RawFrame;

/// The most frames that are taken from one supply.
pub(super) const MOST_FRAMES: usize = 2048;

pub(super) type Wake = unsafe extern "C" fn(*mut c_void);

/// A node in the thread's list of deferred runtimes.
pub(super) struct Runtime {
    pub(super) next: inline::Cell<*const Runtime>,
    pub(super) reader: inline::Cell<Option<(Read, *mut c_void)>>,
    pub(super) wake: Option<(Wake, *mut c_void)>,
    pub(super) buffer: Cell<Vec<RawFrame>>,
}

pub(super) type Read = unsafe fn(*mut c_void, &mut StackReading<'_>) -> bool;

impl Runtime {
    /// Appends the runtime's frames if it can tell them, and then returns where it was entered.
    #[inline(always)]
    pub(super) fn read(
        &self,
        (occasion, wanted): (Occasion, usize),
        frames: &mut Vec<RawFrame>,
    ) -> Option<usize> {
        let ((read, data), start) = (self.reader.get()?, frames.len());
        let (has_native_call, entered_at) = (false, usize::MAX);
        let mut reading = StackReading { frames, wanted, has_native_call, entered_at, occasion };
        // SAFETY: `with_reader` vouches for the call.
        let entered_at = unsafe { read(data, &mut reading) }.then_some(reading.entered_at);
        if entered_at.is_none() {
            frames.truncate(start);
        }
        entered_at
    }
}
