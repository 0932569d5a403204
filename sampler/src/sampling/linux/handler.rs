//! Takes one sample. Runs in the signal handler.
//!
//! Hazards: the interrupted stack may be nearly full, and so may the alternate one, so the work
//! is done on a buffer's stack. The stack pointer may be a coroutine's, whose bounds nobody knows,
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
use crate::sampling::inbox::{Caches, Header, Inbox, LastThread, RecordWriter};
use crate::sampling::routes::{self, Source, Token};
use crate::sampling::weights::UNREAD;

struct Job<'a> {
    inbox: &'a Inbox,
    writer: RecordWriter<'a>,
    source: Source,
    thread: ThreadId,
    context: &'a libc::ucontext_t,
}

#[inline(always)]
pub(crate) fn take(token: Token, context: &libc::ucontext_t) {
    let Some(visit) = token.visit() else { return };
    let thread = threads::current();
    match visit.inbox().begin_record(thread) {
        Some(writer) => {
            let top = writer.stack_top();
            let mut job =
                Job { inbox: visit.inbox(), writer, source: token.source, thread, context };
            // SAFETY: The writer gives us the buffer's stack, which is large enough for `record`.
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

extern "C" fn record(job: &mut Job) {
    let _errno = KeepErrno::now();
    let Job { inbox, source, thread, context, .. } = *job;
    // SAFETY: This is the only call for the writer, which outlives this function.
    let Caches { rules, last_thread } = unsafe { job.writer.caches() };
    if last_thread.thread != thread {
        *last_thread = LastThread { thread, ..LastThread::default() };
    }
    let began = threads::wall_time();
    if began < last_thread.rests_until {
        return count_loss(inbox, source);
    }
    // Now and then, in case the thread has been renamed.
    if last_thread.visits % 64 == 0 {
        last_thread.name = ThreadName::of_this_thread();
    }
    last_thread.visits = last_thread.visits.wrapping_add(1);
    if source == Source::SchedulerTick {
        let before = std::mem::replace(&mut last_thread.kernel_time, threads::kernel_ticks(0));
        if last_thread.kernel_time <= before {
            return;
        }
    }
    let time = match source {
        Source::WallTimer | Source::Request => began,
        // Such a sample weighs one period. The costly clock is needed only to correct drift.
        Source::Perf if !last_thread.visits.is_multiple_of(16) => UNREAD,
        _ => threads::read_clock(libc::CLOCK_THREAD_CPUTIME_ID).unwrap_or(0),
    };

    let guest = guest::Interrupted::thread();
    let (registers, link) = cpu::interrupted(context);
    let stack = own_stack::around(registers.sp, thread);
    let mut walker = Sampled { stack, rules, guest: guest.merger(), writer: &mut job.writer };
    let end = walk::walk(registers, link, &mut walker);
    let Sampled { guest: mut merger, writer, .. } = walker;
    if end == End::Lost {
        writer.push(RawFrame::mark(Mark::Gap));
    }
    merger.rest(|frame| writer.push(frame));

    let (name, kernel_time, ticket) =
        (last_thread.name, last_thread.kernel_time, guest.ask_for_stack());
    writer.finish(Header { source, thread, name, time, kernel_time, ticket });

    // The lesser of two, because one slow sample may only have been preempted.
    let ended = threads::wall_time();
    let usual_cost = std::mem::replace(&mut last_thread.cost, ended.saturating_sub(began))
        .min(ended.saturating_sub(began));
    if usual_cost > inbox.period / 2 {
        last_thread.rests_until = ended + usual_cost;
    }
}

struct Sampled<'a, 'b> {
    /// `None` off the thread's own stack.
    stack: Option<KnownStack>,
    rules: &'a mut Rules,
    guest: Merger<'a>,
    writer: &'a mut RecordWriter<'b>,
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
            self.guest.inside(sp, |frame| self.writer.push(frame));
        }
        self.writer.push(code.frame)
    }
}

/// Gives every sampler the guest stack that a runtime has just supplied. Runs in ordinary code.
pub(crate) fn receive_guest_stack(ticket: u32, frames: &[RawFrame]) {
    let thread = threads::current();
    for visit in routes::visit_all() {
        if let Some(mut writer) = visit.inbox().begin_record(thread) {
            frames.iter().all(|&frame| writer.push(frame));
            let (source, name) = (Source::GuestStack, ThreadName::default());
            writer.finish(Header { source, thread, name, time: 0, kernel_time: 0, ticket });
        }
    }
}
