//! Stores each distinct stack once, under a [`StackId`]. Runs in the allocator hook.
//!
//! The stacks form a radix tree, rooted at their outermost frames. All of it is one array, in
//! which a frame's caller is the word before it. Where a stack parts from the known ones, a link
//! word names the caller instead. So a stack costs eight bytes for each frame that it does not
//! share, and its id is the index of its innermost frame.

mod buckets;
mod waiting;

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable};

use crate::{Mark, RawFrame};
pub use buckets::{Bucket, BucketId, Buckets};
pub use waiting::{NEVER_SUPPLIED, Waiting};

/// The most distinct stacks in a store. Further ones are all [`StackId::OVERFLOW`].
const MOST_STACKS: usize = 1 << 18;
const MOST_WORDS: usize = 1 << 25;

/// A stack in one [`StackStore`], with its native, pushed and supplied frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StackId(u32);

impl StackId {
    const EMPTY: Self = Self(0);
    /// Stands for all stacks beyond the limit.
    pub const OVERFLOW: Self = Self(1);
}

/// The frames of a store, without the means to add any.
#[derive(Clone, Debug)]
pub struct Stacks(Vec<RawFrame>);

impl Default for Stacks {
    fn default() -> Self {
        // The first word only takes up the index of the empty stack.
        Self(vec![RawFrame::mark(Mark::Gap), RawFrame::mark(Mark::Overflow)])
    }
}

impl Stacks {
    /// The frames, innermost first. A deferred runtime's come before all others, and end in a mark.
    pub(crate) fn frames(&self, stack: StackId) -> impl Iterator<Item = RawFrame> {
        let is_frame = |stack: &StackId| *stack != StackId::EMPTY;
        let caller = move |&stack: &StackId| Some(self.caller(stack)).filter(is_frame);
        std::iter::successors(Some(stack).filter(is_frame), caller)
            .map(|stack| self.innermost(stack))
    }

    /// The frames of all stacks, in no order, and many of them more than once.
    pub(crate) fn all_frames(&self) -> impl Iterator<Item = RawFrame> {
        self.0.iter().copied().filter(|word| word.as_link().is_none())
    }

    /// A copy with only these stacks, which get their ids in it.
    pub fn only<'a>(&self, stacks: impl Iterator<Item = &'a mut StackId>) -> Self {
        let mut store = StackStore::default();
        for stack in stacks {
            *stack = store.intern(&Vec::from_iter(self.frames(*stack)));
        }
        store.stacks
    }

    /// Whether what is counted for a stack is yet to move to one with a deferred runtime's frames.
    pub fn is_waiting(&self, stack: StackId) -> bool {
        self.innermost(stack) == RawFrame::mark(Mark::GuestWaiting)
    }

    #[inline]
    fn innermost(&self, stack: StackId) -> RawFrame {
        self.0[stack.0 as usize]
    }

    #[inline]
    fn caller(&self, stack: StackId) -> StackId {
        let before = stack.0 - 1;
        StackId(self.0[before as usize].as_link().unwrap_or(before))
    }
}

/// The distinct stacks of one scope or sampler.
#[derive(Clone, Default)]
pub struct StackStore {
    stacks: Stacks,
    /// The frames that follow a link, by their caller and themselves.
    branches: HashTable<StackId>,
    hasher: DefaultHashBuilder,
    /// A bit for each word: whether it ends a stack that has been counted against the limit.
    ends: Vec<u64>,
    count: usize,
    /// The frames that were last looked up from the root, outermost first, each with its id. The next
    /// stack has most of them too.
    last_path: Vec<(RawFrame, StackId)>,
    /// About how many frames the stack has that was last interned.
    last_depth: usize,
}

impl StackStore {
    /// The id of a stack, given innermost first.
    pub fn intern(&mut self, frames: &[RawFrame]) -> StackId {
        let stack = self.follow_from_root(frames);
        self.end_with(stack, [])
    }

    /// The id of a stack to which a deferred runtime is yet to add its frames.
    pub fn intern_waiting(&mut self, frames: &[RawFrame]) -> StackId {
        let stack = self.follow_from_root(frames);
        self.end_with(stack, [RawFrame::mark(Mark::GuestWaiting)])
    }

    /// The id of a waiting stack together with what the runtime supplied: a mark, and then its
    /// frames, innermost first.
    pub fn complete(&mut self, waiting: StackId, supplied: &[RawFrame]) -> StackId {
        if supplied.is_empty() || !self.stacks.is_waiting(waiting) {
            return waiting;
        }
        self.end_with(Some(self.stacks.caller(waiting)), in_stored_order(supplied))
    }

