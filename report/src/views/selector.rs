//! Decides which frames of a stack are visible, and which of those make its context.

use stackspy_model::internals::{EntryInternals, FilterInternals};
use stackspy_model::selection::{frame_matches, path_of};
use stackspy_model::{
    FrameId, Kind, Limit, Origin, Owner, Recording, Sample, StackTraceEntry, Tag, View, path,
};

use super::idiom;

/// A function that gives the frames of a stack which the recording's settings leave visible.
pub fn visible_frames(recording: &Recording) -> impl Fn(&[FrameId]) -> Vec<StackTraceEntry> {
    let selector = Selector::new(recording);
    move |stack| selector.visible(stack).iter().map(|&id| recording.frame(id).clone()).collect()
}

/// How well the shares of some callers are known. The least certain of two is the greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Certainty {
    #[default]
    Exact,
    /// Some stacks may not have been captured as far as their caller.
    AtLeast,
    /// Some callers are those of stacks that were drawn at random.
    Estimated,
}

struct Verdict {
    path: String,
    /// Whether the frame is the host's own code, even where an interpreter calls it.
    leaves_interpreter: bool,
    excluded: bool,
    counts: bool,
    owner: Owner,
}

/// Applies a recording's settings to its stacks, judging each frame once.
pub(crate) struct Selector<'a> {
    pub(crate) recording: &'a Recording,
    verdicts: Vec<Verdict>,
    side: Option<View>,
    pub(crate) excludes_library: bool,
    /// Whether rows are to say which hidden functions their weight was spent in.
    names_callees: bool,
}

impl<'a> Selector<'a> {
    /// A selector for the API and for files.
    pub(crate) fn new(recording: &'a Recording) -> Self {
        let by_default = recording.facts.kind.is_memory();
        Self::with(recording, recording.selection.exclude_library.unwrap_or(by_default))
    }

    /// A selector for printed reports, which charge the library's time to its callers too.
    pub(crate) fn for_text(recording: &'a Recording) -> Self {
        let kind = recording.facts.kind;
        let by_default = kind.is_memory() || kind.is_time();
        let selector =
            Self::with(recording, recording.selection.exclude_library.unwrap_or(by_default));
        Self { names_callees: kind.is_time(), ..selector }
    }

    /// A selector for a page, which can unfold the library whatever the settings say.
    #[cfg(feature = "html")]
    pub(crate) fn with_library(recording: &'a Recording) -> Self {
        Self::with(recording, false)
    }

    fn with(recording: &'a Recording, excludes_library: bool) -> Self {
        let Recording { selection, presentation, facts, .. } = recording;
        let side = presentation.chosen(&[View::Guest, View::Native]);
        let judge = |frame: &StackTraceEntry| {
            let path = path_of(frame.data());
            let hidden = match frame.origin() {
                Origin::Guest => {
                    // Another sampler may have asked for statements, and then they are in all
                    // stacks.
                    let is_unasked = !presentation.filter.has_tags()
                        && facts.kind != Kind::Trace
                        && !frame.tags().contains(&Tag::ROOT);
                    (excludes_library && frame.data().is_guests_library())
                        || side == Some(View::Native)
                        || is_unasked
                        || !presentation.filter.matches(frame)
                }
                Origin::Marker => false,
                _ if side == Some(View::Guest) => true,
                origin => origin == Origin::Library && excludes_library,
            };
            let matches = |prefixes| frame_matches(prefixes, frame.data(), &path);
            Verdict {
                leaves_interpreter: frame.origin() == Origin::Program
                    && path::has_module(&path)
                    && !frame.data().serves_interpreter,
                excluded: hidden || matches(&selection.exclude),
                counts: selection.focus.is_empty() || matches(&selection.focus),
                owner: frame.data().owner(),
                path,
            }
        };
        let verdicts = recording.frames.iter().map(judge).collect();
        Self { recording, verdicts, side, excludes_library, names_callees: false }
    }

    pub(crate) fn owner(&self, id: FrameId) -> &Owner {
        &self.verdicts[id as usize].owner
    }

    /// Whether any frame is a dependency's, visible or not.
    pub(crate) fn knows_a_dependency(&self) -> bool {
        self.verdicts.iter().any(|verdict| matches!(verdict.owner, Owner::Dependency(_)))
    }

    /// Whether a frame is a dependency's, or nobody's in the program, as that of a static C
    /// library without debug info is.
    fn is_foreign(&self, id: FrameId) -> bool {
        match self.owner(id) {
            Owner::User => false,
            Owner::Dependency(_) => true,
            Owner::Nobody => self.recording.frame(id).origin() == Origin::Program,
        }
    }

    /// The user's frame that is nearest to the first of a sample's visible `frames`, if that is
    /// foreign. `frames` may have been cut to a context.
    pub(crate) fn users_caller(&self, sample: &Sample, frames: &[FrameId]) -> Option<FrameId> {
        frames.first().filter(|&&first| self.is_foreign(first))?;
        self.nearest(sample, frames, |owner| *owner == Owner::User)
    }

