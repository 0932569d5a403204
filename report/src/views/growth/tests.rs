//! Verdicts on generated histories whose truth is known. Each step takes a second.

use std::ops::Range;

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use stackspy_model::timeline::Timeline;
use stackspy_model::{Kind, View};

use super::*;
use crate::examples::recording_of;

const HISTORIES: usize = 300;

struct History {
    random: TestRng,
    bytes: Vec<u64>,
}

impl History {
    fn pick(&mut self, range: Range<usize>) -> usize {
        range.start + self.random.next_u64() as usize % range.len()
    }

    fn steps(&self) -> usize {
        self.bytes.len()
    }

    fn add(&mut self, bytes_at: impl Fn(usize) -> usize) {
        self.bytes.iter_mut().enumerate().for_each(|(step, bytes)| *bytes += bytes_at(step) as u64);
    }

    /// Adds what requests in flight hold.
    fn add_noise(&mut self, most: usize) {
        for step in 0..self.steps() {
            self.bytes[step] += self.pick(0..most + 1) as u64;
        }
    }

    fn add_spikes(&mut self, bytes: usize) {
        let (period, length) = (self.pick(5..30), self.pick(1..4));
        self.add(|step| if (step + length) % period < length { bytes } else { 0 });
    }

    fn judge(&self, samples: Option<f64>) -> Growth {
        let time = |step| Duration::from_secs(step)..Duration::from_secs(step + 1);
        let step = |step| Step { time: time(step), ..Step::default() };
        of(&self.bytes, &Vec::from_iter((0..self.steps() as u64).map(step)), samples)
    }
}

/// Runs `is_right` on empty histories, and requires at most so many wrong verdicts.
#[track_caller]
fn check(most_wrong: usize, is_right: impl Fn(&mut History) -> bool) {
    let random = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    let (mut history, mut wrong) = (History { random, bytes: Vec::new() }, Vec::new());
    for _ in 0..HISTORIES {
        history.bytes = vec![0; history.pick(64..128)];
        if !is_right(&mut history) {
            wrong.push(format!("{:?} for {:?}", history.judge(None), history.bytes));
        }
    }
    assert!(wrong.len() <= most_wrong, "{} wrong, such as {}", wrong.len(), wrong[0]);
}

fn is_growing(growth: &Growth) -> bool {
    matches!(growth.verdict, Verdict::Growing { .. })
}

fn is_cleared(growth: &Growth) -> bool {
    matches!(growth.verdict, Verdict::Stopped { .. } | Verdict::UpAndDown)
}

#[test]
fn a_leak_has_its_rate_and_its_start_whenever_it_began() {
    check(0, |history| {
        let (start, rate) = (history.pick(8..history.steps() - 4), history.pick(1..100_000));
        let before = history.pick(0..1_000_000);
        history.add(|step| before + rate * (step + 1).saturating_sub(start));
        let Growth { verdict, rate: found, .. } = history.judge(None);
        let since = Some(Duration::from_secs(start as u64));
        (verdict, found) == (Verdict::Growing { since }, rate as u64)
    });
}

#[test]
fn a_leak_shows_through_noise_and_spikes_and_after_a_cache_has_filled() {
    check(0, |history| {
        let start = history.pick(0..history.steps() / 2);
        history.add(|step| 1000 * step.saturating_sub(start));
        match history.pick(0..3) {
            0 => history.add_noise(3000),
            1 => history.add_spikes(10_000_000),
            _ => history.add(|step| 100_000 * step.min(10)),
        }
        let growth = history.judge(None);
        is_growing(&growth) && (750..1250).contains(&growth.rate)
    });
}

#[test]
fn a_leak_in_bursts_and_a_vector_that_doubles_keep_growing() {
    check(0, |history| {
        let (period, length) = (history.pick(6..15), history.pick(1..5));
        match history.pick(0..2) {
            0 => history.add(|step| 1000 * (step / period * length + (step % period).min(length))),
            _ => history.add(|step| (1000 * length * (step + 1)).next_power_of_two()),
        }
        is_growing(&history.judge(None))
    });
}

