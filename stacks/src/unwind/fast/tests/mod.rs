//! Captures on arrays, against a plain walk.

mod machine;

use std::collections::HashMap;

use proptest::prelude::*;

use self::machine::{Machine, ORDINARY_FUNCTIONS, VARIABLE_SIZE, capturer, frame_of};
use crate::unwind::walked::MOST_FRAMES;
use crate::unwind::{Capturer, Memo};
use crate::{Fingerprint, Mark, RawFrame};

const WHOLE: usize = usize::MAX;

#[track_caller]
fn capture_checked(machine: &mut Machine, capturer: &mut Capturer, size: usize) -> Fingerprint {
    let ((fingerprint, captured), walked) = machine.allocate(|machine, registers| {
        (machine.capture(capturer, registers), machine.walk(registers, size))
    });
    assert_eq!(captured, walked);
    fingerprint
}

#[test]
fn an_unchanged_slot_that_the_walk_passes_is_stale() {
    let mut machine = Machine::new();
    let mut capturer = capturer(&machine, WHOLE);
    machine.call_all(&[0, 0, 1, 2]);
    let first = capture_checked(&mut machine, &mut capturer, WHOLE);
    // One large frame now lies over the return addresses of the last stack, and leaves them there.
    machine.leave(3);
    machine.call_all(&[7, 2]);
    assert_ne!(capture_checked(&mut machine, &mut capturer, WHOLE), first);
}

#[test]
fn a_frame_of_variable_size_may_move_while_its_callees_stay() {
    for size in [WHOLE, 4] {
        let mut machine = Machine::new();
        let mut capturer = capturer(&machine, size);
        let mut fingerprints = Vec::new();
        for _ in 0..3 {
            // The second stack writes only the slots that the first left unused, or the same words.
            for (callers, extra) in [(&[0][..], 12), (&[0, VARIABLE_SIZE, 7], 2)] {
                machine.leave(usize::MAX);
                machine.call_all(callers);
                machine.call(VARIABLE_SIZE, extra);
                machine.call_all(&[3, 1]);
                fingerprints.push(capture_checked(&mut machine, &mut capturer, size));
            }
        }
        assert!(fingerprints[0] != fingerprints[1] && fingerprints[..2] == fingerprints[4..]);
    }
}

#[test]
fn the_last_stack_is_not_read_after_a_move_to_another() {
    let (mut first, mut second) = (Machine::new(), Machine::new());
    let mut capturer = capturer(&first, WHOLE);
    first.call_all(&[0, 2]);
    let fingerprint = capture_checked(&mut first, &mut capturer, WHOLE);
    drop(first);
    capturer.move_to(second.bounds());
    second.call_all(&[0, 2]);
    assert_eq!(capture_checked(&mut second, &mut capturer, WHOLE), fingerprint);
}

#[test]
fn a_guest_frame_that_stays_is_placed_anew_when_the_native_frames_change() {
    let mut machine = Machine::new();
    let [mut used, mut fresh] = [(); 2].map(|()| capturer(&machine, WHOLE));
    machine.call_all(&[0, 0, 0]);
    machine.push_guest(0);
    machine.call_all(&[2]);
    capture_checked(&mut machine, &mut used, WHOLE);
    let pushed = machine.pushed.clone();
    machine.leave(usize::MAX);
    machine.call_all(&[7, 2, 2]);
    machine.pushed = pushed;
    let mut capture =
        |capturer| machine.allocate(|machine, registers| machine.capture(capturer, registers));
    assert_eq!(capture(&mut used), capture(&mut fresh));
}

#[test]
fn a_stack_beyond_the_limit_keeps_its_innermost_frames_and_a_mark() {
    let mut machine = Machine::new();
    let mut capturer = capturer(&machine, WHOLE);
    for depth in 1..=3 * MOST_FRAMES {
        machine.call(0, 0);
        // At each depth around the limit, and then in leaps.
        if depth.abs_diff(MOST_FRAMES) < 3 || depth % 500 == 0 {
            let ((_, captured), mut walked) = machine.allocate(|machine, registers| {
                (machine.capture(&mut capturer, registers), machine.walk(registers, WHOLE))
            });
            if walked.len() > MOST_FRAMES {
                walked = vec![frame_of(0); MOST_FRAMES];
                walked.push(RawFrame::mark(Mark::Cut));
            }
            assert!(captured == walked, "at depth {depth}");
        }
    }
    machine.leave(3 * MOST_FRAMES - 5);
    capture_checked(&mut machine, &mut capturer, WHOLE);
}

