//! A stack is stored and counted once, however many threads have it.

use std::sync::Barrier;

use stackspy::{AllocSpy, Limit, unrecorded};

use crate::support::{self, alone};
use crate::{churn, descend};

#[test]
fn five_hundred_threads_share_a_thousand_stacks() {
    const STACKS: u64 = 1024;
    // On the portable path, each capture takes a hundred times as long.
    const THREADS: u64 = if cfg!(feature = "__portable") { 20 } else { 500 };
    alone(|| {
        let builder = AllocSpy::builder().entered_only().context_size(Limit::All);
        let (spy, all_done) = (builder.start().unwrap(), Barrier::new(THREADS as usize + 1));
        let (handle, before) = (spy.handle(), support::anonymous_bytes());
        let mut resident = 0;
        std::thread::scope(|threads| {
            for _ in 0..THREADS {
                threads.spawn(|| {
                    let _entered = handle.enter();
                    (0..STACKS).for_each(|path| descend(path, 5, &|| churn(1, 8)));
                    // All threads keep their tables until the memory has been read.
                    (0..2).for_each(|_| _ = unrecorded(|| all_done.wait()));
                });
            }
            all_done.wait();
            resident = support::anonymous_bytes() - before;
            all_done.wait();
        });
        assert!(resident < 128 << 20, "{resident}");
        let report = spy.close().unwrap();
        let counts: Vec<u64> =
            report.contexts().iter().map(|context| context.allocations()).collect();
        assert_eq!(report.allocations(), THREADS * STACKS);
        assert_eq!(report.sites().len(), 1, "{report}");
        assert!(counts.iter().all(|count| count % THREADS == 0), "{counts:?}");
    });
}

#[test]
fn twenty_thousand_thread_names_each_have_their_own_count() {
    const NAMES: u64 = 20_000;
    alone(|| {
        let spy = AllocSpy::builder().entered_only().by_thread(true).start().unwrap();
        let mut resident = [0; 2];
        for (numbers, resident) in [0..100, 100..NAMES].into_iter().zip(&mut resident) {
            for number in numbers {
                let (handle, thread) = (spy.handle(), std::thread::Builder::new());
                let work = move || {
                    let _entered = handle.enter();
                    churn(1, 1 + number as usize);
                };
                thread.name(number.to_string()).spawn(work).unwrap().join().unwrap();
            }
            *resident = support::anonymous_bytes();
        }
        // A row for each name, and not a table.
        assert!(resident[1] - resident[0] < NAMES * 512, "{resident:?}");
        let report = spy.close().unwrap();
        assert_eq!(report.contexts().len() as u64, NAMES);
        for context in report.contexts() {
            assert_eq!(context.thread(), Some((context.bytes() - 1).to_string().as_str()));
        }
    });
}