    /// Whose code a sample is in. `frames` are its visible ones, or the first of those.
    pub(crate) fn owner_of(&self, sample: &Sample, frames: &[FrameId]) -> &Owner {
        let nearest = self.nearest(sample, frames, |owner| *owner != Owner::Nobody);
        nearest.map_or(&Owner::Nobody, |id| self.owner(id))
    }

    fn nearest(
        &self,
        sample: &Sample,
        frames: &[FrameId],
        is_wanted: impl Fn(&Owner) -> bool,
    ) -> Option<FrameId> {
        let among =
            |frames: &[FrameId]| frames.iter().copied().find(|&id| is_wanted(self.owner(id)));
        let may_be_cut = self.recording.facts.kind.is_memory() && among(&sample.stack).is_some();
        among(frames).or_else(|| may_be_cut.then(|| among(&self.visible(&sample.stack)))?)
    }

    /// The guest frame that is nearest to the first of `frames`, if that is native.
    pub(crate) fn guest_caller(&self, frames: &[FrameId]) -> Option<FrameId> {
        frames.first().filter(|&&first| self.recording.frame(first).is_native())?;
        frames.iter().copied().find(|&id| self.recording.frame(id).is_guest())
    }

    /// How well it is known that a sample has this caller, or none.
    pub(crate) fn certainty(&self, sample: &Sample, caller: Option<FrameId>) -> Certainty {
        let Recording { facts, selection, .. } = self.recording;
        let may_be_cut =
            facts.kind.is_memory() && selection.context_size.is_some_and(|size| size != Limit::All);
        match caller {
            Some(caller) if sample.is_estimated(caller) => Certainty::Estimated,
            None if sample.exact_frames.is_some() => Certainty::Estimated,
            None if may_be_cut => Certainty::AtLeast,
            _ => Certainty::Exact,
        }
    }

    /// Whether the settings bring frames into rows that are there only as an estimate.
    pub(crate) fn shows_estimated_frames(&self) -> bool {
        self.recording.samples.iter().filter(|sample| sample.exact_frames.is_some()).any(|sample| {
            let mut frames = self.visible(&sample.stack);
            self.cut_to_context(&mut frames);
            frames.iter().any(|&id| sample.is_estimated(id))
        })
    }

