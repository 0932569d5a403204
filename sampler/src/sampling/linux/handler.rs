//! Takes one sample. Runs in the signal handler.
//!
//! Hazards: the interrupted stack may be nearly full, and so may the alternate one, so the work
//! is done on a buffer's stack. A sample may take longer than the period, so the thread is then
//! left alone for as long again, or it would never get on.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;

use stackspy_process::alternate_stack;
use stackspy_process::os::KeepErrno;
use stackspy_process::spare_stack::call_on_stack;
use stackspy_process::threads::ThreadId;
use stackspy_stacks::unwind::interrupted::{
    ask_for_guest_stack, interrupted_labels, stack_pointer_of,
};

use super::{child_timer, kernel_ticks, threads};
use crate::sampling::guest_stacks::write_guest_stack;
use crate::sampling::inbox::{Caches, Inbox, LastThread, RecordHeader, RecordWriter};
use crate::sampling::routes::Token;
use crate::sampling::source::RecordSource;
use crate::sampling::weights::UNREAD;

struct SampleJob<'a> {
    inbox: &'a Inbox,
    writer: RecordWriter<'a>,
    source: RecordSource,
    thread: ThreadId,
    context: &'a mut libc::ucontext_t,
}

/// # Safety
/// `context` must be that of the signal which this thread is handling.
#[inline]
pub(super) unsafe fn take(token: Token, context: &mut libc::ucontext_t) {
    if let RecordSource::ChildTimer = token.source {
        return child_timer::on_signal(context);
    }
    let Some(visit) = token.visit() else { return };
    let thread = threads::current();
    match visit.inbox().begin_record(thread) {
        Some(writer) => {
            let top = writer.stack_top();
            let mut job =
                SampleJob { inbox: visit.inbox(), writer, source: token.source, thread, context };
            // SAFETY: The writer gives us the buffer's stack, which is large enough for `record`.
            unsafe { call_on_stack(top, record_or_count_loss, &mut job) };
        }
        None => count_loss(visit.inbox(), token.source),
    }
}

fn count_loss(inbox: &Inbox, source: RecordSource) {
    // A request is sent again, and most scheduler ticks would have been dropped anyway.
    if !matches!(source, RecordSource::Request | RecordSource::Wake | RecordSource::SchedulerTick) {
        inbox.lost.fetch_add(1, Relaxed);
    }
}

extern "C" fn record_or_count_loss(job: &mut SampleJob, _: usize) {
    let _errno = KeepErrno::now();
    if let Err(panic) = catch_unwind(AssertUnwindSafe(|| record(job))) {
        // Freeing the panic's payload would call the allocator.
        std::mem::forget(panic);
        count_loss(job.inbox, job.source);
    }
}

#[inline]
fn record(job: &mut SampleJob) {
    let SampleJob { inbox, source, thread, .. } = *job;
    let sp = stack_pointer_of(job.context);
    // SAFETY: The handler blocks all signals, and this runs on the buffer's stack.
    unsafe { alternate_stack::enlarge(&mut job.context.uc_stack, sp) };
    if source == RecordSource::Wake {
        ask_for_guest_stack();
        return;
    }
    // SAFETY: This is the only call for the writer, which outlives this function.
    let Caches { walker, last_thread } = unsafe { job.writer.caches() };
    if last_thread.thread != thread {
        *last_thread = LastThread { thread, ..LastThread::default() };
    }
    let began = threads::wall_time();
    if began < last_thread.rests_until && source != RecordSource::Request {
        return count_loss(inbox, source);
    }
    // A slow sample may only have been preempted, so the next one is timed on the costly CPU clock.
    let is_cost_wanted = kernel_ticks::EARLY_SAMPLES.are_timed();
    let cpu_time_before =
        (last_thread.cost > inbox.period / 2 || is_cost_wanted).then(threads::current_cpu_time);
    // The name is read again now and then, in case the thread has been renamed.
    if last_thread.visits % 64 == 0 {
        last_thread.name = threads::current_name();
    }
    last_thread.visits = last_thread.visits.wrapping_add(1);
    if matches!(source, RecordSource::SchedulerTick | RecordSource::CpuTimer) {
        kernel_ticks::note_interruption(job.context);
    }
    if matches!(source, RecordSource::UserTimer | RecordSource::CpuTimer) {
        last_thread.kernel_time = threads::kernel_ticks(0);
    }
    if source == RecordSource::SchedulerTick {
        let before = std::mem::replace(&mut last_thread.kernel_time, threads::kernel_ticks(0));
        if last_thread.kernel_time <= before {
            return;
        }
    }
    let time = match source {
        // Such a sample weighs one period. The costly clock is needed only to correct drift.
        RecordSource::Perf if !last_thread.visits.is_multiple_of(16) => UNREAD,
        _ => threads::current_cpu_time(),
    };

    let writer = &mut job.writer;
    // SAFETY: `take` vouches for the context, and the writer only stores words.
    unsafe { walker.walk(job.context, |frame| writer.push(frame)) };
    let guest = walker.read_guest_stack();
    let ticket = guest.map_or_else(ask_for_guest_stack, |(ticket, _)| ticket);
    let (name, kernel_time, labels) =
        (last_thread.name, last_thread.kernel_time, interrupted_labels());
    writer.finish(RecordHeader { source, thread, name, time, kernel_time, ticket, labels });
    if let Some((ticket, frames)) = guest.filter(|_| writer.begin_next()) {
        write_guest_stack(writer, thread, ticket, frames);
    }

    let ended = threads::wall_time();
    let cost = match cpu_time_before {
        Some(before) => threads::current_cpu_time().saturating_sub(before),
        None => ended.saturating_sub(began),
    };
    if is_cost_wanted {
        kernel_ticks::EARLY_SAMPLES.add(cost);
    }
    let usual_cost = std::mem::replace(&mut last_thread.cost, cost).min(cost);
    if usual_cost > inbox.period / 2 {
        last_thread.rests_until = ended.saturating_add(usual_cost);
    }
}
