//! pprof's names for the metrics of each kind of profile.

use stackspy_model::{Facts, Kind, Metric};

/// The metric, name and unit of each column of a pprof file.
pub(super) fn sample_types(kind: Kind) -> &'static [(Metric, &'static str, &'static str)] {
    const HEAP: [(Metric, &str, &str); 4] = [
        (Metric::Allocations, "alloc_objects", "count"),
        (Metric::Bytes, "alloc_space", "bytes"),
        (Metric::LiveBlocks, "inuse_objects", "count"),
        (Metric::LiveBytes, "inuse_space", "bytes"),
    ];
    const SAMPLES: (Metric, &str, &str) = (Metric::Samples, "samples", "count");
    match kind {
        Kind::Alloc => &HEAP[..2],
        Kind::Live => &HEAP,
        Kind::Cpu => &[SAMPLES, (Metric::Nanoseconds, "cpu", "nanoseconds")],
        Kind::Wall => &[SAMPLES, (Metric::Nanoseconds, "wall", "nanoseconds")],
        Kind::Async => &[
            (Metric::Tasks, "tasks", "count"),
            (Metric::Waits, "waits", "count"),
            (Metric::Nanoseconds, "suspended", "nanoseconds"),
        ],
        Kind::Trace => &[(Metric::Executions, "executions", "count")],
        Kind::Folded => &[SAMPLES],
        Kind::Pprof => &[],
    }
}

/// Whether a pprof file of the recording has a column for the metric.
pub fn has_sample_type(facts: &Facts, metric: Metric) -> bool {
    facts.kind == Kind::Pprof
        || metric == Metric::Millionths
        || sample_types(facts.kind).iter().any(|&(known, ..)| known == metric)
}

/// The metric that pprof knows by this name.
pub fn metric_of_sample_type(kind: Kind, name: &str) -> Option<Metric> {
    sample_types(kind).iter().find(|&&(_, known, _)| known == name).map(|&(metric, ..)| metric)
}
