//! Tells which functions of two recordings are the same. They are matched by name, because lines move.

use hashbrown::{HashMap, HashSet};
use stackspy_model::internals::EntryInternals;
use stackspy_model::{Recording, SourceSection, StackTraceEntry, path};

/// A function's name, with its file where the name alone does not tell it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct FunctionKey(String, Option<String>);

pub(crate) struct Matcher {
    /// The names without a module that one recording has in several files.
    ambiguous: HashSet<String>,
}

fn file_of(frame: &StackTraceEntry) -> Option<&str> {
    frame.section().map(SourceSection::source)
}

impl Matcher {
    pub(crate) fn new<'a>(sides: impl IntoIterator<Item = &'a Recording>) -> Self {
        let mut ambiguous = HashSet::new();
        for side in sides {
            let mut files = HashMap::new();
            for frame in side.frames.iter().filter(|frame| !path::has_module(frame.name())) {
                if *files.entry(frame.name()).or_insert(file_of(frame)) != file_of(frame) {
                    ambiguous.insert(frame.name().to_owned());
                }
            }
        }
        Self { ambiguous }
    }

    /// Other files are left out of keys, so that two builds may lie in different folders.
    pub(crate) fn key(&self, frame: &StackTraceEntry) -> FunctionKey {
        let (name, is_rust) =
            (frame.data().function_key(), file_of(frame).is_some_and(|file| file.ends_with(".rs")));
        // The name of a Rust function without a module has its file already.
        let needs_file = frame.is_guest() || (!is_rust && self.ambiguous.contains(frame.name()));
        FunctionKey(name, file_of(frame).filter(|_| needs_file).map(str::to_owned))
    }
}
