//! One sampler's data: it turns records and looks into sums.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime};

use hashbrown::HashMap;
use stackspy_model::labels::TotalsByLabels;
use stackspy_model::{Sampling, Ticker};
use stackspy_process::os;
use stackspy_process::threads::{self, ThreadId};
use stackspy_stacks::guest;
use stackspy_stacks::labels::{self, EntryLog, Weight};

use super::answers::Taken;
use super::guest_stacks::receive_guest_stack;
use super::inbox::Inbox;
use super::notes::Notes;
use super::routes::Route;
use super::samples::{Samples, SuspendedSample};
use super::source::RecordSource;
use super::sums::{Amount, Axis, Detail, METRICS, SampleKey, Unnamed};
use super::thread_clocks::ThreadClocks;
use super::waits::{Found, Look, Waits};
use super::weights::{Accounts, Opening, Weighed};
use crate::SamplerError;
use crate::plan::Plan;

/// The period is shortened by an irrational factor, so that work which repeats with just the
/// period asked for is sampled at every phase in turn.
const DETUNING: f64 = 0.961_803_398_875;

/// How often the resident bytes are read. Asking the kernel costs more than all the rest of an idle
/// round.
const RESIDENT_EVERY: Duration = Duration::from_secs(1);

/// When the present session of sampling began.
struct SessionStart {
    began: Instant,
    /// What [`Collector::cpu_time`] read then.
    cpu_time: u64,
    /// The entries of labels, if all threads are sampled.
    entries: Option<EntryLog>,
    /// Those of them that the time axis lacks.
    recent_entries: Option<EntryLog>,
}

/// All that `clear_data` forgets.
struct Collected {
    samples: Samples,
    waits: Waits,
    started: Option<SystemTime>,
    /// The length of the sessions that have ended.
    duration: Duration,
    cpu_time: u64,
    label_totals: TotalsByLabels,
    /// The time axis. Its time is that of the sessions, without the pauses between them.
    axis: Axis,
    next_reading: Duration,
    resident: u64,
    resident_is_due: Duration,
}

impl Collected {
    fn new(clocks: &'static dyn ThreadClocks) -> Self {
        Self {
            samples: Samples::new(clocks),
            waits: Waits::default(),
            started: None,
            duration: Duration::ZERO,
            cpu_time: 0,
            label_totals: TotalsByLabels::default(),
            axis: Axis::new(METRICS),
            next_reading: Duration::ZERO,
            resident: 0,
            resident_is_due: Duration::ZERO,
        }
    }
}

pub(crate) struct Collector {
    clocks: &'static dyn ThreadClocks,
    pub(super) plan: Plan,
    pub(super) route: Route,
    /// The real period, in nanoseconds.
    pub(super) period: u64,
    pub(super) starter: ThreadId,
    /// Whether the sampler is collecting, or will be.
    pub(super) is_wanted: bool,
    pub(super) ticker: Ticker,
    pub(super) notes: Notes,
    pub(super) accounts: Accounts,
    /// What each thread has answered to `take_sample`.
    pub(super) taken: HashMap<ThreadId, Taken>,
    session: Option<SessionStart>,
    data: Collected,
}

impl Collector {
    pub(super) fn new(
        plan: Plan,
        clocks: &'static dyn ThreadClocks,
        is_inbox_used: bool,
    ) -> Result<Self, SamplerError> {
        guest::send_supplied_stacks_to_samplers(receive_guest_stack);
        let buffers = if !is_inbox_used {
            0
        } else if plan.is_for_one_thread() {
            3
        } else {
            clocks.processors().clamp(2, 16) * 2
        };
        let inbox = Inbox::new(buffers, plan.stack_limit, plan.period.as_nanos() as u64);
        let route = Route::open(inbox).ok_or(SamplerError::TooMany)?;
        // Of two signals that come at once, one is dropped. So no two samplers stay in step.
        let detuning = DETUNING - f64::from(route.token(RecordSource::Perf).index % 16) / 1000.0;
        Ok(Self {
            clocks,
            route,
            period: plan.period.mul_f64(detuning).as_nanos() as u64,
            starter: threads::current(),
            is_wanted: false,
            ticker: Ticker::CpuTimers,
            notes: Notes::default(),
            accounts: Accounts::default(),
            taken: HashMap::new(),
            session: None,
            data: Collected::new(clocks),
            plan,
        })
    }

