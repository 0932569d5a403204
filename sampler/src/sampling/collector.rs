//! One sampler's state: it keeps a clock on every thread, and turns records into sums.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime};

use hashbrown::HashMap;
use stackspy_report::model::{Extent, Kind, Sampling, Ticker};
use stackspy_stacks::store::{NEVER_SUPPLIED, StackId, StackStore};
use stackspy_stacks::unwind::{modules, own_stack};
use stackspy_stacks::{RawFrame, guest};

use super::inbox::{Header, Inbox};
use super::linux::clocks::Clocks;
use super::linux::threads::{self, ThreadId, ThreadName};
use super::linux::{handler, signals};
use super::routes::{Route, Source};
use super::sums::{Amount, Answer, Answers, Sums, Unnamed};
use super::system;
use super::tickets::Tickets;
use super::weights::Accounts;
use crate::SamplerError;
use crate::builder::Plan;

/// A stretch of sampling.
struct Running {
    clocks: Clocks,
    accounts: Accounts,
    began: Instant,
    /// What [`Collector::cpu_time`] read then.
    cpu_time: u64,
}

/// All that `clear_data` forgets.
#[derive(Default)]
struct Data {
    sums: Sums,
    tickets: Tickets,
    started: Option<SystemTime>,
    /// Of the stretches that have ended.
    duration: Duration,
    cpu_time: u64,
}

pub(super) struct Collector {
    plan: Plan,
    /// Declared before `route`, so that the signals stop before their inbox goes.
    running: Option<Running>,
    /// When sampling is to begin, if it is wanted and has not.
    due: Option<Instant>,
    route: Route,
    starter: ThreadId,
    own_thread: ThreadId,
    ticker: Ticker,
    perf_refusal: Option<String>,
    names: HashMap<(ThreadName, bool), Arc<str>>,
    data: Data,
    /// The latest answer of each thread to `take_sample`.
    answers: HashMap<ThreadId, Reply>,
}

/// What a thread has recorded on request.
struct Reply {
    header: Header,
    native: Vec<RawFrame>,
    supplied: Option<Vec<RawFrame>>,
}

impl Reply {
    fn is_complete(&self) -> bool {
        self.header.ticket == 0 || self.supplied.is_some()
    }

    fn intern(&self, store: &mut StackStore) -> StackId {
        if self.header.ticket == 0 {
            return store.intern(&self.native);
        }
        let waiting = store.intern_waiting(&self.native);
        store.complete(waiting, self.supplied.as_deref().unwrap_or(NEVER_SUPPLIED))
    }
}

impl Collector {
    pub(super) fn new(plan: Plan) -> Result<Self, SamplerError> {
        modules::prepare();
        own_stack::prepare();
        guest::send_supplied_stacks_to_samplers(handler::receive_guest_stack);
        signals::install(signals::TIMER_SIGNAL).map_err(system("install its signal handler"))?;
        threads::list().map_err(system("list threads in /proc/self/task"))?;
        let processors = threads::processors().clamp(2, 16);
        let buffers =
            if plan.blank.facts.extent == Extent::ThisThread { 3 } else { processors * 2 };
        Ok(Self {
            route: Route::open(Inbox::new(
                buffers,
                plan.stack_limit,
                plan.period.as_nanos() as u64,
            ))
            .ok_or(SamplerError::TooMany)?,
            running: None,
            due: None,
            starter: threads::current(),
            own_thread: 0,
            ticker: if plan.blank.facts.kind == Kind::Wall {
                Ticker::WallTimers
            } else {
                Ticker::CpuTimers
            },
            perf_refusal: None,
            names: HashMap::new(),
            data: Data::default(),
            answers: HashMap::new(),
            plan,
        })
    }

    pub(super) fn begin(&mut self, own_thread: ThreadId) -> io::Result<()> {
        /// Longer than any process lives, and short enough to add to an `Instant`.
        const LONGEST_DELAY: Duration = Duration::from_secs(1 << 32);
        self.own_thread = own_thread;
        self.due = Some(Instant::now() + self.plan.delay.min(LONGEST_DELAY));
        self.start_if_due()
    }