#[test]
fn a_repeated_sequence_of_contexts_is_recognised_under_its_stamp_only() {
    let mut machine = Machine::new();
    let mut capturer = capturer(&machine, 2);
    let mut round = |stamp| {
        [[0, 2, 1], [2, 2, 1], [4, 5, 0]].map(|calls| {
            machine.leave(usize::MAX);
            machine.call_all(&calls);
            machine.allocate(|machine, registers| {
                let recognised = capturer.recognise(registers, stamp).map(accepted_memo);
                if recognised.is_none() {
                    machine.capture(&mut capturer, registers);
                    capturer.remember(Memo { stamp, row: calls[0], ..Memo::default() });
                }
                recognised
            })
        })
    };
    assert_eq!(round(1), [None; 3]);
    round(1);
    assert_eq!(round(1), [Some(0), Some(2), Some(4)]);
    assert_eq!(round(2), [None; 3]);
}

#[derive(Clone, Copy, Debug)]
enum Action {
    Call {
        function: usize,
        extra: usize,
    },
    Leave(usize),
    PushGuest(usize),
    PopGuest,
    Allocate,
    /// An allocation whose stack is known, so that nobody asks for its frames.
    AllocateAgain,
}

fn actions(guests: u32) -> impl Strategy<Value = Vec<Action>> {
    // Few functions with like sizes, so that old slots often hold what a new stack would put there.
    let function = prop_oneof![0..ORDINARY_FUNCTIONS, Just(0), Just(VARIABLE_SIZE)];
    let action = prop_oneof![
        40 => (function, 0..4usize).prop_map(|(function, pairs)| Action::Call { function, extra: 2 * pairs }),
        20 => (1..5usize).prop_map(Action::Leave),
        20 => Just(Action::Allocate),
        10 => Just(Action::AllocateAgain),
        1 + 2 * guests => (0..2usize).prop_map(Action::PushGuest),
        1 + guests => Just(Action::PopGuest),
    ];
    prop::collection::vec(action, 0..600)
}

fn play(actions: &[Action], size: usize) {
    let mut machine = Machine::new();
    let mut capturer = capturer(&machine, size);
    let (mut stack_of, mut memos) = (HashMap::new(), Vec::new());
    for &action in actions.iter().chain(actions) {
        match action {
            Action::Call { function, extra } => machine.call(function, extra),
            Action::Leave(count) => machine.leave(count),
            Action::PushGuest(name) => machine.push_guest(name),
            Action::PopGuest => _ = machine.pushed.pop(),
            Action::AllocateAgain => machine.allocate(|machine, registers| {
                let fingerprint = capturer.capture_with_guests(registers, &machine.pushed);
                let walked = machine.walk(registers, size);
                assert_eq!(*stack_of.entry(fingerprint).or_insert_with(|| walked.clone()), walked);
            }),
            Action::Allocate => machine.allocate(|machine, registers| {
                let walked = machine.walk(registers, size);
                if machine.pushed.is_empty()
                    && let Some(memo) = capturer.recognise(registers, 1).map(accepted_memo)
                {
                    return assert_eq!(memos[memo], walked);
                }
                let (fingerprint, captured) = machine.capture(&mut capturer, registers);
                assert_eq!(captured, walked);
                assert_eq!(*stack_of.entry(fingerprint).or_insert(captured), walked);
                capturer.remember(Memo { stamp: 1, row: memos.len(), ..Memo::default() });
                memos.push(walked);
            }),
        }
    }
}

proptest! {
    #![proptest_config(crate::seeded(400))]

    #[test]
    fn every_capture_and_fingerprint_agrees_with_a_plain_walk(
        actions in prop_oneof![actions(0), actions(8)],
        size in prop_oneof![Just(WHOLE), 1..4usize],
    ) {
        play(&actions, size);
    }
}

fn accepted_memo(stack: super::Recognised) -> usize {
    let memo = stack.memo().row;
    stack.accept();
    memo
}