    /// The nanoseconds in which half of the inbox may fill.
    pub(super) fn drain_interval(&self) -> u64 {
        let running = if self.plan.is_for_one_thread() { 1 } else { self.clocks.processors() };
        (self.route.inbox.capacity() / running / 2) as u64 * self.period
    }

    /// The CPU time of all that is sampled.
    pub(super) fn cpu_time(&self) -> u64 {
        if self.plan.is_for_one_thread() {
            self.clocks.cpu_time(self.starter).unwrap_or(0)
        } else {
            self.clocks.host_cpu_time()
        }
    }

    pub(super) fn begin_session(&mut self) {
        self.data.started.get_or_insert_with(SystemTime::now);
        let [entries, recent_entries] =
            [(); 2].map(|()| (!self.plan.is_for_one_thread()).then(EntryLog::start));
        let (began, cpu_time) = (Instant::now(), self.cpu_time());
        self.session = Some(SessionStart { began, cpu_time, entries, recent_entries });
    }

    /// Ends the session. Call this once the signals have stopped.
    pub(super) fn end_session(&mut self) {
        self.drain();
        self.charge_open_waits();
        self.data.waits.forget_threads();
        (self.data.duration, self.data.cpu_time) = self.elapsed();
        self.pass_entries_to_axis();
        if let Some(mut log) = self.session.take().and_then(|session| session.entries) {
            self.data.label_totals.add(&log.entries());
        }
        self.accounts = Accounts::default();
    }

    /// The duration and CPU time of all sessions so far.
    fn elapsed(&self) -> (Duration, u64) {
        let Collected { duration, cpu_time, .. } = self.data;
        self.session.as_ref().map_or((duration, cpu_time), |session| {
            let ran = self.cpu_time().saturating_sub(session.cpu_time);
            (duration + session.began.elapsed(), cpu_time + ran)
        })
    }

    /// Begins to account for the time of a thread that has just got a clock.
    pub(super) fn open_account(&mut self, thread: ThreadId, opening: Opening) {
        self.accounts.open(thread, opening);
        self.data.samples.forget_name(thread);
    }

    /// Forgets all samples. Call this between sessions.
    pub(super) fn clear(&mut self) {
        self.data = Collected::new(self.clocks);
        self.route.inbox.lost.store(0, Relaxed);
    }

    /// Takes in all that handlers have recorded.
    pub(super) fn drain(&mut self) {
        let Self { route, accounts, taken, period, data: Collected { samples, waits, .. }, .. } =
            self;
        let main_thread = threads::main_thread();
        route.inbox.drain(|header, stack| match header.source {
            RecordSource::GuestStack => {
                samples.tickets.supply((header.thread, header.ticket), stack);
                if let Some(open) = waits.of(header.thread)
                    && open.wait.ticket == header.ticket
                {
                    open.supplied = Some(stack.to_vec());
                }
            }
            RecordSource::Request => {
                let (native, ticket) = (stack.to_vec(), header.ticket);
                taken.insert(header.thread, Taken { native, ticket, supplied: None });
            }
            _ => {
                if let Some(Weighed { nanoseconds, is_in_kernel }) =
                    accounts.weigh(&header, *period)
                {
                    let name = samples.name(header.thread, header.name, main_thread);
                    let amount = Amount { samples: 1, nanoseconds };
                    let labels = header.labels.weigh(Weight::Running(nanoseconds));
                    let key = SampleKey { thread: name, labels, wait: None, is_in_kernel };
                    samples.add(key, stack, (header.thread, header.ticket), amount);
                }
            }
        });
        for (&thread, stack) in taken.iter_mut().filter(|(_, stack)| !stack.is_complete()) {
            stack.supplied = samples.tickets.guest_stack((thread, stack.ticket)).cloned();
        }
        samples.tickets.end_round(&mut samples.sums);
    }

