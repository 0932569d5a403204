//! Seeded writers race with a reader. CI also runs these under ThreadSanitizer.

use stackspy_stacks::Mark;

use super::*;

const STACK_LIMIT: usize = 300;
const RECORDS: u64 = 4000;

/// The frames of a record follow from its thread and number, so the reader can check them.
fn frames_of(thread: ThreadId, number: u64) -> Vec<RawFrame> {
    let mut random = fastrand::Rng::with_seed(number << 8 | thread as u64);
    (0..random.usize(..STACK_LIMIT + 20))
        .map(|_| RawFrame::absolute(random.usize(..1 << 40)))
        .collect()
}

/// Writes a record, and says whether there was room.
fn write(inbox: &Inbox, thread: ThreadId, number: u64) -> bool {
    let Some(mut writer) = inbox.begin_record(thread) else { return false };
    // SAFETY: This is the only call for the writer, and the result is dropped first.
    let last_thread = &mut unsafe { writer.caches() }.last_thread;
    last_thread.thread = thread;
    frames_of(thread, number).into_iter().all(|frame| writer.push(frame));
    assert_eq!(std::hint::black_box(last_thread).thread, thread, "two writers had one buffer");
    let (source, name, ticket) =
        (RecordSource::CpuTimer, ThreadName([number, !number]), number as u32);
    let (time, kernel_time, labels) = (number, !number, ActiveLabels::from_word(!number));
    writer.finish(RecordHeader { source, thread, name, time, kernel_time, ticket, labels });
    true
}

/// The thread and number of each record, which must be whole.
fn read(inbox: &Inbox, into: &mut Vec<(ThreadId, u64)>) {
    inbox.drain(
        |RecordHeader { thread, name, time: number, kernel_time, ticket, labels, .. }, frames| {
            let mut expected = frames_of(thread, number);
            if expected.len() > STACK_LIMIT {
                expected.splice(STACK_LIMIT.., [RawFrame::mark(Mark::Cut)]);
            }
            assert_eq!(frames, expected);
            assert_eq!((name.0, kernel_time, ticket), ([number, !number], !number, number as u32));
            assert_eq!(labels, ActiveLabels::from_word(!number));
            into.push((thread, number));
        },
    );
}

#[test]
fn each_record_that_found_room_is_read_once_and_whole() {
    let (inbox, mut received) = (Inbox::new(2, STACK_LIMIT, 1000), Vec::new());
    let written: Vec<_> = std::thread::scope(|threads| {
        let writers = [1, 2, 3, 4].map(|thread| {
            let inbox = &inbox;
            let numbers = (0..RECORDS).filter(move |&number| write(inbox, thread, number));
            threads.spawn(move || numbers.map(|number| (thread, number)).collect::<Vec<_>>())
        });
        while !writers.iter().all(|writer| writer.is_finished()) {
            read(&inbox, &mut received);
        }
        writers.into_iter().flat_map(|writer| writer.join().unwrap()).collect()
    });
    read(&inbox, &mut received);
    received.sort();
    assert!(written.len() >= RING_WORDS / (HEADER_WORDS + STACK_LIMIT + 1));
    assert_eq!(received, written);
}

#[test]
fn a_full_ring_refuses_records_and_wraps_when_it_is_read_while_in_use() {
    let (inbox, mut number) = (Inbox::new(1, STACK_LIMIT, 1000), 0);
    for _ in 0..5 {
        let (first, mut received) = (number, Vec::new());
        while write(&inbox, 1, number) {
            number += 1;
            assert!(number - first < RING_WORDS as u64, "it never fills");
        }
        inbox.buffers[0].is_taken.store(true, Relaxed);
        read(&inbox, &mut received);
        inbox.buffers[0].is_taken.store(false, Relaxed);
        assert!(number > first && received.into_iter().eq((first..number).map(|at| (1, at))));
    }
}