    pub(super) fn is_collecting(&self) -> bool {
        self.running.is_some() || self.due.is_some()
    }

    pub(super) fn set_collecting(&mut self, collecting: bool) {
        if !collecting {
            self.stop();
        } else if !self.is_collecting() {
            self.due = Some(Instant::now());
            // The next poll tries again.
            let _ = self.start_if_due();
        }
    }

    fn sampled_threads(&self) -> io::Result<Vec<ThreadId>> {
        match self.plan.blank.facts.extent {
            Extent::ThisThread => Ok(vec![self.starter]),
            _ => threads::list(),
        }
    }

    /// The CPU time of all that is sampled.
    fn cpu_time(&self) -> u64 {
        match self.plan.blank.facts.extent {
            Extent::ThisThread => threads::cpu_time(self.starter),
            _ => {
                let own = threads::cpu_time(self.own_thread);
                threads::process_cpu_time().saturating_sub(own)
            }
        }
    }

    fn start_if_due(&mut self) -> io::Result<()> {
        if self.due.is_some_and(|due| due <= Instant::now()) {
            let threads = self.sampled_threads()?;
            let clocks = Clocks::start(&self.plan, &self.route, &threads)?;
            (self.ticker, self.perf_refusal) = (clocks.ticker, clocks.perf_refusal.clone());
            self.run(clocks, &threads);
            self.due = None;
        }
        Ok(())
    }

    /// Begins a stretch now.
    fn run(&mut self, clocks: Clocks, threads: &[ThreadId]) {
        let (began, cpu_time) = (Instant::now(), self.cpu_time());
        let mut accounts = Accounts::default();
        threads.iter().for_each(|&thread| accounts.open(thread, || readings(self.ticker, thread)));
        self.data.started.get_or_insert_with(SystemTime::now);
        self.running = Some(Running { clocks, accounts, began, cpu_time });
    }

    /// The duration and CPU time of all stretches so far.
    fn elapsed(&self) -> (Duration, u64) {
        let Data { duration, cpu_time, .. } = self.data;
        self.running.as_ref().map_or((duration, cpu_time), |running| {
            let ran = self.cpu_time().saturating_sub(running.cpu_time);
            (duration + running.began.elapsed(), cpu_time + ran)
        })
    }

    fn stop(&mut self) {
        self.running.iter_mut().for_each(|running| running.clocks.stop());
        self.drain();
        (self.data.duration, self.data.cpu_time) = self.elapsed();
        (self.running, self.due) = (None, None);
    }

    pub(super) fn clear(&mut self) {
        self.drain();
        self.data = Data::default();
        self.route.inbox.lost.store(0, Relaxed);
        if let Some(Running { clocks, .. }) = self.running.take() {
            self.run(clocks, &self.sampled_threads().unwrap_or_default());
        }
    }

    /// Does the regular work, and says when to come back.
    pub(super) fn poll(&mut self) -> Duration {
        let _ = self.start_if_due();
        let threads = self.running.as_ref().and_then(|_| self.sampled_threads().ok());
        self.drain();
        if let Some((running, threads)) = self.running.as_mut().zip(threads) {
            // The time of a thread that gets no timer shows as not sampled.
            let _ = running.clocks.follow(&threads);
            running.accounts.close_ended(&threads);
        }
        (self.plan.period * 50).clamp(Duration::from_millis(5), Duration::from_millis(25))
    }