#[test]
fn a_cache_that_has_filled_has_stopped() {
    check(0, |history| {
        let full_at = history.pick(1..history.steps() * 2 / 3);
        match history.pick(0..2) {
            0 => history.add(|step| 1_000_000 * step.min(full_at) / full_at),
            _ => {
                history.add(|step| (1e6 * -(-4.0 * step as f64 / full_at as f64).exp_m1()) as usize)
            }
        }
        match history.pick(0..3) {
            0 => history.add_noise(10_000),
            1 => history.add_spikes(500_000),
            _ => {}
        }
        let Growth { verdict, gained, .. } = history.judge(None);
        let is_early = |until: Duration| until.as_secs() <= full_at as u64 + 1;
        matches!(verdict, Verdict::Stopped { until } if is_early(until))
            && (950_000..1_050_000).contains(&gained)
    });
}

#[test]
fn a_sawtooth_goes_up_and_down_wherever_it_ends() {
    check(0, |history| {
        let period = history.pick(2..history.steps() / 2);
        let heights = Vec::from_iter((0..history.steps()).map(|_| history.pick(800..1200)));
        history.add(|step| heights[step / period] * (step % period));
        history.add_noise(100);
        // A tooth that ends higher than all before may be the start of a leak.
        let is_highest = history.bytes.iter().max() == history.bytes.last();
        is_highest || history.judge(None).verdict == Verdict::UpAndDown
    });
}

#[test]
fn noise_never_keeps_growing() {
    check(0, |history| {
        let level = history.pick(0..10_000);
        history.add(|_| level);
        history.add_noise(5000);
        !is_growing(&history.judge(None))
    });
}

#[test]
fn a_rise_at_the_very_end_is_not_cleared() {
    check(0, |history| {
        let start = history.steps() - history.pick(1..4);
        history.add(|step| 1000 + (step + 1).saturating_sub(start) * 1_000_000);
        let growth = history.judge(None);
        matches!(growth.verdict, Verdict::Unclear(Doubt::FewRises(_))) && growth.gained > 1_000_000
    });
}

/// Spreads the samples of a steady leak over the first steps, and judges it.
fn sampled(history: &mut History, samples: usize, steps: usize) -> Growth {
    for _ in 0..samples {
        let at = history.pick(0..steps);
        history.add(|step| if step >= at { 512 << 10 } else { 0 });
    }
    history.judge(Some(samples as f64))
}

#[test]
fn a_sampled_leak_is_growing_with_many_samples_and_unclear_with_few() {
    check(0, |history| is_growing(&sampled(history, 300, history.steps())));
    // By chance, one leak in 200 looks as if it had stopped. This allows four deviations more.
    check(6, |history| {
        let samples = history.pick(2..12);
        sampled(history, samples, history.steps()).verdict == Verdict::Unclear(Doubt::FewSamples)
    });
    check(6, |history| {
        let samples = history.pick(12..60);
        !is_cleared(&sampled(history, samples, history.steps()))
    });
    check(0, |history| is_cleared(&sampled(history, 40, history.steps() / 3)));
}

#[test]
fn large_blocks_count_as_exact_and_small_ones_by_their_bytes() {
    assert_eq!(samples_in(40 << 20, 1, 512 << 10), None);
    assert_eq!(samples_in(5 << 19, 5 << 13, 512 << 10).map(f64::round), Some(5.0));
}

#[test]
fn where_a_cache_and_a_leak_share_a_site_the_leaks_caller_is_named() {
    let stacks = ["app::cache json::parse json::string", "app::leak json::parse json::string"];
    let mut recording = recording_of(Kind::Live, stacks.map(|stack| (stack, 1)));
    let second = Duration::from_secs(1);
    let steps = (0..40).map(|at| Step { time: second * at..second * (at + 1), ..Step::default() });
    recording.timeline = Some(Timeline { steps: steps.collect(), peak_at: None });
    for (sample, (base, rate)) in recording.samples.iter_mut().zip([(1 << 20, 0), (0, 1000)]) {
        let at = |step: usize| Values::from_iter([(Metric::LiveBytes, base + rate * step as u64)]);
        (sample.values, sample.history) = (at(39), (0..40).map(|step| (step, at(step))).collect());
    }
    recording.presentation.views.push(View::Growth);
    let printed = crate::text::render(&recording, false);
    assert!(printed.contains("   for *app::leak  src/main.rs:7\n"), "{printed}");
}

