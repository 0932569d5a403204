//! Random sequences of allocating, resizing, freeing, opening and closing, against a simple model.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use stackspy::{AllocSpy, unrecorded};

const SLOTS: usize = 6;
const SCOPES: usize = 3;

#[derive(Clone, Copy, Debug)]
enum Step {
    /// Allocates if the slot is empty, and else resizes.
    Size {
        slot: usize,
        size: usize,
    },
    Free {
        slot: usize,
    },
    /// Opens if the scope is closed, and else closes.
    Toggle {
        scope: usize,
    },
}

#[derive(Default)]
struct Model {
    allocations: u64,
    bytes: u64,
    frees: u64,
    peak: u64,
    alive: BTreeMap<usize, u64>,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![
        4 => (0..SLOTS, 1..5000usize).prop_map(|(slot, size)| Step::Size { slot, size }),
        2 => (0..SLOTS).prop_map(|slot| Step::Free { slot }),
        1 => (0..SCOPES).prop_map(|scope| Step::Toggle { scope }),
    ];
    prop::collection::vec(step, 0..80)
}

fn play(steps: &[Step]) {
    let mut blocks: [Vec<u8>; SLOTS] = Default::default();
    let mut scopes: [Option<(AllocSpy, Model)>; SCOPES] = Default::default();
    for &step in steps {
        let models = scopes.iter_mut().flatten().map(|(_, model)| model);
        match step {
            Step::Size { slot, size } if size != blocks[slot].capacity() => {
                blocks[slot].shrink_to(size);
                std::hint::black_box(&mut blocks[slot]).reserve_exact(size);
                for model in models {
                    unrecorded(|| model.alive.insert(slot, size as u64));
                    model.allocations += 1;
                    model.bytes += size as u64;
                    model.peak = model.peak.max(model.alive.values().sum());
                }
            }
            Step::Free { slot } if blocks[slot].capacity() > 0 => {
                blocks[slot] = Vec::new();
                for model in models {
                    unrecorded(|| model.alive.remove(&slot));
                    model.frees += 1;
                }
            }
            Step::Toggle { scope } => match scopes[scope].take() {
                Some((spy, model)) => unrecorded(|| compare(spy, model)),
                None => {
                    let builder = AllocSpy::builder().live(scope > 0).context_size(scope + 1);
                    scopes[scope] = Some((builder.start().unwrap(), Model::default()));
                }
            },
            Step::Size { .. } | Step::Free { .. } => {}
        }
    }
    unrecorded(|| scopes.into_iter().flatten().for_each(|(spy, model)| compare(spy, model)));
}

fn compare(spy: AllocSpy, model: Model) {
    let report = spy.close().unwrap();
    assert_eq!((report.allocations(), report.bytes()), (model.allocations, model.bytes));
    assert_eq!(report.frees(), model.frees);
    if let Some(live) = report.peak_bytes().zip(report.live_bytes()) {
        assert_eq!(live, (model.peak, model.alive.values().sum()));
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(3),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn reports_agree_with_the_model(steps in steps()) {
        play(&steps);
    }
}