    fn drain(&mut self) {
        let Self { route, running, names, data, answers, .. } = self;
        let main_thread = threads::main_thread();
        route.inbox.drain(|header, stack| match header.source {
            Source::GuestStack => data.tickets.supply((header.thread, header.ticket), stack),
            Source::Request => {
                answers.insert(
                    header.thread,
                    Reply { header, native: stack.to_vec(), supplied: None },
                );
            }
            _ => {
                let weigh =
                    |running: &mut Running| running.accounts.weigh(&header, running.clocks.period);
                let Some(weight) = running.as_mut().and_then(weigh) else { return };
                let is_main = header.thread == main_thread;
                let name = names.entry((header.name, is_main));
                let name = name.or_insert_with(|| {
                    if is_main { "main".into() } else { header.name.text().into() }
                });
                let amount = Amount { samples: 1, nanoseconds: weight };
                if header.ticket == 0 {
                    data.sums.add(name, stack, amount);
                } else {
                    let bucket = data.sums.add_waiting(name, stack, amount);
                    data.tickets.wait((header.thread, header.ticket), bucket, amount);
                }
            }
        });
        for (&thread, reply) in answers.iter_mut().filter(|(_, reply)| !reply.is_complete()) {
            reply.supplied = data.tickets.guest_stack((thread, reply.header.ticket)).cloned();
        }
        data.tickets.end_round(&mut data.sums);
    }

    pub(super) fn snapshot(&mut self) -> Unnamed {
        self.drain();
        let (duration, cpu_time) = self.elapsed();
        let unplaced = match self.ticker {
            Ticker::WallTimers => 0,
            _ => cpu_time.saturating_sub(self.data.sums.nanoseconds()),
        };
        let mut blank = self.plan.blank.clone();
        let facts = &mut blank.facts;
        let lost = self.route.inbox.lost.load(Relaxed);
        facts.sampling = Some(Sampling { ticker: self.ticker, period: self.plan.period, lost });
        (facts.started, facts.duration) = (self.data.started, duration);
        facts.notes.extend(self.perf_refusal.as_ref().map(|cause| {
            format!("without perf events, the rate is at most the kernel's tick rate. They are not used because: {cause}.")
        }));
        self.data.sums.unnamed(blank, unplaced, self.plan.stack_limit)
    }

    pub(super) fn take_sample(&mut self) -> Answers {
        const PATIENCE: Duration = Duration::from_millis(500);
        /// For a runtime to reach a safe point. An idle one never does.
        const GUEST_PATIENCE: Duration = Duration::from_millis(100);
        self.drain();
        self.answers.clear();
        let mut threads = threads::list().unwrap_or_default();
        let (began, token, caller) =
            (Instant::now(), self.route.token(Source::Request), threads::current());
        let mut pause = Duration::from_micros(100);
        loop {
            // Again each round, because a signal is dropped while another like it is pending.
            threads.retain(|thread| {
                self.answers.contains_key(thread) || signals::send(*thread, token)
            });
            std::thread::sleep(pause);
            pause = (pause * 2).min(Duration::from_millis(10));
            self.drain();
            let is_done = |thread: &ThreadId| {
                let waited_enough = *thread == caller || began.elapsed() > GUEST_PATIENCE;
                self.answers.get(thread).is_some_and(|reply| reply.is_complete() || waited_enough)
            };
            if threads.iter().all(is_done) || began.elapsed() > PATIENCE {
                break;
            }
        }
        let mut store = StackStore::default();
        let answer = |thread| {
            let reply = self.answers.remove(&thread);
            let name =
                threads::name_of(thread).or_else(|| Some(reply.as_ref()?.header.name.text()))?;
            let name = if thread == threads::main_thread() { "main".to_owned() } else { name };
            Some(Answer { thread, name, stack: reply.map(|reply| reply.intern(&mut store)) })
        };
        let answers = threads.into_iter().filter_map(answer).collect();
        Answers {
            blank: self.plan.blank.clone(),
            store,
            answers,
            stack_limit: self.plan.stack_limit,
        }
    }
}

/// A thread's time on the sampler's clock, and its time in the kernel.
fn readings(ticker: Ticker, thread: ThreadId) -> (u64, u64) {
    match ticker {
        Ticker::WallTimers => (threads::wall_time(), 0),
        _ => (threads::cpu_time(thread), threads::kernel_ticks(thread)),
    }
}
