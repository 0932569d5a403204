//! The `blocked` view.

use stackspy_model::internals::MetricInternals;
use stackspy_model::{Metric, SaturatingSum, WaitKind};

use super::table::Detail;
use super::{Number, Page, Row, Table};
use crate::views::blocked::{self, Blocked};
use crate::views::selector::{Certainty, Selector};

pub(crate) fn wait_name(kind: WaitKind) -> &'static str {
    match kind {
        WaitKind::Lock => "lock",
        WaitKind::Io => "I/O",
        WaitKind::Sleep => "sleep",
        WaitKind::Other => "other",
        WaitKind::Semaphore => "semaphore",
        WaitKind::Channel => "channel",
        WaitKind::Event => "event",
        WaitKind::Timer => "timer",
        WaitKind::Task => "task",
        WaitKind::Worker => "worker",
        WaitKind::FirstPoll => "first poll",
    }
}

pub(super) fn write(page: &mut Page, selector: &Selector) {
    let Blocked { places, idle } = blocked::of(selector);
    let metric = selector.recording.metric();
    let number = |weight| Number::of(metric, weight);
    let times = places.iter().map(|(_, _, place)| place.weight);
    let whole = times.clone().saturating_sum();
    page.blank();
    page.title(&format!(
        "Blocked in {}: {}, {} in all",
        selector.recording.facts.name,
        Number::counted(places.len() as u64, "place"),
        number(whole)
    ));
    let numbers = |time| vec![number(time), Number::Share(time, whole)];
    let limit = selector.recording.presentation.rows();
    let mut rows = Vec::new();
    for (kind, frame, place) in places.iter().take(limit) {
        let time = place.weight;
        let callees = Detail::of_callees("      ", &place.callees, time);
        let caller = Detail::of_callers(
            "         from ",
            place.callers.iter().copied(),
            time,
            Certainty::Exact,
        );
        rows.push(Row {
            lead: format!("{:6}", wait_name(*kind)),
            frame: Some(selector.recording.frame(*frame).clone()),
            numbers: numbers(time),
            weight: time,
            details: callees.into_iter().chain(caller).collect(),
            above: None,
        });
    }
    if let Some(more @ 1..) = places.len().checked_sub(limit) {
        rows.push(Row::of_more(more, "place", numbers(times.skip(limit).saturating_sum())));
    }
    if !rows.is_empty() {
        let columns = vec![metric.title().to_lowercase(), "share".to_owned()];
        Table { subject: "wait  place".to_owned(), columns, rows }.write(page);
    }
    if idle > 0 {
        page.paragraph(&format!(
            "Idle threads waited {} for work; the histogram view has them.",
            if metric == Metric::Samples {
                Number::counted(idle, "sample")
            } else {
                number(idle).to_string()
            }
        ));
    }
}
