//! Holds the tasks of all wrapped futures while some [log](super::TaskLog) is open.
//!
//! Futures and wakers have only a task's id. So a waker that is woken late or leaked keeps nothing
//! alive, and finds nothing once its task or the profile has ended, or in a forked child.

use std::cell::Cell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use hashbrown::HashMap;
use stackspy_process::os::ticks;
use stackspy_process::{Locked, ProcessLock, gate};

use super::spares::Spares;
use super::sums::Sums;
use super::task::{Task, TaskId};
use crate::guest::thread::this_thread;

/// A task's shard is the remainder of its id. A thread that loses its processor while it holds one stops
/// only the few tasks there.
const SHARDS: usize = 256;
/// The most futures that are followed at once.
pub(super) const MOST_TASKS: usize = 1 << 20;
/// A thread puts this many tasks into one shard, whose lines then stay in its cache. It then moves on,
/// since other threads may poll all that it spawns.
const TASKS_IN_TURN: usize = 64;

pub(super) struct Shard {
    pub(super) tasks: HashMap<TaskId, Box<Task>>,
    pub(super) sums: Sums,
    spares: Spares,
    serial: u64,
}

impl Default for Shard {
    fn default() -> Self {
        // The clock is ahead of every serial that a forked child may have inherited.
        let (tasks, sums, spares) = Default::default();
        Self { tasks, sums, spares, serial: ticks() }
    }
}

static TABLE: [ProcessLock<Shard>; SHARDS] = [const { ProcessLock::new() }; SHARDS];
static ARE_TRACKED: AtomicBool = AtomicBool::new(false);

thread_local! {
    static TASKS_ADDED: Cell<usize> = const { Cell::new(0) };
}

#[inline]
pub(crate) fn are_tracked() -> bool {
    ARE_TRACKED.load(Relaxed)
}

pub(super) fn start_tracking() {
    ARE_TRACKED.store(true, Relaxed);
}

/// Forgets all tasks.
pub(super) fn stop_tracking() {
    ARE_TRACKED.store(false, Relaxed);
    for mut shard in shards() {
        (shard.tasks, shard.sums, shard.spares) = Default::default();
    }
}

/// Each shard, locked in turn.
pub(super) fn shards() -> impl Iterator<Item = Locked<'static, Shard>> {
    TABLE.iter().map(ProcessLock::lock)
}

/// Whether this thread may lock a shard. A signal handler that has interrupted stackspy must not.
fn may_lock() -> bool {
    are_tracked() && !gate::is_own_work()
}

fn shard_of(id: TaskId) -> Option<Locked<'static, Shard>> {
    may_lock().then(|| TABLE[id.0 as usize % SHARDS].lock())
}

/// A shard that no other thread holds, and its number.
fn free_shard() -> Option<(Locked<'static, Shard>, usize)> {
    (0..SHARDS).find_map(|_| {
        let added = TASKS_ADDED.get();
        // Threads start far apart.
        let number = (this_thread().shard() * 97 + added / TASKS_IN_TURN) % SHARDS;
        let shard = TABLE[number].try_lock();
        TASKS_ADDED.set(added.wrapping_add(if shard.is_some() { 1 } else { TASKS_IN_TURN }));
        Some((shard?, number))
    })
}

/// Enters a task, and tells `entered` its id; `None` if it cannot be followed.
pub(super) fn add<T>(task: Task, entered: impl FnOnce(TaskId, &mut Spares) -> T) -> Option<T> {
    // The second test is made under the lock, which `stop_tracking` takes after its store.
    let (mut shard, number) = may_lock().then(free_shard)?.filter(|_| are_tracked())?;
    let Shard { tasks, sums, spares, serial } = &mut *shard;
    if tasks.len() >= MOST_TASKS / SHARDS {
        sums.untracked += u64::from(task.is_whole());
        return None;
    }
    *serial += 1;
    let id = TaskId(serial.wrapping_mul(SHARDS as u64) + number as u64);
    tasks.insert(id, spares.box_task(task));
    Some(entered(id, spares))
}

/// Lends a task to `change`, with the sums that it adds to; `None` if it is gone.
pub(super) fn with<T>(id: TaskId, change: impl FnOnce(&mut Task, &mut Sums) -> T) -> Option<T> {
    let Shard { tasks, sums, .. } = &mut *shard_of(id)?;
    Some(change(tasks.get_mut(&id)?, sums))
}

/// Lends a task to `change`, with the spare blocks for its wakers; `None` if it is gone.
pub(super) fn with_spares<T>(
    id: TaskId,
    change: impl FnOnce(&mut Task, &mut Spares) -> T,
) -> Option<T> {
    let Shard { tasks, spares, .. } = &mut *shard_of(id)?;
    Some(change(tasks.get_mut(&id)?, spares))
}

/// Takes a task out, and lends it to `end`.
pub(super) fn remove(id: TaskId, end: impl FnOnce(&mut Task, &mut Sums, &mut Spares)) {
    let Some(mut shard) = shard_of(id) else { return };
    let Shard { tasks, sums, spares, .. } = &mut *shard;
    if let Some(mut task) = tasks.remove(&id) {
        end(&mut task, sums, spares);
        spares.keep_task(task);
    }
}
