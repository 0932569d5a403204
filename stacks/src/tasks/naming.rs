//! Names the sums of a log, and makes a recording of them.

use hashbrown::HashMap;
use stackspy_model::latencies::{ClassWait, Latencies, LatencyClass};
use stackspy_model::timeline::History;
use stackspy_model::{FrameId, Interner, Metric, Recording, Sample, Values, WaitKind, path};

use super::sites::{self, Site};
use super::sums::{Classes, RowKey};
use super::table::MOST_TASKS;
use super::wait::{Phase, Wait, WrapSite};
use crate::Mark;
use crate::symbols::Namer;

/// The functions in which an executor drops the tasks that never ended.
const SHUTDOWNS: [&str; 7] = [
    "tokio::runtime::task::raw::shutdown",
    "tokio::runtime::task::harness::Harness::shutdown",
    "tokio::runtime::task::list::OwnedTasks::close_and_shutdown_all",
    "tokio::runtime::task::list::LocalOwnedTasks::close_and_shutdown_all",
    "tokio::runtime::scheduler::current_thread::CurrentThread::shutdown",
    "tokio::runtime::scheduler::multi_thread::worker::Core::pre_shutdown",
    "async_executor::Executor::drop",
];

/// The futures that give up on another one after some time.
const TIMEOUTS: [&str; 1] = ["tokio::time::timeout"];

/// The numbers of one row.
#[derive(Clone)]
pub(super) struct Row {
    pub(super) key: RowKey,
    pub(super) nanoseconds: u64,
    pub(super) waits: u64,
    pub(super) alive: u64,
    /// The age of the oldest future that is alive here, or that was dropped here.
    pub(super) oldest_ns: u64,
}

impl Row {
    /// The row's numbers for the time axis.
    pub(super) fn numbers(&self) -> [u64; 3] {
        [if self.key.is_nested { 0 } else { self.nanoseconds }, self.waits, self.alive]
    }
}

/// A profile before its frames are named.
pub(super) struct Unnamed {
    pub(super) blank: Recording,
    pub(super) rows: Vec<Row>,
    /// The history of each row; empty without a time axis.
    pub(super) histories: Vec<History>,
    pub(super) classes: Classes,
    pub(super) untracked: u64,
    /// The nanoseconds of a tick.
    pub(super) tick: f64,
}

struct SiteNamer<'a> {
    namer: Namer<'a>,
    is_shutdown: HashMap<Site, bool>,
}

impl SiteNamer<'_> {
    fn has_any(&self, stack: &[FrameId], prefixes: &[&str]) -> bool {
        let mut paths = stack.iter().map(|&id| self.namer.path(id));
        paths.any(|path| prefixes.iter().any(|prefix| path::has_prefix(&path, prefix)))
    }

    fn is_shutdown(&mut self, dropped_at: Option<Site>) -> bool {
        let Some(site) = dropped_at else { return false };
        if !self.is_shutdown.contains_key(&site) {
            let stack = self.namer.sampled_stack(site.stack(), usize::MAX);
            self.is_shutdown.insert(site, self.has_any(&stack, &SHUTDOWNS));
        }
        self.is_shutdown[&site]
    }

    /// The stack of a wait, from its phase out to the line that has wrapped the future.
    fn stack(&mut self, wait: Wait, wrapped_at: WrapSite) -> Vec<FrameId> {
        let mut awaits = wait.site.map(|site| self.namer.await_stack(site.stack()));
        // A timeout polls its timer last, but waits for the other future.
        if let Some((last, earlier)) = awaits.as_ref().zip(wait.earlier_site)
            && self.has_any(last, &TIMEOUTS)
        {
            awaits = Some(self.namer.await_stack(earlier.stack()));
        }
        let mark = match wait.phase {
            Phase::FirstPoll => Some(Mark::FirstPoll),
            Phase::Worker => Some(Mark::Worker),
            Phase::InPoll => Some(Mark::InPoll),
            Phase::Await => awaits.is_none().then_some(Mark::NoWaker),
        };
        let mark = mark.map(|mark| self.namer.mark(mark));
        let root = self.namer.wrap_site(wrapped_at.0);
        mark.into_iter().chain(awaits.unwrap_or_default()).chain([root]).collect()
    }
}

