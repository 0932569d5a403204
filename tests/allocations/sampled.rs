//! Sampled mode: its estimates agree with the truth, within what the sample count allows.

use std::hint::black_box;

use stackspy::{AllocSpy, Metric, measure};

use crate::support::assert_has;
use crate::{churn, totals};

/// Six standard deviations, for `count` blocks that are each hit with the sampler's chance.
#[track_caller]
fn assert_estimates(estimate: u64, unit: u64, count: u64, size: u64, mean: u64) {
    let chance = 1.0 - (-(size as f64) / mean as f64).exp();
    let deviation = unit as f64 * (count as f64 * (1.0 - chance) / chance).sqrt();
    let error = estimate.abs_diff(count * unit) as f64;
    assert!(error <= 6.0 * deviation + 1.0, "{estimate} for {}", count * unit);
}

#[test]
fn large_and_tiny_blocks_at_one_site_are_both_estimated() {
    const MEAN: u64 = 128 << 10;
    let spy = AllocSpy::builder().sample_every(MEAN).live(true).start().unwrap();
    for _ in 0..2000 {
        for (count, size) in [(1, 256 << 10), (2000, 16)] {
            churn(count, size);
        }
    }
    let report = spy.close().unwrap();
    assert_estimates(report.total(Metric::SizeTo1MiB), 1, 2000, 256 << 10, MEAN);
    assert_estimates(report.total(Metric::SizeTo16), 1, 4_000_000, 16, MEAN);
    let [large, tiny] = [Metric::SizeTo1MiB, Metric::SizeTo16].map(|class| report.total(class));
    let bytes = large * (256 << 10) + tiny * 16;
    assert!(report.bytes().abs_diff(bytes) < bytes / 500);
    assert_eq!(report.live_bytes(), Some(0));
    assert!(report.is_estimate());
    assert_has(&report.to_string(), "Estimates, from one sample in about 128.0 KiB");
}

#[test]
fn the_live_heap_is_estimated_too() {
    let mut blocks = Vec::with_capacity(100_000);
    let spy = AllocSpy::builder().sample_every(4096).live(true).start().unwrap();
    blocks.extend((0..100_000).map(|_| black_box(Box::new([0u8; 100]))));
    blocks.truncate(40_000);
    let report = spy.close().unwrap();
    assert_estimates(report.peak_bytes().unwrap(), 100, 100_000, 100, 4096);
    assert_estimates(report.live_bytes().unwrap(), 100, 40_000, 100, 4096);
}

#[test]
fn exact_scopes_and_unrecorded_stretches_inside_cause_no_bias() {
    let spy = AllocSpy::builder().sample_every(2048).start().unwrap();
    for _ in 0..2000 {
        stackspy::unrecorded(|| churn(100, 64));
        churn(10, 64);
        assert_eq!(totals(&measure(|| churn(10, 64)).1), (10, 640));
    }
    assert_estimates(spy.close().unwrap().bytes(), 64, 40_000, 64, 2048);
}
