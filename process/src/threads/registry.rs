//! Lists the threads of this copy of stackspy, so that samplers leave them and their time out.

use std::collections::HashMap;
use std::hash::Hash;

/// The size of each such thread's stack.
pub(super) const STACK_BYTES: usize = 1 << 20;

pub(super) struct Registry<Id, Thread> {
    pub(super) running: HashMap<Id, Thread>,
    /// Nanoseconds that the threads which have ended ran for.
    past_cpu_time: u64,
}

impl<Id, Thread> Default for Registry<Id, Thread> {
    fn default() -> Self {
        Self { running: HashMap::new(), past_cpu_time: 0 }
    }
}

impl<Id: Eq + Hash, Thread> Registry<Id, Thread> {
    /// Takes out a thread that has done its work in this many nanoseconds.
    pub(super) fn remove(&mut self, id: &Id, cpu_time: u64) {
        self.running.remove(id);
        self.past_cpu_time += cpu_time;
    }

    /// The nanoseconds that all threads have run for. `read` tells those of one that still runs.
    pub(super) fn cpu_time(&self, read: impl Fn(&Id, &Thread) -> u64) -> u64 {
        let of_running = self.running.iter().map(|(id, thread)| read(id, thread));
        self.past_cpu_time + of_running.sum::<u64>()
    }
}
