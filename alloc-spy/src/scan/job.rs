//! One scan, as the process sees it: from the making of the copy to its results.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use stackspy_model::Interner;
use stackspy_model::scan::{Filling, Growth, Holder, HolderKind, Moment, Scan};
use stackspy_process::frozen_copy::FrozenCopy;
use stackspy_process::room::Need;
use stackspy_process::threads::{self, OwnThread, ThreadId};
use stackspy_process::{Latch, gate, lock, os};
use stackspy_stacks::store::StackId;

use super::copy::{self, Layouts};
use super::exchange::{Exchange, Node, Origin, StackState};
use super::groups::Groups;
use super::roots::{Finder, Roots};
use crate::live::BlockTable;
use crate::live::stale_pointers::HIDDEN_BLOCKS;
use crate::scope::scans::{CallersStack, UnnamedScan};
use crate::scope::{BucketKey, Scans, Scope};

pub(super) const FILTERED: &str =
    "the program has put a seccomp filter on itself, which may forbid a copy of the process";

/// What the copy takes for each block.
const BYTES_OF_BLOCK: u64 = 40;
/// What the copy takes besides, and the naming of the buckets.
const FIXED_BYTES: u64 = 16 << 20;

/// A scan, or why there is none.
pub(super) type Outcome = Result<UnnamedScan, String>;

/// Stands for a scan that has been asked for.
pub(super) struct Ticket {
    /// Set once the thread that has asked need no longer stand still.
    pub(super) is_copied: Arc<Latch<()>>,
    outcome: Mutex<Option<Outcome>>,
    is_finished: Condvar,
    is_cancelled: AtomicBool,
    /// When the scan is given up. A larger heap moves that later.
    deadline: Mutex<Instant>,
}

impl Default for Ticket {
    fn default() -> Self {
        let (outcome, is_finished, is_cancelled) = Default::default();
        let deadline = Mutex::new(Instant::now() + Duration::from_secs(30));
        Self { is_copied: Latch::new(), outcome, is_finished, is_cancelled, deadline }
    }
}

impl Ticket {
    pub(super) fn finish(&self, outcome: Outcome) {
        *lock(&self.outcome) = Some(outcome);
        self.is_finished.notify_all();
        self.is_copied.put(());
    }

    pub(super) fn has_failed(&self) -> bool {
        matches!(*lock(&self.outcome), Some(Err(_)))
    }

    pub(super) fn cancel(&self) {
        self.is_cancelled.store(true, Relaxed);
    }

    fn is_overdue(&self) -> bool {
        Instant::now() > *lock(&self.deadline)
    }

    pub(super) fn wait(&self) -> Outcome {
        let mut outcome = self.outcome.lock().unwrap_or_else(PoisonError::into_inner);
        while outcome.is_none() && !self.is_overdue() {
            let waited = self.is_finished.wait_timeout(outcome, Duration::from_secs(1));
            outcome = waited.unwrap_or_else(PoisonError::into_inner).0;
        }
        outcome.clone().unwrap_or_else(|| Err("it took too long".to_owned()))
    }
}

/// A scan whose copy has been made.
pub(super) struct Job {
    scope: Arc<Scope>,
    moment: Moment,
    at: Duration,
    blocks: u64,
    roots: Roots,
    exchange: Arc<Exchange>,
    copy: FrozenCopy,
}

fn table_of(scope: &Scope) -> Option<&BlockTable> {
    scope.live.as_ref()?.table.as_ref()
}

