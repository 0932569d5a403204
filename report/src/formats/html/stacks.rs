//! The stacks of a page, with all the frames that its switch can bring back.

use stackspy_model::{FrameId, Interner, Metric, Recording, Sample};

use crate::views::context;
use crate::views::selector::Selector;

/// How far a frame is folded.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fold {
    Shown,
    /// The frame only leads to the user's outermost frame. The text report's histogram has it.
    StartUp,
    Library,
}

pub(super) struct PageStack<'a> {
    /// 0 for the new side of a difference, and 1 for the old.
    pub(super) side: usize,
    pub(super) sample: &'a Sample,
    /// The frames, outermost first. The id after the recording's last stands for no frame.
    pub(super) frames: Vec<(FrameId, Fold)>,
    /// An index into the calls.
    pub(super) call: Option<usize>,
    /// What the stack has allocated, if its site has other types too.
    pub(super) element: Option<String>,
}

/// A site with its heading, or the hidden function that some time was spent in.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct PageCall {
    pub(super) name: String,
    /// The frame of a site.
    pub(super) site: Option<FrameId>,
    /// What a site's name has before its element type, and after it.
    pub(super) around_type: [String; 2],
}

/// The stacks that the text report counts, and their calls. For allocations, the calls are the
/// sites in the text report's order.
pub(super) fn of(
    recording: &Recording,
    side: usize,
    has_calls: bool,
) -> (Vec<PageStack<'_>>, Vec<PageCall>) {
    let (selector, unfolded) = (Selector::for_text(recording), Selector::with_library(recording));
    let has_sites = has_calls && recording.facts.kind.is_memory();
    let (mut calls, mut site_of) = (Interner::default(), vec![None; recording.samples.len()]);
    let (mut sites, mut elements) = (Vec::new(), vec![None; recording.samples.len()]);
    if has_sites {
        for (index, site) in context::sites(context::contexts(recording).0).iter().enumerate() {
            site.samples().for_each(|sample| site_of[sample] = Some(index));
            let (contexts, first) = (site.contexts(), &site.contexts()[0]);
            let name = context::heading_of(contexts, Metric::Bytes);
            sites.push(PageCall { name, site: None, around_type: context::around_type(first) });
            if contexts.iter().any(|context| context.element_type() != first.element_type()) {
                for context in contexts {
                    context
                        .samples()
                        .for_each(|at| elements[at] = context.element_type().map(str::to_owned));
                }
            }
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
                callee.map(|name| calls.intern(PageCall { name, ..PageCall::default() }))
            }
            None => None,
        };
        stacks.push(PageStack { side, sample, frames, call, element: elements[index].take() });
    }
    (stacks, if has_sites { sites } else { calls.into_values() })
}

/// Marks the frames of `all` that are not in `visible`. Both lists come innermost first.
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
