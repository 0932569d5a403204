//! The callers beyond a context of the default size, in generated runs whose truth is known.
//!
//! Each test runs alone, since another's scope of all threads could have every stack captured whole.

use std::hint::black_box;

use stackspy::{AllocReport, AllocSpy, Limit, Metric};

use crate::support::alone;

type Caller = fn(usize) -> Vec<u8>;

const CALLERS: [(&str, Caller); 3] = [("first", first), ("second", second), ("third", third)];
const METRICS: [Metric; 3] = [Metric::Allocations, Metric::Bytes, Metric::LiveBytes];

#[inline(never)]
fn deep(depth: u32, size: usize) -> Vec<u8> {
    black_box(if depth == 0 { Vec::with_capacity(size) } else { deep(black_box(depth - 1), size) })
}

#[inline(never)]
fn first(size: usize) -> Vec<u8> {
    black_box(deep(8, size))
}

#[inline(never)]
fn second(size: usize) -> Vec<u8> {
    black_box(deep(9, size))
}

#[inline(never)]
fn third(size: usize) -> Vec<u8> {
    black_box(deep(10, size))
}

/// A stretch of a run, in which some callers take turns.
struct Phase {
    turns: Vec<usize>,
    allocations: usize,
    /// The size of each caller's blocks.
    sizes: [usize; 3],
    /// One block in this many stays alive.
    kept: usize,
}

fn phases(random: &mut fastrand::Rng) -> Vec<Phase> {
    let phase = |_| Phase {
        turns: (0..random.usize(1..5)).map(|_| random.usize(..3)).collect(),
        allocations: random.usize(120_000..160_000),
        sizes: [(); 3].map(|()| 8 << random.usize(..5)),
        kept: random.usize(1..4),
    };
    (0..4).map(phase).collect()
}

/// Runs the phases, and returns the report with each caller's true values.
fn run(phases: &[Phase], is_live: bool) -> (AllocReport, [[u64; 3]; 3]) {
    let mut kept = Vec::with_capacity(phases.iter().map(|phase| phase.allocations).sum());
    let (mut truth, spy) = ([[0; 3]; 3], AllocSpy::builder().live(is_live).start().unwrap());
    for phase in phases {
        for (at, &caller) in phase.turns.iter().cycle().take(phase.allocations).enumerate() {
            let block = CALLERS[caller].1(phase.sizes[caller]);
            truth[caller][0] += 1;
            truth[caller][1] += block.capacity() as u64;
            if is_live && at % phase.kept == 0 {
                truth[caller][2] += block.capacity() as u64;
                kept.push(block);
            }
        }
    }
    (spy.close().unwrap(), truth)
}

fn by_caller(report: &AllocReport, metric: Metric) -> [u64; 3] {
    let contexts = report.profile().clone().context_size(Limit::All).contexts();
    CALLERS.map(|(name, _)| {
        let of_caller = contexts.iter().filter(|it| crate::functions(it.frames()).contains(&name));
        of_caller.map(|context| context.value(metric)).sum()
    })
}

/// Checks the totals, and returns each error in a caller's share.
fn errors(report: &AllocReport, truth: [[u64; 3]; 3]) -> Vec<f64> {
    assert_eq!(report.contexts().len(), 1, "{report}");
    let mut errors = Vec::new();
    for (at, metric) in METRICS.into_iter().enumerate() {
        let total: u64 = truth.iter().map(|values| values[at]).sum();
        assert_eq!(report.contexts()[0].value(metric), total, "{metric:?}");
        let found = by_caller(report, metric).into_iter().zip(truth);
        errors.extend(
            found.map(|(found, truth)| (found as f64 - truth[at] as f64) / total.max(1) as f64),
        );
    }
    errors
}

#[test]
fn shares_are_true_whenever_and_in_whatever_rhythm_the_callers_work() {
    alone(|| {
        // One allocation in a thousand is drawn, of 480,000 or more, and at least a third of those stay alive.
        let tolerance = 5.0 * (0.25f64 / 160.0).sqrt();
        let mut of_first_caller = Vec::new();
        for seed in 0..8 {
            let phases = phases(&mut fastrand::Rng::with_seed(seed));
            let outer = (seed % 3 == 0).then(|| AllocSpy::builder().start().unwrap());
            let (report, truth) = run(&phases, seed % 2 == 0);
            drop(outer);
            let errors = errors(&report, truth);
            assert!(errors.iter().all(|error| error.abs() < tolerance), "seed {seed}: {errors:?}");
            of_first_caller.push(errors[phases[0].turns[0]]);
        }
        let bias = of_first_caller.iter().sum::<f64>() / 8.0;
        assert!(bias.abs() < tolerance / 8f64.sqrt(), "{of_first_caller:?}");
    });
}

#[test]
fn a_rare_context_has_its_callers_late_in_a_long_run() {
    alone(|| {
        let spy = AllocSpy::builder().start().unwrap();
        crate::churn(300_000, 8);
        (0..10).for_each(|at| drop(CALLERS[at % 2].1(8)));
        assert_eq!(by_caller(&spy.close().unwrap(), Metric::Allocations), [5, 5, 0]);
    });
}

#[test]
fn early_blocks_are_not_blamed_for_a_leak_that_no_draw_has_hit() {
    alone(|| {
        let (mut kept, spy) =
            (Vec::with_capacity(3), AllocSpy::builder().live(true).start().unwrap());
        kept.push(first(8));
        for at in 0..200_000 {
            let block = second(8);
            if at % 100_000 == 99_999 {
                kept.push(block);
            }
        }
        assert_eq!(by_caller(&spy.close().unwrap(), Metric::LiveBytes)[0], 8);
    });
}

#[test]
fn estimates_are_said_to_be_so_only_where_they_show_and_are_the_same_each_time() {
    alone(|| {
        let says_so = |text: String| text.contains("are estimates");
        let phase = |allocations| Phase { turns: vec![0, 1], allocations, sizes: [8; 3], kept: 1 };
        let [short, long, again] =
            [9_000, 50_000, 50_000].map(|count| run(&[phase(count)], false).0);
        let whole =
            |report: &AllocReport| report.profile().clone().context_size(Limit::All).to_string();
        assert!(!says_so(whole(&short)) && !says_so(long.to_string()));
        // Without the fast walker every stack is recorded whole, so nothing is estimated.
        assert_eq!(says_so(whole(&long)), crate::HAS_FAST_WALKER);
        assert_eq!(by_caller(&long, Metric::Bytes), by_caller(&again, Metric::Bytes));
    });
}
