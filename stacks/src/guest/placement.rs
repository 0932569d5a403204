//! Knows which native frames are an interpreter's, and puts a supplied guest stack among them.

use stackspy_process::InheritedLock;
use stackspy_report::internals::EntryInternals;
use stackspy_report::model::FrameId;
use stackspy_report::{Origin, StackTraceEntry};

static INTERPRETER: InheritedLock<Vec<String>> = InheritedLock::new(Vec::new());

/// Declares native functions to be a runtime's own, by a wildcard on their path, such as
/// `my_lang::interpreter::*`.
///
/// In stacks that have guest frames, reports then fold those functions away, with the standard
/// library and the C code that they call. Leave out the functions that guests call, so that those
/// stay visible.
pub fn declare_interpreter(pattern: &str) {
    let mut patterns = INTERPRETER.lock();
    if !patterns.iter().any(|known| known == pattern) {
        patterns.push(pattern.to_owned());
    }
}

/// The declared patterns.
pub(crate) fn interpreter() -> Vec<String> {
    INTERPRETER.lock().clone()
}

/// One item of a supplied stack.
pub(crate) enum Supplied {
    Frame(FrameId),
    /// The name of the native function that the guest called here.
    NativeCall(String),
}

/// Merges two stacks that are both innermost first.
///
/// The guest frames that lead to a native call go just outside that function's frame. The
/// innermost ones go just inside the innermost frame of the interpreter.
pub(crate) fn place(
    native: &[FrameId],
    guest: &[Supplied],
    frames: &[StackTraceEntry],
) -> Vec<FrameId> {
    let entry = |id: &FrameId| &frames[*id as usize];
    let (mut merged, mut unplaced, mut inner) = (Vec::new(), Vec::new(), native);
    for supplied in guest.iter().rev() {
        match supplied {
            Supplied::Frame(id) => unplaced.push(*id),
            Supplied::NativeCall(name) => {
                // A function that ended in a tail call has no frame.
                let Some(at) = inner.iter().rposition(|id| entry(id).name() == name) else {
                    continue;
                };
                merged.extend(inner[at + 1..].iter().rev());
                merged.append(&mut unplaced);
                merged.push(inner[at]);
                inner = &inner[..at];
            }
        }
    }
    let first =
        |wanted: fn(Origin) -> bool| inner.iter().position(|id| wanted(entry(id).data().origin));
    let at =
        first(|origin| origin == Origin::Interpreter).or(first(|origin| origin != Origin::Library));
    let (inside, outside) = inner.split_at(at.unwrap_or(inner.len()));
    merged.extend(outside.iter().rev().chain(&unplaced).chain(inside.iter().rev()));
    merged.reverse();
    merged
}