impl Job {
    /// Makes the copy, while the caller stands still.
    pub(super) fn start(
        scope: &Arc<Scope>,
        moment: Moment,
        caller: (ThreadId, CallersStack),
        finder: &mut Finder,
    ) -> Result<Self, String> {
        let (heap, table) =
            scope.live.as_ref().zip(table_of(scope)).ok_or("it has no table of blocks")?;
        Need::default().check_address_space().map_err(|shortage| shortage.to_string())?;
        let mut roots = finder
            .find(heap, caller)
            .map_err(|cause| format!("/proc does not tell the threads: {cause}"))?;
        // Each page that the host writes to meanwhile is copied. If the whole host waits, only the tables of pages are.
        let is_host_waiting =
            moment == Moment::Now && roots.threads.iter().all(|thread| thread.id == caller.0);
        let copied =
            os::resident_private_bytes().unwrap_or(0) / if is_host_waiting { 100 } else { 1 };
        let own = table.count() * BYTES_OF_BLOCK + FIXED_BYTES;
        let has_room = Need { memory: own + copied, mapped_files: 0 }.check_cgroup();
        has_room
            .and_then(|()| Need { memory: own, mapped_files: 0 }.check_address_space())
            .map_err(|shortage| shortage.to_string())?;

        let buckets = lock(&scope.buckets).all().len();
        let exchange = Arc::new(
            Exchange::new(roots.threads.len(), buckets)
                .ok_or("there is no address space for that")?,
        );
        let layouts = Layouts::learn();
        // A block that is being resized has its pointers hidden.
        stackspy_process::wait_until(|| HIDDEN_BLOCKS.load(SeqCst) == 0);
        let copy = FrozenCopy::start(|| _ = copy::scan(table, &roots, layouts, &exchange));
        let copy =
            copy.map_err(|cause| format!("the system makes no copy of the process: {cause}"))?;
        roots.note_moves();
        Ok(Self {
            scope: scope.clone(),
            moment,
            at: scope.age(),
            blocks: table.count(),
            roots,
            exchange,
            copy,
        })
    }

    /// Lets the caller go on, and has a new thread see the scan through.
    pub(super) fn finish_on_own_thread(self, groups: Arc<Mutex<Groups>>, ticket: Arc<Ticket>) {
        /// An unoptimised scan on a busy machine takes about a tenth of this.
        const LONGEST_FOR_BLOCK: Duration = Duration::from_micros(50);
        *lock(&ticket.deadline) +=
            LONGEST_FOR_BLOCK.saturating_mul(self.blocks.try_into().unwrap_or(u32::MAX));
        ticket.is_copied.put(());
        let its_ticket = ticket.clone();
        let spawned = OwnThread::spawn(move |_| {
            let _in_hook = gate::in_hook();
            its_ticket.finish(self.finish(&groups, &its_ticket));
        });
        if let Err(cause) = spawned {
            ticket.finish(Err(format!("it has got no thread: {cause}")));
        }
    }

    fn finish(mut self, groups: &Mutex<Groups>, ticket: &Ticket) -> Outcome {
        // Peaks often come in a row, and only the last is worth its names.
        const GRACE: Duration = Duration::from_millis(5);
        let is_given_up = || ticket.is_cancelled.load(Relaxed) || ticket.is_overdue();
        let given_up = || Err("it took too long".to_owned());
        if self.moment == Moment::Peak {
            std::thread::sleep(GRACE);
        }
        // The copy keeps memory, so a scan that is cancelled does not wait for another's names.
        let mut known = loop {
            match groups.try_lock() {
                _ if is_given_up() => return given_up(),
                Ok(known) => break known,
                Err(_) => std::thread::sleep(Duration::from_millis(1)),
            }
        };
        let caller = self
            .roots
            .threads
            .iter()
            .find(|thread| thread.callers_stack == Some(CallersStack::AtExit));
        let is_main_over = known.learn(&self.scope, caller.map(|thread| thread.raw_frames()));
        self.send_plan(&known, is_main_over);
        let stacks_of_groups = known.stacks.clone();
        drop(known);
        let mut pause = Duration::from_micros(100);
        while !self.copy.has_ended() {
            if is_given_up() {
                return given_up();
            }
            std::thread::sleep(pause);
            pause = (pause * 2).min(Duration::from_millis(5));
        }
        match self.exchange.is_complete() {
            true => Ok(self.read_results(&stacks_of_groups)),
            false => {
                Err("the copy of the process has ended early, perhaps for lack of memory"
                    .to_owned())
            }
        }
    }

