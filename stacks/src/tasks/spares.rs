//! Keeps a few unused blocks, so that following a future seldom calls the allocator. Our own heap has
//! one lock for each size, which all threads would wait on.

use std::sync::Arc;

use super::task::Task;
use super::waker_state::{AwaitState, ContextState};

const MOST_SPARES: usize = 8;

/// Unused blocks for one type. None has a waker of the host's in it, and none is shared.
pub(super) struct SpareArcs<T>(Vec<Arc<T>>);

impl<T> Default for SpareArcs<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> SpareArcs<T> {
    /// Like `Arc::new`.
    pub(super) fn share(&mut self, value: T) -> Arc<T> {
        let Some(mut spare) = self.0.pop() else { return Arc::new(value) };
        match Arc::get_mut(&mut spare) {
            Some(contents) => *contents = value,
            None => spare = Arc::new(value),
        }
        spare
    }

    /// Gives up a reference.
    pub(super) fn keep(&mut self, unused: Arc<T>) {
        if self.0.len() < MOST_SPARES && Arc::strong_count(&unused) == 1 {
            self.0.push(unused);
        }
    }
}

#[derive(Default)]
pub(super) struct Spares {
    pub(super) awaits: SpareArcs<AwaitState>,
    pub(super) contexts: SpareArcs<ContextState>,
    #[expect(clippy::vec_box, reason = "the boxes are what is kept")]
    tasks: Vec<Box<Task>>,
}

impl Spares {
    /// Like `Box::new`.
    pub(super) fn box_task(&mut self, task: Task) -> Box<Task> {
        let Some(mut spare) = self.tasks.pop() else { return Box::new(task) };
        spare.reuse_for(task);
        spare
    }

    pub(super) fn keep_task(&mut self, ended: Box<Task>) {
        if self.tasks.len() < MOST_SPARES {
            self.tasks.push(ended);
        }
    }
}
