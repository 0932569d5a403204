//! The stacks of a page, with all the frames that its switch can bring back.

use stackspy_model::{FrameId, Interner, Recording, Sample};

use crate::views::context;
use crate::views::selector::Selector;

/// How far a frame is folded.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fold {
    Shown,
    /// It only leads to the user's outermost frame. The text's histogram has it.
    StartUp,
    Library,
}

pub(super) struct Stack<'a> {
    /// 1 for the old side of a difference.
    pub(super) side: usize,
    pub(super) sample: &'a Sample,
    /// Outermost first. The id after the recording's last stands for no frame.
    pub(super) frames: Vec<(FrameId, Fold)>,
    /// An index into the calls.
    pub(super) call: Option<usize>,
}

/// A site with its heading, or the hidden function that some time was spent in.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Call {
    pub(super) name: String,
    /// The frame of a site.
    pub(super) site: Option<FrameId>,
}

/// Those that the text report counts, and the sites in its order or else the calls.
pub(super) fn of(
    recording: &Recording,
    side: usize,
    has_calls: bool,
) -> (Vec<Stack<'_>>, Vec<Call>) {
    let (selector, unfolded) = (Selector::for_text(recording), Selector::with_library(recording));
    let has_sites = has_calls && recording.facts.kind.is_memory();
    let (mut calls, mut site_of) = (Interner::default(), vec![None; recording.samples.len()]);
    let mut sites = Vec::new();
    if has_sites {
        for (index, site) in context::sites(context::contexts(recording).0).iter().enumerate() {
            site.samples().for_each(|sample| site_of[sample] = Some(index));
            sites.push(Call { name: site.heading(), site: None });
        }
    }
    let mut stacks = Vec::new();
    for (index, visible) in selector.exported_indices() {
        let sample = &recording.samples[index];
        let mut frames = fold(&selector, &visible, unfolded.visible(&sample.stack));
        if visible.is_empty() {
            frames = vec![(recording.frames.len() as FrameId, Fold::Shown)];
        }
        let call = match site_of[index] {
            Some(site) => {
                sites[site].site = Some(*visible.first().unwrap_or(&frames[0].0));
                Some(site)
            }
            None if has_calls => {
                let callee = selector.hidden_callee(&sample.stack, &visible);
                callee.map(|name| calls.intern(Call { name, site: None }))
            }
            None => None,
        };
        stacks.push(Stack { side, sample, frames, call });
    }
    (stacks, if has_sites { sites } else { calls.into_values() })
}

/// Marks those of `all` that are not `visible`. Both come innermost first.
fn fold(selector: &Selector, visible: &[FrameId], all: Vec<FrameId>) -> Vec<(FrameId, Fold)> {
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
            frames.push((id, fold_at(met)));
            met += 1;
        } else if met < visible.len() || !is_cut {
            frames.push((id, Fold::Library));
        }
    }
    // A stack of which nothing passes the settings is visible as it is.
    if met < visible.len() {
        frames = visible.iter().map(|&id| (id, Fold::Shown)).collect();
    }
    frames.reverse();
    frames
}
