//! The stacks of a page, with all the frames that its switch can bring back.

use stackspy_model::{FrameId, Recording, Sample};

use crate::views::selector::{Certainty, Selector};

/// How far a frame is folded.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fold {
    Shown,
    /// The frame only leads to the user's outermost frame. The text report's histogram has it.
    StartUp,
    Library,
}

/// A frame with its fold, in the size of an id. A page has a million of them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct FoldedFrame(u32);

impl FoldedFrame {
    fn new(id: FrameId, fold: Fold) -> Self {
        Self(id * 4 + fold as u32)
    }

    pub(super) fn id(self) -> FrameId {
        self.0 / 4
    }

    pub(super) fn fold(self) -> Fold {
        [Fold::Shown, Fold::StartUp, Fold::Library][self.0 as usize % 4]
    }
}

pub(super) struct PageStack<'a> {
    /// 0 for the new side of a difference, and 1 for the old.
    pub(super) side: usize,
    /// The sample's index in its recording.
    pub(super) index: usize,
    pub(super) sample: &'a Sample,
    /// The frames, outermost first. The id after the recording's last stands for no frame.
    pub(super) frames: Vec<FoldedFrame>,
    /// The hidden function that the stack's time was spent in.
    pub(super) callee: Option<String>,
    /// The frame of the text report's `for` line, and how well that is known.
    pub(super) users_caller: (Option<FrameId>, Certainty),
}

impl PageStack<'_> {
    /// The visible frames, innermost first.
    pub(super) fn visible(&self) -> impl Iterator<Item = FrameId> {
        self.frames
            .iter()
            .rev()
            .filter(|frame| frame.fold() != Fold::Library)
            .map(|frame| frame.id())
    }
}

/// The stacks that the text report counts.
pub(super) fn of(recording: &Recording, side: usize) -> Vec<PageStack<'_>> {
    let (selector, unfolded) = (Selector::for_text(recording), Selector::with_library(recording));
    let mut stacks = Vec::new();
    for (index, visible) in selector.exported_indices() {
        let sample = &recording.samples[index];
        let mut frames = fold(&selector, &visible, unfolded.visible(&sample.stack));
        if visible.is_empty() {
            frames = vec![FoldedFrame::new(recording.frames.len() as FrameId, Fold::Shown)];
        }
        let of_guest =
            || selector.guest_caller(&visible).filter(|_| recording.facts.kind.is_memory());
        let caller = selector.users_caller(sample, &visible).or_else(of_guest);
        let users_caller = (caller, selector.certainty(sample, caller));
        let callee = selector.hidden_callee(&sample.stack, &visible);
        stacks.push(PageStack { side, index, sample, frames, callee, users_caller });
    }
    stacks
}

/// Marks the frames of `all` that are not in `visible`. Both lists come innermost first.
fn fold(selector: &Selector, visible: &[FrameId], all: Vec<FrameId>) -> Vec<FoldedFrame> {
    let recording = selector.recording;
    let last_shown = selector.users_outermost(visible).filter(|_| selector.excludes_library);
    let fold_at = |at: usize| match last_shown {
        Some(last) if at > last => Fold::StartUp,
        _ => Fold::Shown,
    };
    let is_cut = recording.facts.kind.is_memory() && recording.selection.context_size.is_some();
    let (mut frames, mut met) = (Vec::with_capacity(all.len()), 0);
    for id in all {
        if visible.get(met) == Some(&id) {
            frames.push(FoldedFrame::new(id, fold_at(met)));
            met += 1;
        } else if met < visible.len() || !is_cut {
            frames.push(FoldedFrame::new(id, Fold::Library));
        }
    }
    // A stack of which nothing passes the settings is visible as it is.
    if met < visible.len() {
        frames = visible.iter().map(|&id| FoldedFrame::new(id, Fold::Shown)).collect();
    }
    frames.reverse();
    frames
}