fn kind_of(phase: Phase) -> Option<WaitKind> {
    match phase {
        Phase::FirstPoll => Some(WaitKind::FirstPoll),
        Phase::Worker => Some(WaitKind::Worker),
        Phase::Await | Phase::InPoll => None,
    }
}

/// Makes futures that their executor has dropped count as alive from then on. Their waits never ended.
fn count_as_alive(sample: &mut Sample, steps: usize) {
    let alive = |count: u64| Values::from_iter([(Metric::Tasks, count)]);
    sample.values = alive(sample.values.get(Metric::Waits));
    let dropped = std::mem::take(&mut sample.history);
    let mut so_far = 0;
    for step in dropped.first().map_or(steps, |(step, _)| *step)..steps {
        let in_step = dropped.iter().find(|(at, _)| *at == step);
        so_far += in_step.map_or(0, |(_, values)| values.get(Metric::Waits));
        sample.history.push((step, alive(so_far)));
    }
}

impl Unnamed {
    pub(super) fn named(mut self) -> Recording {
        let stacks = sites::stacks();
        let mut namer = SiteNamer { namer: Namer::new(&stacks), is_shutdown: HashMap::new() };
        let latencies = self.latencies(&mut namer);
        let (mut recording, steps) = (self.blank.clone(), self.blank.steps().len());
        self.histories.resize(self.rows.len(), History::new());
        for (row, history) in self.rows.into_iter().zip(self.histories) {
            let RowKey { wrapped_at, wait, is_nested, dropped_at } = row.key;
            let metrics = [Metric::Nanoseconds, Metric::Waits, Metric::Tasks];
            let mut sample = Sample {
                labels: wait.labels.labels(),
                wait: kind_of(wait.phase),
                values: metrics.into_iter().zip(row.numbers()).collect(),
                history,
                ..Sample::default()
            };
            if namer.is_shutdown(dropped_at) {
                count_as_alive(&mut sample, steps);
            } else if is_nested && dropped_at.is_some() {
                continue;
            }
            if sample.values.get(Metric::Tasks) > 0 {
                sample.oldest_ns = row.oldest_ns;
            }
            if !sample.values.is_zero() || !sample.history.is_empty() {
                recording.samples.push(Sample { stack: namer.stack(wait, wrapped_at), ..sample });
            }
        }
        recording.latencies = latencies;
        namer.namer.finish(&mut recording);
        recording.drop_unused_frames();
        if self.untracked > 0 {
            recording.facts.notes.push(format!(
                "{} futures are left out, since about {MOST_TASKS} others were alive when they were \
                 wrapped.",
                self.untracked
            ));
        }
        if self.classes.left_out > 0 {
            recording.facts.notes.push(format!(
                "the slowest 1% is taken without {} futures, since there are too many sets of labels.",
                self.classes.left_out
            ));
        }
        recording
    }

    fn latencies(&self, namer: &mut SiteNamer) -> Latencies {
        let nanoseconds = |ticks: u128| (ticks as f64 * self.tick) as u64;
        let (mut waits, mut classes) = (Interner::default(), Vec::new());
        for (key, sum) in &self.classes.sums {
            if namer.is_shutdown(key.dropped_at) {
                continue;
            }
            let class_wait = |&(wait, ticks): &(Wait, u64)| ClassWait {
                stack: waits.intern((wait, key.wrapped_at)),
                wait: kind_of(wait.phase),
                total_ns: nanoseconds(ticks.into()),
            };
            classes.push(LatencyClass {
                key: key.nesting.key(),
                depth: key.depth,
                count: sum.count,
                total_ns: nanoseconds(sum.ticks),
                waits: sum.waits.iter().map(class_wait).collect(),
            });
        }
        let stacks = waits.values().iter().map(|&(wait, wrapped_at)| namer.stack(wait, wrapped_at));
        Latencies { stacks: stacks.collect(), classes }
    }
}