    fn send_plan(&self, groups: &Groups, is_main_over: bool) {
        let mut registers = 0;
        for (at, thread) in self.roots.threads.iter().enumerate() {
            let state = match thread.callers_stack {
                Some(CallersStack::AtExit) if is_main_over => StackState::Dead,
                _ if thread.has_moved => StackState::Moving,
                _ => StackState::Still,
            };
            self.exchange.set_stack_state(at, state);
            registers += thread.unknown_registers();
        }
        // A budget's blocks are its own thread's, and any test may run beside it. For a block that has gone
        // to another thread, the scan reads that one's dead frames too, and is repeated.
        let is_budget = self.scope.settings.scans == Some(Scans::ForBudget);
        self.exchange.publish_plan(
            &groups.of_buckets,
            if is_budget { 0 } else { registers },
            is_budget,
        );
    }

    fn read_results(&self, stacks_of_groups: &[StackId]) -> UnnamedScan {
        let mut stacks = Interner::default();
        let mut index_of = |stack: StackId| stacks.intern(stack) as u32;
        let of_group =
            |group: u32| stacks_of_groups.get(group as usize).copied().unwrap_or(StackId::OVERFLOW);
        let holder = |Node { parent, origin, blocks, bytes, shared_bytes }| {
            let (kind, stack, thread) = match origin {
                Origin::Group(group) => (HolderKind::Blocks, Some(of_group(group)), None),
                Origin::Fixed(kind) => (kind, None, None),
                Origin::Root { index, distance } => self.describe_root(index, distance),
            };
            Holder {
                kind,
                parent,
                stack: stack.map(&mut index_of),
                thread,
                blocks,
                bytes,
                shared_bytes,
            }
        };
        let holders = self.exchange.nodes().map(holder).collect();
        let fillings = self
            .exchange
            .fillings()
            .map(|filling| Filling { stack: index_of(of_group(filling.stack)), ..filling })
            .collect();
        let mut growths = Vec::new();
        for (bucket, growth) in table_of(&self.scope)
            .filter(|_| self.moment == Moment::Now)
            .map(BlockTable::growths)
            .unwrap_or_default()
        {
            let stack = lock(&self.scope.buckets).get(bucket).stack;
            let final_sizes =
                growth.final_sizes.into_iter().filter(|&(_, blocks)| blocks > 0).collect();
            growths.push(Growth {
                stack: index_of(stack),
                moved_bytes: growth.moved_bytes,
                final_sizes,
            });
        }
        UnnamedScan {
            blank: Scan {
                moment: self.moment,
                at_ns: self.at.as_nanos() as u64,
                stacks: Vec::new(),
                holders,
                fillings,
                growths,
            },
            stacks: stacks.into_values(),
            lost: self.exchange.lost().collect(),
            saw_running_thread: self
                .roots
                .threads
                .iter()
                .any(|thread| thread.has_moved && thread.callers_stack.is_none()),
        }
    }

    /// The kind of a root, with its stack or else its thread's name.
    fn describe_root(
        &self,
        index: u32,
        distance: u32,
    ) -> (HolderKind, Option<StackId>, Option<String>) {
        let (kind, frames, thread) = self.roots.describe(index as usize, distance as usize);
        if kind == HolderKind::Thread {
            let name =
                |text: &[u8]| Some(String::from_utf8_lossy(text.trim_ascii_end()).into_owned());
            return (kind, None, threads::read_file(thread, "comm", name).ok());
        }
        let mut buckets = lock(&self.scope.buckets);
        let bucket = buckets.intern(&frames, BucketKey::default());
        (kind, Some(buckets.get(bucket).stack), None)
    }
}
