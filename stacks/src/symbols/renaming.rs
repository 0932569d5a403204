//! Replaces the native frames of a finished recording by better named ones.

use hashbrown::HashMap;
use stackspy_model::internals::EntryInternals;
use stackspy_model::{CodeAddress, FrameData, FrameId, NamingContext, Recording};

use super::classify::{Classifier, Named, StackStart};

/// Gives each address the functions that `look_up` has for it, inlined ones first. Other frames stay.
pub(super) fn rename(
    recording: &mut Recording,
    context: NamingContext,
    look_up: impl Fn(&CodeAddress) -> Option<Vec<FrameData>>,
) {
    let start = if recording.facts.kind.is_memory() {
        StackStart::AllocatorsCaller
    } else {
        StackStart::ProfilersCaller
    };
    let (frames, mut classifier) =
        (std::mem::take(&mut recording.frames), Classifier::new(context));
    let data = |id: FrameId| frames[id as usize].data();
    let is_replaced_with_caller = Vec::from_iter(frames.iter().map(|frame| {
        frame.is_inlined() && frame.data().code.as_ref().is_some_and(|code| look_up(code).is_some())
    }));
    let is_one_address = |&inner: &FrameId, &outer: &FrameId| {
        is_replaced_with_caller[inner as usize] && data(inner).code == data(outer).code
    };
    let mut named: HashMap<FrameId, Named> = HashMap::new();
    // Names a stack, and returns how many of its new frames stand for the first `exact` of the old ones.
    let mut rename_stack = |old: &mut Vec<FrameId>, exact: Option<u32>| {
        let mut stack = Vec::with_capacity(old.len());
        let (mut read, mut exact_frames) = (0, None);
        for at_address in old.chunk_by(is_one_address) {
            if exact.is_some_and(|exact| read >= exact as usize) {
                exact_frames.get_or_insert(stack.len() as u32);
            }
            read += at_address.len();
            let id = at_address[at_address.len() - 1];
            let name = || match data(id).code.as_ref().and_then(&look_up) {
                Some(frames) => classifier.classify(frames),
                None => Named::single(classifier.table.intern(&frames[id as usize])),
            };
            named.entry(id).or_insert_with(name).add_to(&mut stack, start);
        }
        *old = stack;
        exact_frames
    };
    for sample in &mut recording.samples {
        sample.exact_frames = rename_stack(&mut sample.stack, sample.exact_frames);
    }
    for stack in recording.other_stacks_mut() {
        rename_stack(stack, None);
    }
    recording.frames = classifier.table.into_frames();
    recording.forget_thread_table();
}