    /// Does [`intern_waiting`](Self::intern_waiting) and [`complete`](Self::complete) in one step.
    pub fn intern_read(&mut self, frames: &[RawFrame], supplied: &[RawFrame]) -> StackId {
        let stack = self.follow_from_root(frames);
        self.end_with(stack, in_stored_order(supplied))
    }

    /// The frames of all stacks so far.
    pub fn stacks(&self) -> &Stacks {
        &self.stacks
    }

    fn is_full(&self) -> bool {
        self.count >= MOST_STACKS || self.stacks.0.len() >= MOST_WORDS
    }

    /// The id of the innermost of these frames, which come innermost first. `None` without room.
    fn follow_from_root(&mut self, frames: &[RawFrame]) -> Option<StackId> {
        // The loop is plain, since iterators are calls when unoptimised.
        let (path, mut shared, mut left) = (self.last_path.as_slice(), 0, frames.len());
        while left > 0 && shared < path.len() && path[shared].0.word() == frames[left - 1].word() {
            (shared, left) = (shared + 1, left - 1);
        }
        self.last_path.truncate(shared);
        let mut stack = self.last_path.last().map_or(StackId::EMPTY, |&(_, id)| id);
        for &frame in frames[..left].iter().rev() {
            stack = self.find_or_add_callee(stack, frame)?;
            self.last_path.push((frame, stack));
        }
        Some(stack)
    }

    /// The id of the stack that has the frames `inner`, outermost first, inside the stack `outer`.
    fn end_with(
        &mut self,
        outer: Option<StackId>,
        inner: impl IntoIterator<Item = RawFrame>,
    ) -> StackId {
        let Some(mut stack) = outer else { return StackId::OVERFLOW };
        self.last_depth = self.last_path.len();
        for frame in inner {
            let Some(callee) = self.find_or_add_callee(stack, frame) else {
                return StackId::OVERFLOW;
            };
            (stack, self.last_depth) = (callee, self.last_depth + 1);
        }
        let (word, bit) = (stack.0 as usize / 64, 1 << (stack.0 % 64));
        if self.ends.len() <= word {
            self.ends.resize(word + 1, 0);
        }
        if self.ends[word] & bit == 0 {
            if self.is_full() {
                return StackId::OVERFLOW;
            }
            self.ends[word] |= bit;
            self.count += 1;
        }
        stack
    }

    #[inline]
    fn find_or_add_callee(&mut self, caller: StackId, frame: RawFrame) -> Option<StackId> {
        self.callee(caller, frame)
            .or_else(|| (!self.is_full()).then(|| self.add_callee(caller, frame)))
    }

    #[inline]
    fn callee(&self, caller: StackId, frame: RawFrame) -> Option<StackId> {
        let (stacks, next) = (&self.stacks, caller.0 + 1);
        match stacks.0.get(next as usize) {
            Some(&following) if following == frame => Some(StackId(next)),
            // The last word has no callees, since the first would have followed it.
            None => None,
            Some(_) => {
                let is_same = |&known: &StackId| {
                    stacks.innermost(known) == frame && stacks.caller(known) == caller
                };
                self.branches.find(self.hasher.hash_one((caller, frame)), is_same).copied()
            }
        }
    }

    fn add_callee(&mut self, caller: StackId, frame: RawFrame) -> StackId {
        let Self { stacks, branches, hasher, .. } = self;
        let words = &mut stacks.0;
        if words.capacity() - words.len() < 2 {
            // Doubling would leave up to half of a large array unused.
            words.reserve_exact((words.len() / 4).max(128));
        }
        let follows_caller = caller.0 as usize + 1 == words.len();
        if !follows_caller {
            words.push(RawFrame::link(caller.0));
        }
        let callee = StackId(words.len() as u32);
        words.push(frame);
        if !follows_caller {
            let hash = |&id: &StackId| hasher.hash_one((stacks.caller(id), stacks.innermost(id)));
            branches.insert_unique(hash(&callee), callee, hash);
        }
        callee
    }
}

/// A mark and then supplied frames, innermost first, as the store has them: the mark, and then the
/// frames outermost first.
fn in_stored_order(supplied: &[RawFrame]) -> impl Iterator<Item = RawFrame> {
    let (mark, guest) = supplied.split_at(supplied.len().min(1));
    mark.iter().chain(guest.iter().rev()).copied()
}

#[cfg(test)]
mod tests;
