//! Numbers the functions and frames of a page, and says what they are called.

use serde::Serialize;
use stackspy_model::internals::EntryInternals;
use stackspy_model::{FrameId, Interner, Origin, Owner, Recording, StackTraceEntry, source};

use super::stacks::PageStack;
use crate::text::{self, escape};
use crate::views::matching::{FunctionKey, Matcher};
use crate::views::rows;

/// What gives a function its colour.
#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Family {
    User,
    Dependency,
    Library,
    Interpreter,
    Guest,
    Other,
    Note,
}

impl Family {
    fn of(entry: &StackTraceEntry) -> Self {
        match (entry.data().origin, entry.data().owner()) {
            (Origin::Guest, _) => Self::Guest,
            (Origin::Interpreter, _) => Self::Interpreter,
            (Origin::Library, _) => Self::Library,
            (Origin::Marker, _) => Self::Note,
            (Origin::Program, Owner::User) => Self::User,
            (Origin::Program, Owner::Dependency(_)) => Self::Dependency,
            (Origin::Program, Owner::Nobody) => Self::Other,
        }
    }
}

/// Names from long to short, a Rust function's name without its owner, the file, and the family.
pub(super) type Function = (Vec<String>, Option<String>, String, Family);

fn describe(entry: &StackTraceEntry) -> Function {
    let names = text::name_forms(entry);
    let own_name = names.last().and_then(|short| short.split_once("::"));
    let own_name =
        own_name.filter(|(_, own)| entry.data().has_rust_name() && !own.starts_with('{'));
    let own_name = own_name.map(|(_, own)| own.to_owned());
    let file = source::without_store(entry.to_plain().1.unwrap_or_default());
    (names, own_name, escape(file), Family::of(entry))
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Identity {
    InRecording(FrameId),
    AcrossBuilds(FunctionKey),
}

/// The functions and the frames of a page. Both lists are sorted as the text report sorts rows of
/// equal weight.
pub(super) struct Catalog<'a> {
    pub(super) functions: Vec<Function>,
    /// The frames, each with the index of its function.
    pub(super) frames: Vec<(usize, &'a StackTraceEntry)>,
    /// The index of each frame, by side and frame id.
    indices: Vec<Vec<usize>>,
}

impl<'a> Catalog<'a> {
    /// A catalog of only the frames that the stacks use.
    pub(super) fn new(
        sides: &[&'a Recording],
        stacks: &[PageStack],
        no_frame: &'a StackTraceEntry,
    ) -> Self {
        let mut is_used: Vec<_> =
            sides.iter().map(|side| vec![false; side.frames.len() + 1]).collect();
        for stack in stacks {
            let frames = stack.frames.iter().map(|frame| frame.id()).chain(stack.users_caller.0);
            frames.for_each(|id| is_used[stack.side][id as usize] = true);
        }
        let mut catalog = Self { functions: Vec::new(), frames: Vec::new(), indices: Vec::new() };
        let (mut functions, matcher) = (Interner::default(), Matcher::new(sides.iter().copied()));
        for (recording, is_used) in sides.iter().zip(is_used) {
            let mut classes = rows::functions(recording);
            classes.push(classes.len() as FrameId);
            let entries = recording.frames.iter().chain([no_frame]).enumerate();
            let mut entries: Vec<_> = entries.filter(|&(id, _)| is_used[id]).collect();
            entries.sort_by_key(|(_, entry)| entry.sort_key());
            let mut indices = vec![0; is_used.len()];
            for (id, entry) in entries {
                let function = functions.intern(if sides.len() == 1 {
                    Identity::InRecording(classes[id])
                } else {
                    Identity::AcrossBuilds(matcher.key(entry))
                });
                if function == catalog.functions.len() {
                    catalog.functions.push(describe(entry));
                }
                indices[id] = catalog.frames.len();
                catalog.frames.push((function, entry));
            }
            catalog.indices.push(indices);
        }
        catalog
    }

    /// The index of a frame that some stack uses.
    pub(super) fn index(&self, side: usize, id: FrameId) -> usize {
        self.indices[side][id as usize]
    }
}
