//! What threads answer to `take_sample`.

use stackspy_model::{FrameId, Recording};
use stackspy_process::threads::ThreadId;
use stackspy_stacks::RawFrame;
use stackspy_stacks::store::{NEVER_SUPPLIED, StackId, StackStore};
use stackspy_stacks::symbols::Namer;

use crate::ThreadStack;

/// A stack that was taken on request.
pub(super) struct Taken {
    pub(super) native: Vec<RawFrame>,
    pub(super) ticket: u32,
    pub(super) supplied: Option<Vec<RawFrame>>,
}

impl Taken {
    pub(super) fn is_complete(&self) -> bool {
        self.ticket == 0 || self.supplied.is_some()
    }

    pub(super) fn intern(&self, store: &mut StackStore) -> StackId {
        if self.ticket == 0 {
            return store.intern(&self.native);
        }
        let waiting = store.intern_waiting(&self.native);
        store.complete(waiting, self.supplied.as_deref().unwrap_or(NEVER_SUPPLIED))
    }
}

/// One thread's answer to a request, or the lack of one.
pub(super) struct Answer {
    pub(super) thread: ThreadId,
    pub(super) name: String,
    pub(super) stack: Option<StackId>,
}

pub(super) struct Answers {
    pub(super) blank: Recording,
    pub(super) store: StackStore,
    pub(super) answers: Vec<Answer>,
    pub(super) stack_limit: usize,
}

impl Answers {
    pub(super) fn named(self) -> Vec<ThreadStack> {
        let mut namer = Namer::new(self.store.stacks());
        let name = |answer: &Answer| Some(namer.sampled_stack(answer.stack?, self.stack_limit));
        let stacks: Vec<_> = self.answers.iter().map(name).collect();
        let mut recording = self.blank;
        namer.finish(&mut recording);
        let visible = stackspy_report::visible_frames(&recording);
        let stack = |(answer, stack): (Answer, Option<Vec<FrameId>>)| ThreadStack {
            id: answer.thread as u64,
            name: answer.name.into(),
            frames: stack.as_deref().map(&visible).into(),
        };
        self.answers.into_iter().zip(stacks).map(stack).collect()
    }
}
