//! Takes one sample. Runs in the signal handler.
//!
//! Hazards: the interrupted stack may be nearly full, and so may the alternate one, so the work
//! is done on a desk's stack. The stack pointer may be a coroutine's, whose bounds nobody knows,
//! so only the thread's own stack is read. A sample may take longer than the period, so the
//! thread is then left alone for as long again, or it would never get on.

use std::sync::atomic::Ordering::Relaxed;

use stackspy_process::os::KeepErrno;
use stackspy_stacks::guest::{self, Merger};
use stackspy_stacks::unwind::rules::{Code, Rules};
use stackspy_stacks::unwind::walk::{self, End, KnownStack, Walker};
use stackspy_stacks::unwind::{cpu, own_stack};
use stackspy_stacks::{Mark, RawFrame};

use super::threads::{self, ThreadId, ThreadName};
use crate::sampling::inbox::{Header, Inbox, Regular, Seat, Tools};
use crate::sampling::routes::{self, Source, Token};
use crate::sampling::weights::UNREAD;

struct Job<'a> {
    inbox: &'a Inbox,
    seat: Seat<'a>,
    source: Source,
    thread: ThreadId,
    context: &'a libc::ucontext_t,
}

#[inline(always)]
pub(crate) fn take(token: Token, context: &libc::ucontext_t) {
    let Some(visit) = token.visit() else { return };
    let thread = threads::current();
    match visit.inbox().seat(thread) {
        Some(seat) => {
            let top = seat.stack_top();
            let mut job = Job { inbox: visit.inbox(), seat, source: token.source, thread, context };
            // SAFETY: The seat gives us the desk's stack, which is large enough for `record`.
            unsafe { cpu::call_on_stack(top, record, &mut job) };
        }
        None => count_loss(visit.inbox(), token.source),
    }
}

fn count_loss(inbox: &Inbox, source: Source) {
    // A request is sent again, and most scheduler ticks would have been dropped anyway.
    if !matches!(source, Source::Request | Source::SchedulerTick) {
        inbox.lost.fetch_add(1, Relaxed);
    }
}

fn now() -> u64 {
    threads::read_clock(libc::CLOCK_MONOTONIC).unwrap_or(0)
}

extern "C" fn record(job: &mut Job) {
    let _errno = KeepErrno::now();
    let Job { inbox, source, thread, context, .. } = *job;
    // SAFETY: This is the only call for the seat, which outlives this function.
    let Tools { rules, regular } = unsafe { job.seat.tools() };
    if regular.thread != thread {
        *regular = Regular { thread, ..Regular::default() };
    }
    let began = now();
    if began < regular.rests_until {
        return count_loss(inbox, source);
    }
    // Now and then, in case the thread has been renamed.
    if regular.visits % 64 == 0 {
        regular.name = ThreadName::of_this_thread();
    }
    regular.visits = regular.visits.wrapping_add(1);
    if source == Source::SchedulerTick {
        let before = std::mem::replace(&mut regular.kernel_time, threads::kernel_ticks(0));
        if regular.kernel_time <= before {
            return;
        }
    }
    let time = match source {
        Source::WallTimer | Source::Request => began,
        // Such a sample weighs one period. The costly clock is needed only to correct drift.
        Source::Perf if !regular.visits.is_multiple_of(16) => UNREAD,
        _ => threads::read_clock(libc::CLOCK_THREAD_CPUTIME_ID).unwrap_or(0),
    };

    let guest = guest::Interrupted::thread();
    let (registers, link) = cpu::interrupted(context);
    let stack = own_stack::around(registers.sp, thread);
    let mut walker = Sampled { stack, rules, guest: guest.merger(), seat: &mut job.seat };
    let end = walk::walk(registers, link, &mut walker);
    let Sampled { guest: mut merger, seat, .. } = walker;
    if end == End::Lost {
        seat.push(RawFrame::mark(Mark::Gap));
    }
    merger.rest(|frame| seat.push(frame));

    let (name, kernel_time, ticket) = (regular.name, regular.kernel_time, guest.ask_for_stack());
    seat.finish(Header { source, thread, name, time, kernel_time, ticket });

    // The lesser of two, because one slow sample may only have been preempted.
    let ended = now();
    let usual_cost = std::mem::replace(&mut regular.cost, ended.saturating_sub(began))
        .min(ended.saturating_sub(began));
    if usual_cost > inbox.period / 2 {
        regular.rests_until = ended + usual_cost;
    }
}

struct Sampled<'a, 'b> {
    /// `None` off the thread's own stack.
    stack: Option<KnownStack>,
    rules: &'a mut Rules,
    guest: Merger<'a>,
    seat: &'a mut Seat<'b>,
}

impl Walker for Sampled<'_, '_> {
    #[inline(always)]
    fn read(&mut self, slot: usize) -> Option<usize> {
        self.stack.as_ref()?.read_word(slot)
    }

    #[inline(always)]
    fn code_at(&mut self, address: usize) -> Code {
        self.rules.code_at(address)
    }

    #[inline(always)]
    fn frame(&mut self, code: Code, sp: usize) -> bool {
        // On a foreign stack, addresses say nothing about the order.
        if self.stack.is_some() {
            self.guest.inside(sp, |frame| self.seat.push(frame));
        }
        self.seat.push(code.frame)
    }
}

/// Gives every sampler the guest stack that a runtime has just supplied. Runs in ordinary code.
pub(crate) fn receive_guest_stack(ticket: u32, frames: &[RawFrame]) {
    let thread = threads::current();
    for visit in routes::visit_all() {
        if let Some(mut seat) = visit.inbox().seat(thread) {
            frames.iter().all(|&frame| seat.push(frame));
            let (source, name) = (Source::GuestStack, ThreadName::default());
            seat.finish(Header { source, thread, name, time: 0, kernel_time: 0, ticket });
        }
    }
}
