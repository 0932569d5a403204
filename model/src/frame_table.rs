//! Numbers the distinct frames of a recording.

use crate::internals::EntryInternals;
use crate::{Interner, StackTraceEntry};

/// An index into a recording's frames.
pub type FrameId = u32;

/// Gives each distinct frame an id.
#[derive(Clone, Default)]
pub struct FrameTable(Interner<StackTraceEntry>);

impl FrameTable {
    /// The id of `frame`, which is new if no frame so far agrees in every field.
    pub fn intern(&mut self, frame: &StackTraceEntry) -> FrameId {
        self.0.intern_by(frame.clone(), StackTraceEntry::data) as FrameId
    }

    /// The frames so far, by id.
    pub fn frames(&self) -> &[StackTraceEntry] {
        self.0.values()
    }

    /// The frames, by id.
    pub fn into_frames(self) -> Vec<StackTraceEntry> {
        self.0.into_values()
    }
}
