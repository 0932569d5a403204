//! Writes the stacks of deferred runtimes into the samplers' inboxes.

use stackspy_process::threads::{self, ThreadId};
use stackspy_stacks::RawFrame;
use stackspy_stacks::labels::ActiveLabels;

use super::inbox::{RecordHeader, RecordWriter};
use super::routes;
use super::source::RecordSource;
use super::thread_name::ThreadName;

/// Gives every sampler the guest stack that a runtime has just supplied. Runs in ordinary code.
pub(crate) fn receive_guest_stack(ticket: u32, frames: &[RawFrame]) {
    let thread = threads::current();
    for visit in routes::visit_all() {
        if let Some(mut writer) = visit.inbox().begin_record(thread) {
            write_guest_stack(&mut writer, thread, ticket, frames);
        }
    }
}

pub(super) fn write_guest_stack(
    writer: &mut RecordWriter,
    thread: ThreadId,
    ticket: u32,
    frames: &[RawFrame],
) {
    frames.iter().all(|&frame| writer.push(frame));
    let (source, name, labels) =
        (RecordSource::GuestStack, ThreadName::default(), ActiveLabels::NONE);
    writer.finish(RecordHeader { source, thread, name, time: 0, kernel_time: 0, ticket, labels });
}
