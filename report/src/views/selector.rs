//! Decides which frames of a stack are visible, and which of those make its context.

use crate::internals::{EntryInternals, FilterInternals};
use crate::model::{FrameId, Kind, Recording, Sample, path};
use crate::settings::selection::{matches_any, path_of};
use crate::{Origin, StackTraceEntry, Tag, View};

struct Verdict {
    path: String,
    has_path: bool,
    excluded: bool,
    counts: bool,
}

/// Applies a recording's settings to its stacks, judging each frame once.
pub(crate) struct Selector<'a> {
    recording: &'a Recording,
    verdicts: Vec<Verdict>,
    side: Option<View>,
    excludes_library: bool,
}

impl<'a> Selector<'a> {
    pub(crate) fn new(recording: &'a Recording) -> Self {
        let Recording { selection, presentation, facts, .. } = recording;
        let side = presentation.chosen(&[View::Guest, View::Native]);
        let excludes_library = selection.exclude_library.unwrap_or(facts.kind.is_memory());
        let judge = |frame: &StackTraceEntry| {
            let path = path_of(frame.data());
            let hidden = match frame.origin() {
                Origin::Guest => {
                    // Another sampler may have asked for statements, and then they are in all stacks.
                    let is_unasked = !presentation.filter.has_tags()
                        && facts.kind != Kind::Trace
                        && !frame.tags().contains(&Tag::ROOT);
                    side == Some(View::Native) || is_unasked || !presentation.filter.matches(frame)
                }
                Origin::Marker => false,
                _ if side == Some(View::Guest) => true,
                origin => origin == Origin::Library && excludes_library,
            };
            Verdict {
                has_path: path.contains("::"),
                excluded: hidden || matches_any(&selection.exclude, &path),
                counts: selection.focus.is_empty() || matches_any(&selection.focus, &path),
                path,
            }
        };
        let verdicts = recording.frames.iter().map(judge).collect();
        Self { recording, verdicts, side, excludes_library }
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
            // Library code, C code and frames without a path belong to whoever called them.
            in_interpreter = match origin(id) {
                Origin::Interpreter | Origin::Guest => true,
                Origin::Program if self.verdicts[id as usize].has_path => false,
                Origin::Program | Origin::Library | Origin::Marker => in_interpreter,
            };
            let folded = folds && in_interpreter && self.recording.frame(id).is_native();
            if !folded && !self.verdicts[id as usize].excluded && !self.is_test_wrapper(stack, at) {
                visible.push(id);
            }
        }
        visible.reverse();
        let has_code = visible.iter().any(|&id| origin(id) != Origin::Marker);
        let may_be_empty =
            self.side == Some(View::Guest) || self.recording.facts.kind == Kind::Trace;
        if has_code || may_be_empty { visible } else { stack.to_vec() }
    }

    /// The visible frames up to the last one that the context size allows.
    pub(crate) fn context(&self, stack: &[FrameId]) -> Vec<FrameId> {
        let mut frames = self.visible(stack);
        let counted = frames.iter().enumerate().filter(|&(_, &id)| {
            let verdict = &self.verdicts[id as usize];
            verdict.counts && !verdict.excluded
        });
        if let Some((last, _)) = counted.take(self.recording.selection.size()).last() {
            frames.truncate(last + 1);
        }
        frames
    }

    /// Each sample with its visible frames. Allocations are cut to their context if a size was
    /// chosen, and left out if the filter hides their site.
    pub(crate) fn exported(self) -> impl Iterator<Item = (&'a Sample, Vec<FrameId>)> {
        let Recording { facts, selection, presentation, samples, frames } = self.recording;
        let is_cut = facts.kind.is_memory() && selection.context_size.is_some();
        let passes = |frame| !facts.kind.is_memory() || presentation.filter.matches(frame);
        let is_shown: Vec<bool> = frames.iter().map(passes).collect();
        samples.iter().filter_map(move |sample| {
            let frames =
                if is_cut { self.context(&sample.stack) } else { self.visible(&sample.stack) };
            frames.first().is_none_or(|&site| is_shown[site as usize]).then_some((sample, frames))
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
