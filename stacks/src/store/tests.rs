use std::collections::HashMap;

use proptest::prelude::*;

use super::*;

fn stack(addresses: &[usize]) -> Vec<RawFrame> {
    addresses.iter().copied().map(RawFrame::absolute).collect()
}

fn read(store: &StackStore, id: StackId) -> Vec<RawFrame> {
    store.stacks().frames(id).collect()
}

/// The `number`th of many stacks that differ in their innermost frame.
fn numbered(number: usize) -> Vec<RawFrame> {
    stack(&[100 + number, 2, 1])
}

#[test]
fn a_stack_adds_a_link_and_the_frames_that_it_does_not_share() {
    let mut store = StackStore::default();
    let mut added_words = |addresses: &[usize]| {
        let before = store.stacks.0.len();
        store.intern(&stack(addresses));
        store.stacks.0.len() - before
    };
    assert_eq!(added_words(&[4, 3, 2, 1]), 5);
    assert_eq!(added_words(&[6, 5, 2, 1]), 3);
    assert_eq!(added_words(&[7, 6, 5, 2, 1]), 1);
    assert_eq!(added_words(&[4, 3, 2, 1]), 0);
    assert_eq!(added_words(&[2, 1]), 0);
}

#[test]
fn supplied_frames_replace_the_mark_of_a_waiting_stack() {
    let mut store = StackStore::default();
    let mark = RawFrame::mark(Mark::Supplied);
    let waiting = store.intern_waiting(&stack(&[2, 1]));
    let complete = store.complete(waiting, &[vec![mark], stack(&[9, 8])].concat());
    assert_eq!(read(&store, complete), [stack(&[9, 8]), vec![mark], stack(&[2, 1])].concat());
    assert_eq!(store.complete(StackId::OVERFLOW, &[mark]), StackId::OVERFLOW);
}

#[test]
fn a_full_store_still_finds_the_stacks_that_it_has_and_no_others() {
    let mut store = StackStore::default();
    let first = store.intern(&numbered(0));
    for number in 0..MOST_STACKS {
        assert_ne!(store.intern(&numbered(number)), StackId::OVERFLOW);
    }
    assert_eq!(store.intern(&numbered(MOST_STACKS)), StackId::OVERFLOW);
    assert_eq!(store.intern(&stack(&[2, 1])), StackId::OVERFLOW);
    assert_eq!(store.intern(&numbered(0)), first);
    assert_eq!(read(&store, StackId::OVERFLOW), [RawFrame::mark(Mark::Overflow)]);
}

#[test]
fn buckets_share_their_stack_and_waiters_meet_again_when_complete() {
    let mut buckets = Buckets::default();
    let [a, b, a_again] = ["a", "b", "a"].map(|thread| buckets.intern(&numbered(0), thread));
    assert!(a == a_again && a != b && buckets.get(a).stack == buckets.get(b).stack);

    let waiting = [1, 2].map(|waiter| buckets.intern_waiting(&numbered(0), "a", waiter));
    let complete = waiting.map(|bucket| buckets.complete(bucket, NEVER_SUPPLIED));
    assert!(waiting[0] != waiting[1] && complete[0] == complete[1]);
}

proptest! {
    #![proptest_config(crate::seeded(256))]

    #[test]
    fn ids_are_equal_just_when_stacks_are(
        stacks in prop::collection::vec(prop::collection::vec(1..4usize, 0..7), 0..200)
    ) {
        let (mut store, mut ids) = (StackStore::default(), HashMap::new());
        for addresses in &stacks {
            let id = store.intern(&stack(addresses));
            prop_assert_eq!(*ids.entry(addresses).or_insert(id), id);
        }
        prop_assert_eq!(store.count, ids.len());
        for (addresses, id) in ids {
            prop_assert_eq!(read(&store, id), stack(addresses));
        }
    }
}
