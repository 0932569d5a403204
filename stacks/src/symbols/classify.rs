//! Tells whose code named frames are, and cuts stackspy's own out of stacks.

use std::path::Path;

use stackspy_model::internals::EntryInternals;
use stackspy_model::{
    FrameData, FrameId, FrameTable, NamingContext, Origin, Patterns, SourceSection,
    StackTraceEntry, path, selection, source,
};

use super::closures::Owners;

/// The frames at one captured address, inlined ones first.
#[derive(Default)]
pub(super) struct Named {
    /// The frames, without the profiler's own.
    pub(super) frames: Vec<FrameId>,
    /// If the allocator's entry is among the frames, how many of `frames` lie inside it.
    inside_allocator: Option<usize>,
    /// If one of the frames is a function of ours that never calls the program's code, how many of
    /// `frames` lie inside it.
    inside_profiler: Option<usize>,
    /// Whether this is the function of ours that polls a wrapped future. Its callers are never inlined
    /// into it.
    pub(super) polls_wrapped_future: bool,
    /// Whether the innermost frame outside the library takes stackspy's locks; `None` if there is none.
    pub(super) takes_our_locks: Option<bool>,
}

/// Where a stack begins.
#[derive(Clone, Copy)]
pub(super) enum StackStart {
    /// At the caller of the allocator. The cut goes by position, because `__rust_alloc` carries the
    /// user's file and may call the user's wrapper.
    AllocatorsCaller,
    ProfilersCaller,
}

impl Named {
    pub(super) fn single(frame: FrameId) -> Self {
        Self { frames: vec![frame], ..Self::default() }
    }

    /// Adds these frames to those inside them, or puts them in their place if the stack begins
    /// here.
    pub(super) fn add_to(&self, stack: &mut Vec<FrameId>, start: StackStart) {
        let first = self.first_of_stack(start);
        if first.is_some() {
            stack.clear();
        }
        stack.extend(&self.frames[first.unwrap_or(0)..]);
    }

    /// If the stack begins among these frames, the index of its first.
    pub(super) fn first_of_stack(&self, start: StackStart) -> Option<usize> {
        match start {
            StackStart::AllocatorsCaller => self.inside_allocator,
            StackStart::ProfilersCaller => self.inside_profiler,
        }
    }
}

/// Enters the frames of one report into its table.
pub(super) struct Classifier {
    pub(super) table: FrameTable,
    pub(super) context: NamingContext,
    interpreter: Patterns,
    dependencies: Patterns,
    constructors: Vec<(Patterns, String)>,
    owners: Owners,
}

impl Classifier {
    pub(super) fn new(context: NamingContext) -> Self {
        let interpreter = Patterns::new(context.interpreter.clone());
        let dependencies = Patterns::new(context.interpreter_dependencies.clone());
        let constructor = |(pattern, kind)| (Patterns::new(vec![pattern]), kind);
        let constructors = context.constructors.iter().cloned().map(constructor).collect();
        let (table, owners) = Default::default();
        Self { table, context, interpreter, dependencies, constructors, owners }
    }

    pub(super) fn knows_interpreter(&self) -> bool {
        !self.context.interpreter.is_empty()
    }

    /// Takes the native frames at one address, inlined ones first.
    pub(super) fn classify(&mut self, mut frames: Vec<FrameData>) -> Named {
        self.owners.name_closures(&mut frames);
        let mut named = Named::default();
        for mut data in frames {
            let path = selection::path_of(&data);
            let is_ours = selection::is_profiler(&path) || self.is_our_source(&data);
            if is_profilers_own_work(&path) {
                named.inside_profiler = Some(named.frames.len());
            }
            named.polls_wrapped_future |= path == "stackspy_stacks::tasks::tracked::Tracked::poll";
            if data.origin != Origin::Library {
                let mut modules = ["stackspy_process", "stackspy_stacks::tasks"].into_iter();
                named.takes_our_locks.get_or_insert(modules.any(|it| path::has_prefix(&path, it)));
            }
            if data.origin == Origin::Program && self.knows_interpreter() {
                self.apply_declarations(&mut data, &path);
            }
            if is_allocator_entry(&path) {
                named.inside_allocator = Some(named.frames.len());
            } else if !is_ours {
                data.section =
                    data.section.map(|at| relative(at, Path::new(&self.context.working_folder)));
                named.frames.push(self.table.intern(&StackTraceEntry::from_data(data)));
            }
        }
        named
    }

