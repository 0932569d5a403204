//! Puts guest frames among the native ones, where stack addresses do not tell their places.

use stackspy_model::internals::EntryInternals;
use stackspy_model::{FrameData, FrameId, Origin, SourceSection, StackTraceEntry, path};

/// One item of a supplied stack.
pub(crate) enum Supplied {
    Frame(FrameId),
    /// The name of the native function that the guest called here.
    NativeCall(String),
    UnknownNativeCall,
}

/// The frames of one report. Stacks come innermost first.
pub(crate) struct Frames<'a>(pub(crate) &'a [StackTraceEntry]);

impl Frames<'_> {
    fn data(&self, id: &FrameId) -> &FrameData {
        self.0[*id as usize].data()
    }

    fn language(&self, id: &FrameId) -> Option<&str> {
        self.data(id).section.as_ref().and_then(SourceSection::language)
    }

    /// Merges two stacks.
    ///
    /// The guest frames that lead to a native call go just outside that function's frame. The
    /// innermost ones go just inside the innermost frame of the interpreter, or outside the
    /// generated code of their language.
    pub(crate) fn place(&self, native: &[FrameId], guest: &[Supplied]) -> Vec<FrameId> {
        let (mut merged, mut unplaced, mut inner) = (Vec::new(), Vec::new(), native);
        for supplied in guest.iter().rev() {
            let called = match supplied {
                Supplied::Frame(id) => {
                    unplaced.push(*id);
                    continue;
                }
                Supplied::NativeCall(name) => {
                    inner.iter().rposition(|id| self.data(id).name == *name)
                }
                Supplied::UnknownNativeCall => self.called_by_interpreter(inner),
            };
            // A function that ended in a tail call has no frame.
            let Some(at) = called else { continue };
            merged.extend(inner[at + 1..].iter().rev());
            merged.append(&mut unplaced);
            merged.push(inner[at]);
            inner = &inner[..at];
        }
        // Notes of the runtime, which have no language, stay innermost.
        let callers = unplaced.iter().rposition(|id| self.language(id).is_some());
        let language = callers.and_then(|last| self.language(&unplaced[last]));
        let is_generated = |id: &FrameId| {
            self.data(id).inlined.is_some() && language.is_some() && self.language(id) == language
        };
        if let Some((at, last)) = inner.iter().rposition(is_generated).zip(callers) {
            merged.extend(inner[at + 1..].iter().rev());
            merged.extend(unplaced.drain(..=last));
            inner = &inner[..=at];
        }
        let first =
            |wanted: fn(Origin) -> bool| inner.iter().position(|id| wanted(self.data(id).origin));
        let at = first(|origin| origin == Origin::Interpreter);
        let at = at.or(first(|origin| origin != Origin::Library));
        let (inside, outside) = inner.split_at(at.unwrap_or(inner.len()));
        merged.extend(outside.iter().rev().chain(&unplaced).chain(inside.iter().rev()));
        merged.reverse();
        merged
    }

    /// The outermost function of the host's that lies inside the interpreter.
    fn called_by_interpreter(&self, stack: &[FrameId]) -> Option<usize> {
        let entry = stack.iter().rposition(|id| self.data(id).origin == Origin::Interpreter)?;
        stack[..entry].iter().map(|id| self.data(id)).rposition(|frame| {
            frame.origin == Origin::Program
                && !frame.serves_interpreter
                && path::has_module(&path::plain(&frame.name))
        })
    }

    /// Moves a frame that a hook has pushed outward, to the interpreter that called the hook.
    pub(crate) fn move_to_hooks_caller(&self, stack: &mut [FrameId], at: usize) {
        let ends_search = |id| matches!(self.data(id).origin, Origin::Interpreter | Origin::Guest);
        let Some(passed) = stack[at + 1..].iter().position(ends_search) else { return };
        let mut further = stack[at + 1 + passed..].iter().map(|id| self.data(id).origin);
        if further.find(|&origin| origin != Origin::Guest) == Some(Origin::Interpreter) {
            stack[at..=at + passed].rotate_left(1);
        }
    }
}