    /// The kind of guest value that a stack has allocated, if its runtime tells.
    pub(crate) fn made_in(&self, stack: &[FrameId]) -> Option<&'a str> {
        let mut in_runtime =
            stack.iter().take_while(|&&id| !self.verdicts[id as usize].leaves_interpreter);
        let kind = in_runtime.find_map(|&id| self.recording.frame(id).data().makes.as_deref());
        kind.filter(|_| stack.iter().any(|&id| self.recording.frame(id).is_guest()))
    }

    /// The index of the user's outermost frame. After a cut or a gap, that is not known.
    pub(crate) fn users_outermost(&self, frames: &[FrameId]) -> Option<usize> {
        frames.last().filter(|&&id| self.recording.frame(id).origin() != Origin::Marker)?;
        frames.iter().rposition(|&id| *self.owner(id) == Owner::User)
    }

    /// The hidden function that the first visible frame called to spend the stack's time.
    pub(crate) fn hidden_callee(&self, stack: &[FrameId], visible: &[FrameId]) -> Option<String> {
        // An interpreter's frames are the guest function's own work.
        let first = visible
            .first()
            .filter(|&&id| self.names_callees && self.recording.frame(id).is_native())?;
        let hidden = &stack[..stack.iter().position(|id| id == first)?];
        idiom::callee(hidden.iter().map(|&id| (self.recording.frame(id), self.path(id))))
    }

    /// The plain path of a frame.
    pub(crate) fn path(&self, id: FrameId) -> &str {
        &self.verdicts[id as usize].path
    }

    /// The visible frames, innermost first. If there is none, the stack is kept as it is; in
    /// the guest view it is then empty.
    pub(crate) fn visible(&self, stack: &[FrameId]) -> Vec<FrameId> {
        let origin = |id: FrameId| self.recording.frame(id).origin();
        let folds = self.side.is_none() && stack.iter().any(|&id| origin(id) == Origin::Guest);
        let mut in_interpreter = false;
        let mut visible = Vec::with_capacity(stack.len());
        for (at, &id) in stack.iter().enumerate().rev() {
            // Library code, C code, frames without a path and the interpreter's dependencies belong
            // to whoever called them.
            in_interpreter = match origin(id) {
                Origin::Interpreter | Origin::Guest => true,
                _ if self.verdicts[id as usize].leaves_interpreter => false,
                Origin::Program | Origin::Library | Origin::Marker => in_interpreter,
            };
            let folded = folds && in_interpreter && self.recording.frame(id).is_native();
            if !folded && !self.verdicts[id as usize].excluded && !self.is_test_wrapper(stack, at) {
                visible.push(id);
            }
        }
        visible.reverse();
        if self.recording.selection.mine == Some(true) {
            let users = visible.iter().position(|&id| *self.owner(id) == Owner::User);
            visible.drain(..users.unwrap_or(0));
        }
        let has_code = visible.iter().any(|&id| origin(id) != Origin::Marker);
        let may_be_empty =
            self.side == Some(View::Guest) || self.recording.facts.kind == Kind::Trace;
        if has_code || may_be_empty { visible } else { self.of_library_alone(stack).to_vec() }
    }

    /// A stack in which nothing is visible. That of the library's own allocation starts at the caller
    /// of the container, since the allocator's frames would be the same for all.
    fn of_library_alone<'s>(&self, stack: &'s [FrameId]) -> &'s [FrameId] {
        let has_calls = self.recording.facts.kind.is_memory() && self.excludes_library;
        let is_library = |&id: &FrameId| self.recording.frame(id).origin() == Origin::Library;
        let skips = has_calls && stack.iter().all(is_library);
        let caller = stack.iter().position(|&id| skips && self.is_user_of_containers(id));
        &stack[caller.unwrap_or(0)..]
    }

    /// Whether a frame of the library is above the containers, as those of threads and libtest are.
    pub(crate) fn is_user_of_containers(&self, id: FrameId) -> bool {
        ["std::", "test::"].iter().any(|root| self.path(id).starts_with(root))
    }

    /// The function of a dependency that the first visible frame called, if `mine` has hidden it.
    pub(crate) fn called_dependency(&self, stack: &[FrameId], visible: &[FrameId]) -> Option<&str> {
        let first = visible.first().filter(|_| self.recording.selection.mine == Some(true))?;
        let hidden = &stack[..stack.iter().position(|id| id == first)?];
        let called = hidden.iter().rfind(|&&id| self.is_foreign(id))?;
        Some(path::short(self.path(*called)))
    }

    /// Keeps visible frames up to the last one that the context size allows.
    pub(crate) fn cut_to_context(&self, frames: &mut Vec<FrameId>) {
        let counted = frames.iter().enumerate().filter(|&(_, &id)| {
            let verdict = &self.verdicts[id as usize];
            verdict.counts && !verdict.excluded
        });
        if let Some((last, _)) = counted.take(self.recording.selection.size()).last() {
            frames.truncate(last + 1);
        }
    }

    /// Keeps visible frames from the first to the last that is in focus; all, if none is.
    fn cut_to_focus(&self, frames: &mut Vec<FrameId>) {
        let counts = |&id: &FrameId| self.verdicts[id as usize].counts;
        if let Some((first, last)) =
            frames.iter().position(counts).zip(frames.iter().rposition(counts))
        {
            frames.truncate(last + 1);
            frames.drain(..first);
        }
    }

    /// Each sample with its visible frames, unless the filter hides the first of those.
    /// Allocations are cut to their context if a size was chosen.
    pub(crate) fn exported(&self) -> impl Iterator<Item = (&'a Sample, Vec<FrameId>)> {
        let samples = &self.recording.samples;
        self.exported_indices().map(|(index, visible)| (&samples[index], visible))
    }

    /// Like [`exported`](Self::exported), with each sample's index in its place.
    pub(crate) fn exported_indices(&self) -> impl Iterator<Item = (usize, Vec<FrameId>)> {
        let Recording { facts, selection, presentation, samples, frames, .. } = self.recording;
        let (kind, filter) = (facts.kind, &presentation.filter);
        let passes = |frame| match kind {
            _ if kind.is_memory() => filter.matches(frame),
            Kind::Trace => true,
            _ => filter.matches_sampled(frame),
        };
        let is_shown: Vec<bool> = frames.iter().map(passes).collect();
        samples.iter().enumerate().filter_map(move |(index, sample)| {
            let mut visible = self.visible(&sample.stack);
            match kind {
                Kind::Alloc | Kind::Live if selection.context_size.is_some() => {
                    self.cut_to_context(&mut visible)
                }
                Kind::Cpu | Kind::Wall | Kind::Async | Kind::Folded | Kind::Pprof => {
                    self.cut_to_focus(&mut visible)
                }
                _ => {}
            }
            // In a guest's stack the filter has hidden guest frames, and their time has gone to
            // their callers.
            let is_guests = || {
                !kind.is_memory() && sample.stack.iter().any(|&id| frames[id as usize].is_guest())
            };
            let is_shown =
                visible.first().is_none_or(|&site| is_shown[site as usize] || is_guests());
            is_shown.then_some((index, visible))
        })
    }

    /// Whether this is the closure that `#[test]` puts around a test function.
    fn is_test_wrapper(&self, stack: &[FrameId], at: usize) -> bool {
        if !self.excludes_library || at == 0 || !path::is_closure(self.path(stack[at])) {
            return false;
        }
        let owner = self.path(stack[at]).rsplit_once("::").map(|(owner, _)| owner);
        let mut callers = stack[at + 1..].iter().map(|&id| self.recording.frame(id));
        owner.is_none_or(|owner| owner == self.path(stack[at - 1]))
            && callers.clone().all(|caller| caller.origin() == Origin::Library)
            && callers.any(|caller| caller.name().contains("test::__rust_begin_short_backtrace"))
    }
}
