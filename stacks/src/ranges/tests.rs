use std::sync::atomic::AtomicBool;

use proptest::prelude::*;

use super::*;

fn registry<T>() -> &'static Ranges<T> {
    Box::leak(Box::new(Ranges::new()))
}

proptest! {
    #![proptest_config(crate::seeded(200))]

    #[test]
    fn an_address_is_in_the_latest_range_that_nothing_has_replaced(
        steps in prop::collection::vec((0..200usize, 0..12usize, any::<bool>()), 0..150),
    ) {
        let (ranges, mut held, mut expected) = (registry(), Vec::new(), Vec::new());
        for (number, (start, length, removes)) in steps.into_iter().enumerate() {
            let new = start..start + length;
            expected.retain(|(old, _): &(Range<usize>, _)| !new.clone().any(|at| old.contains(&at)));
            expected.push((new.clone(), number));
            held.push(ranges.insert(new, number));
            if removes {
                let removed = held.swap_remove(start % held.len()).entry().value;
                expected.retain(|&(_, number)| number != removed);
            }
        }
        let reader = RangeReader::new();
        for address in 0..220 {
            let holder = expected.iter().find(|(range, _)| range.contains(&address));
            let found = ranges.find(address, &reader);
            prop_assert_eq!(found.map(|entry| entry.value), holder.map(|&(_, number)| number));
        }
    }
}

#[test]
fn a_reader_finds_what_stays_and_never_holds_what_is_freed() {
    struct Alive(AtomicBool);

    impl Drop for Alive {
        fn drop(&mut self) {
            self.0.store(false, Relaxed);
        }
    }
    let (ranges, is_done) = (registry(), AtomicBool::new(false));
    let insert = |at: usize| ranges.insert(at..at + 1, Alive(AtomicBool::new(true)));
    let _staying: Vec<_> = (0..64).step_by(2).map(insert).collect();
    std::thread::scope(|threads| {
        threads.spawn(|| {
            (0..20_000).for_each(|round| drop(insert((round * 2 + 1) % 64)));
            is_done.store(true, Relaxed);
        });
        while !is_done.load(Relaxed) {
            for address in 0..64 {
                let reader = RangeReader::new();
                let found = ranges.find(address, &reader);
                assert!(found.map_or(address % 2 == 1, |entry| entry.value.0.load(Relaxed)));
            }
            // Preempted as a reader, this thread would hold up each removal for a whole time slice.
            std::thread::yield_now();
        }
    });
}

#[test]
fn a_search_takes_few_steps_whatever_the_order_of_addresses() {
    const COUNT: usize = 100_000;
    for stride in [1, 4, 7919] {
        let mut heights = vec![0; COUNT];
        for insertion in 0..COUNT {
            let position = insertion * stride;
            heights[(position + position / COUNT) % COUNT] = height(insertion as u64 + 1);
        }
        // A search passes the entries of one level that lie between two of a higher one.
        for level in 1..LEVELS {
            let between = heights.split(|&height| height > level);
            let passed = between.map(|run| run.iter().filter(|&&height| height == level).count());
            assert!(passed.max() < Some(60), "at level {level} with stride {stride}");
        }
    }
}
