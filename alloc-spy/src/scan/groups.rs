//! Sorts a scope's buckets into groups of one type and site, which are the nodes of a tree of holders.

use stackspy_model::internals::EntryInternals;
use stackspy_model::{Facts, Interner, Kind, Origin, Recording, Sample};
use stackspy_process::lock;
use stackspy_report::{BlockGroup, Storage, block_groups};
use stackspy_stacks::RawFrame;
use stackspy_stacks::store::StackId;
use stackspy_stacks::symbols::Namer;

use crate::scope::scans::NAME_IN_PROCESS;
use crate::scope::{BucketKey, Scope};

#[derive(Default)]
pub(super) struct Groups {
    all: Interner<BlockGroup>,
    /// For each group, the stack of its first bucket.
    pub(super) stacks: Vec<StackId>,
    /// For each bucket that has been named, its group and how its blocks are laid out.
    pub(super) of_buckets: Vec<(u32, Storage)>,
}

impl Groups {
    /// Names the buckets that are new. Says whether `frames`, of a thread that exits, are all the runtime's.
    pub(super) fn learn(&mut self, scope: &Scope, frames: Option<Vec<RawFrame>>) -> bool {
        let mut buckets = lock(&scope.buckets);
        let of_thread = frames.map(|frames| buckets.intern(&frames, BucketKey::default()));
        let of_thread = of_thread.map(|bucket| buckets.get(bucket).stack);
        let new = Vec::from_iter(
            buckets.all()[self.of_buckets.len()..].iter().map(|bucket| bucket.stack),
        );
        let mut ids = Vec::from_iter(new.iter().copied().chain(of_thread));
        let stacks = buckets.stacks().clone();
        drop(buckets);

        let stacks = stacks.only(ids.iter_mut());
        let mut recording = Recording {
            facts: Facts { kind: Kind::Live, ..Facts::default() },
            ..Recording::default()
        };
        let mut namer = Namer::new(&stacks);
        recording.samples = ids
            .iter()
            .map(|&id| Sample { stack: namer.allocation_stack(id), ..Sample::default() })
            .collect();
        namer.finish(&mut recording);
        NAME_IN_PROCESS.get().inspect(|name| name(&mut recording));

        for (stack, group) in new.into_iter().zip(block_groups(&recording)) {
            let storage = group.storage;
            let index = self.all.intern(group);
            if index == self.stacks.len() {
                self.stacks.push(stack);
            }
            self.of_buckets.push((index as u32, storage));
        }
        of_thread.and(recording.samples.last()).is_some_and(|thread| {
            // The outermost frame is the program's entry, and the innermost are ours.
            let frames = Vec::from_iter(thread.stack.iter().map(|&id| recording.frame(id)));
            let exit = frames.iter().position(|frame| frame.name() == "exit");
            let callers = exit.and_then(|exit| frames.get(exit..frames.len() - 1));
            callers.is_some_and(|callers| {
                callers.iter().all(|frame| frame.origin() == Origin::Library)
            })
        })
    }
}