#[test]
fn a_leak_in_stacks_that_are_too_light_to_be_kept_is_no_all_clear() {
    let mut recording = recording_of(Kind::Live, [("app::main", 1)]);
    let step = |at: u64| Step {
        time: Duration::from_secs(at)..Duration::from_secs(at + 1),
        lighter_stacks: Values::from_iter([(Metric::LiveBytes, 1024 * at)]),
        ..Step::default()
    };
    recording.timeline = Some(Timeline { steps: (0..40).map(step).collect(), peak_at: None });
    recording.presentation.views.push(View::Growth);
    let printed = crate::text::render(&recording, false);
    assert!(printed.contains("1 site still growing, by 1.0 KiB a second"), "{printed}");
    assert!(printed.contains("in [lighter stacks]"), "{printed}");
}

/// The growth view of one site with this history.
fn printed(bytes: &[u64]) -> String {
    let mut recording = recording_of(Kind::Live, [("app::main", 1)]);
    let time = |step| Duration::from_secs(step)..Duration::from_secs(step + 1);
    let steps = (0..bytes.len() as u64).map(|step| Step { time: time(step), ..Step::default() });
    recording.timeline = Some(Timeline { steps: steps.collect(), peak_at: None });
    let alive = |&bytes: &u64| Values::from_iter([(Metric::LiveBytes, bytes)]);
    recording.samples[0].history = bytes.iter().map(alive).enumerate().collect();
    recording.presentation.views.push(View::Growth);
    crate::text::render(&recording, false)
}

#[test]
fn a_leak_that_a_slow_exit_frees_is_no_all_clear_and_a_late_spike_is_no_leak() {
    check(0, |history| {
        let (steps, exit_steps) = (history.steps(), history.pick(1..history.steps() / 8));
        let (exit, freeing_steps) = (steps - exit_steps, history.pick(1..exit_steps + 1));
        let left = |step: usize| (exit + freeing_steps - 1).saturating_sub(step);
        history.add(|step| {
            1024 * if step < exit { step } else { (exit - 1) * left(step) / freeing_steps }
        });
        let text = printed(&history.bytes);
        text.contains("1 site still growing, by 1.0 KiB a second")
            && text.contains("freed at the end")
    });
    check(0, |history| {
        let spike = history.steps() - history.pick(3..history.steps() / 8);
        history.add(|step| if step == spike { 1 << 30 } else { 1024 });
        printed(&history.bytes).contains("no site is still growing; 1 up and down")
    });
}

/// Judges a site by its bytes at each millisecond, in steps of a second and a shorter last one.
fn judge_until(milliseconds: u64, bytes_at: impl Fn(u64) -> u64) -> Growth {
    let starts = (0..milliseconds).step_by(1000);
    let times = Vec::from_iter(starts.map(|start| start..milliseconds.min(start + 1000)));
    let step = |time: &Range<u64>| Step {
        time: Duration::from_millis(time.start)..Duration::from_millis(time.end),
        ..Step::default()
    };
    let bytes = Vec::from_iter(times.iter().map(|time| bytes_at(time.end)));
    of(&bytes, &Vec::from_iter(times.iter().map(step)), None)
}

#[test]
fn a_short_last_step_neither_clears_a_leak_nor_accuses_a_cache() {
    for end in (4001..40_000).step_by(100) {
        for interval in [1, 50] {
            let leak = judge_until(end, |time| time / interval);
            assert!(!is_cleared(&leak) && (is_growing(&leak) || end < 6000), "{leak:?} at {end}");
        }
        let cache = judge_until(end, |time| time.min(end / 3));
        assert!(!is_growing(&cache), "{cache:?} at {end}");
    }
}