    /// Takes in looks at threads, for the wall clock.
    pub(super) fn add_looks(&mut self, looks: Vec<Look>) {
        let Collected { samples, waits, .. } = &mut self.data;
        for look in looks {
            let thread = look.thread;
            if let Found::Waiting(wait) = &look.found {
                // The name is kept now, since the wait may be charged only when its thread has
                // ended.
                samples.name(thread, wait.name, threads::main_thread());
            }
            let outcome = waits.apply(look);
            self.accounts.credit(thread, outcome.queued);
            if let Some(mut ended) = outcome.ended_wait {
                samples.charge(thread, &mut ended, self.period);
            }
        }
    }

    /// Takes in a sample with its time. One of running code counts unless it has had time before.
    #[cfg_attr(not(windows), allow(dead_code, reason = "only Windows suspends threads"))]
    pub(super) fn add_suspended(
        &mut self,
        sample: &SuspendedSample,
        nanoseconds: u64,
        is_new: bool,
    ) {
        let Collected { samples, waits, .. } = &mut self.data;
        let (amount, weight) = if sample.wait.is_some() {
            waits.total += nanoseconds;
            (samples.amount_of_wait(nanoseconds, self.period), Weight::Waiting(nanoseconds))
        } else {
            (Amount { samples: is_new.into(), nanoseconds }, Weight::Running(nanoseconds))
        };
        let key = SampleKey {
            thread: sample.thread.clone(),
            labels: sample.labels.weigh(weight),
            wait: sample.wait,
            is_in_kernel: sample.is_in_kernel,
        };
        samples.sums.add(key, &sample.stack, amount);
    }

    fn charge_open_waits(&mut self) {
        let Collected { samples, waits, .. } = &mut self.data;
        waits.open().for_each(|(thread, open)| samples.charge(thread, open, self.period));
    }

    fn pass_entries_to_axis(&mut self) {
        if let Some(log) = self.session.as_mut().and_then(|it| it.recent_entries.as_mut()) {
            self.data.axis.add_entries(&log.take_entries());
        }
    }

    /// The time on the axis, while a session goes on.
    fn time_on_axis(&self) -> Option<Duration> {
        Some(self.data.duration + self.session.as_ref()?.began.elapsed())
    }

    pub(super) fn is_reading_due(&self) -> bool {
        self.time_on_axis().is_some_and(|now| now >= self.data.next_reading)
    }

    /// Adds a reading to the time axis, whose preparation has cost this much. Call it only with
    /// descriptors of our own.
    pub(super) fn update_axis(&mut self, cost: Duration) {
        let Some(at) = self.time_on_axis() else { return };
        let cpu_time = || os::thread_cpu_time().unwrap_or_default();
        let before = cpu_time();
        self.charge_open_waits();
        if at >= self.data.resident_is_due {
            self.data.resident = os::resident_bytes().unwrap_or(0);
            self.data.resident_is_due = at + RESIDENT_EVERY;
        }
        if self.data.axis.ends_step(at) {
            self.pass_entries_to_axis();
        }
        let axis = &mut self.data.axis;
        self.data.samples.sums.read_into(axis, at, self.data.resident);
        self.data.next_reading = at + axis.pause_after(cost + (cpu_time() - before));
    }

    pub(super) fn snapshot(&mut self, detail: Detail) -> Unnamed {
        self.drain();
        self.charge_open_waits();
        self.pass_entries_to_axis();
        let (duration, cpu_time) = self.elapsed();
        let sums = &mut self.data.samples.sums;
        let unplaced = (cpu_time + self.data.waits.total).saturating_sub(sums.nanoseconds());
        let mut blank = self.plan.blank.clone();
        let facts = &mut blank.facts;
        let lost = self.route.inbox.lost.load(Relaxed);
        facts.sampling = Some(Sampling { ticker: self.ticker, period: self.plan.period, lost });
        (facts.started, facts.duration) = (self.data.started, duration);
        facts.notes.extend(self.notes.texts());
        blank.label_totals = self.data.label_totals.clone();
        if let Some(log) = self.session.as_mut().and_then(|session| session.entries.as_mut()) {
            blank.label_totals.add(&log.entries());
        }
        if !self.plan.is_for_one_thread() {
            blank.facts.notes.extend(labels::notes_on_unseen());
        }
        let axis = self.data.axis.has_readings().then(|| (self.data.axis.clone(), duration));
        sums.unnamed(blank, unplaced, axis, (self.plan.stack_limit, detail))
    }
}