    fn apply_declarations(&self, frame: &mut FrameData, path: &str) {
        if self.interpreter.accepts(path) {
            frame.origin = Origin::Interpreter;
        }
        frame.serves_interpreter =
            !self.context.interpreter_dependencies.is_empty() && self.dependencies.accepts(path);
        let constructor = self.constructors.iter().find(|(pattern, _)| pattern.accepts(path));
        frame.makes = constructor.map(|(_, kind)| kind.clone());
    }

    /// Whether a frame's file lies in a checkout of this project. Inlined frames may have no path
    /// to go by.
    fn is_our_source(&self, frame: &FrameData) -> bool {
        let (Some(section), Some(checkout)) = (&frame.section, &self.context.checkout) else {
            return false;
        };
        let file = || section.source().replace('\\', "/");
        !path::has_module(&path::plain(&frame.name))
            && ["alloc-spy", "model", "probe", "process", "report", "run", "sampler", "stacks"]
                .iter()
                .any(|package| file().contains(&format!("{checkout}{package}/src/")))
    }
}

/// What the paths of this project's sources start with, unless they come from a registry.
pub(super) fn checkout() -> Option<String> {
    file!().replace('\\', "/").strip_suffix("stacks/src/symbols/classify.rs").map(str::to_owned)
}

fn is_allocator_entry(path: &str) -> bool {
    matches!(
        path::last_segment(path),
        "__rust_alloc" | "__rust_alloc_zeroed" | "__rust_realloc" | "__rust_dealloc"
    ) || path.starts_with("stackspy_alloc_spy::hook::allocator::")
        || path.starts_with("stackspy_alloc_spy::hook::malloc::")
        || path.starts_with("stackspy_alloc_spy::hook::unsized_calls::")
}

fn is_profilers_own_work(path: &str) -> bool {
    [
        "stackspy_alloc_spy::hook",
        "stackspy_sampler",
        "stackspy_stacks::guest",
        "stackspy_stacks::symbols",
        "stackspy_stacks::tasks::sites",
        "stackspy_stacks::tasks::table",
    ]
    .iter()
    .any(|module| path::has_prefix(path, module))
        // The allocator's entry calls the program's allocator, whose time is the program's.
        && !is_allocator_entry(path)
}

/// A native frame's place, relative to `folder` if it lies inside, as the compiler prints it.
pub(super) fn relative(section: SourceSection, folder: &Path) -> SourceSection {
    match Path::new(section.source())
        .strip_prefix(folder)
        .ok()
        .filter(|_| folder.parent().is_some())
    {
        Some(inside) => SourceSection::new(inside.to_string_lossy(), section.line())
            .with_column(section.column().unwrap_or(0)),
        None => section,
    }
}

/// Whose code a native frame is. The source file has the last word, because names mislead.
pub(super) fn origin_of(name: &str, section: Option<&SourceSection>, in_libc: bool) -> Origin {
    let by_name = || path::is_library_name(name);
    let is_library = in_libc
        || match section.map(SourceSection::source) {
            Some(file) if source::is_library(file) => true,
            // The path is remapped, or else it is in a project of the user's that has such folders.
            Some(file) if source::in_library_layout(file).is_some() => {
                by_name()
                    || path::may_be_library_impl(name)
                    || !path::has_module(&path::plain(name))
            }
            Some(_) => false,
            None => by_name(),
        };
    if is_library { Origin::Library } else { Origin::Program }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn in_folders_like_the_librarys_the_name_decides() {
        let origin =
            |name| origin_of(name, Some(&SourceSection::new("/x/library/core/src/a.rs", 1)), false);
        assert_eq!(["core::a::f", "f"].map(origin), [Origin::Library; 2]);
        assert_eq!(origin("books::lend"), Origin::Program);
    }
}
