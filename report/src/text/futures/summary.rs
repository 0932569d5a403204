//! The heading's line on a recording of wrapped futures.

use stackspy_model::{Kind, Metric, Recording, SaturatingSum};

use crate::text::Number;

const NOTHING_WRAPPED: &str = "No future was wrapped, so no await is known. Add one line: \
    `.layer(stackspy::RequestLayer::new(…))` to a tower or axum service, with stackspy's feature `tower`, \
    or `stackspy::wrap(…)` around a future, as in `tokio::spawn(stackspy::wrap(task))`.";

/// The totals, or else the line to add. It is `None` for a recording of any other kind.
pub(crate) fn of(recording: &Recording) -> Option<String> {
    let (facts, totals) = (&recording.facts, recording.totals());
    (facts.kind == Kind::Async).then(|| {
        if recording.samples.is_empty() && facts.range.is_none() {
            return NOTHING_WRAPPED.to_owned();
        }
        let classes = recording.latencies.classes.iter();
        let ended = match classes.map(|class| class.count).saturating_sum() {
            0 => String::new(),
            count => format!("{} ended, and ", Number::Count(count)),
        };
        format!(
            "{} suspended in {}, within {}. Of the wrapped futures, {ended}{} still alive",
            Number::Nanoseconds(totals.get(Metric::Nanoseconds)),
            Number::counted(totals.get(Metric::Waits), "wait"),
            Number::of_time(facts.duration),
            Number::Count(totals.get(Metric::Tasks)),
        )
    })
}
