//! The `polls` view.

use stackspy_model::polls::{LONG_POLL, PollTimes};
use stackspy_model::{Recording, WaitKind};

use super::names::heaviest_caller;
use crate::text::blocked::wait_name;
use crate::text::table::Detail;
use crate::text::{Number, Row, Section, Table};
use crate::views::futures::places::Places;
use crate::views::futures::polls::{self, PollPlace, heaviest};
use crate::views::selector::{Certainty, Selector};

fn sum_of(found: &[PollPlace]) -> PollTimes {
    let mut all = PollTimes::default();
    found.iter().for_each(|place| all.add(&place.times));
    all
}

fn over_limit() -> String {
    format!("over {} ms", LONG_POLL.as_millis())
}

/// A note on the long polls, for a report that does not show them.
pub(crate) fn hint(recording: &Recording) -> Option<String> {
    recording.polls.as_ref().filter(|polls| !polls.long.is_empty())?;
    let all = sum_of(&polls::of(&Places::new(&Selector::for_text(recording))));
    (all.count > 0).then(|| {
        format!(
            "{} of futures took {}, the longest {}. The polls view has them.",
            Number::counted(all.count, "poll"),
            over_limit(),
            Number::Nanoseconds(all.longest_ns)
        )
    })
}

fn numbers(times: &PollTimes) -> Vec<Number> {
    vec![
        Number::Nanoseconds(times.longest_ns),
        Number::Count(times.count),
        Number::Nanoseconds(times.total_ns),
        if times.delay_ns > 0 { Number::Nanoseconds(times.delay_ns) } else { Number::Blank },
    ]
}

fn row(place: &PollPlace, places: &Places) -> Row {
    let times = &place.times;
    let mut details = Vec::from_iter(Detail::of_callees("  ", &place.callees, times.total_ns));
    details.extend(heaviest_caller(&place.callers, times.total_ns, places));
    if let Some(labels) = heaviest(&place.labels).filter(|labels| !labels.is_empty()) {
        let pairs = Vec::from_iter(labels.pairs().map(|(key, value)| format!("{key}={value}")));
        let others = place.labels.len() - 1;
        let tail =
            Detail::tail_of_share(place.labels[labels], times.total_ns, others, Certainty::Exact);
        details.push(Detail {
            lead: format!("    under {}{tail}", pairs.join(", ")),
            ..Detail::default()
        });
    }
    if times.unfinished > 0 {
        let lead = format!("    {} had not returned", Number::counted(times.unfinished, "poll"));
        details.push(Detail { lead, ..Detail::default() });
    }
    Row {
        lead: match place.wait {
            None => "computing in ".to_owned(),
            Some(WaitKind::Other) => "blocked in ".to_owned(),
            Some(kind) => format!("blocked on {} in ", wait_name(kind)),
        },
        frame: places.entry(heaviest(&place.lines).copied()),
        numbers: numbers(times),
        weight: times.longest_ns,
        details,
        above: None,
    }
}

pub(super) fn section(places: &Places, limit: usize) -> Section {
    let (recording, found) = (places.recording(), polls::of(places));
    let (all, name) = (sum_of(&found), &recording.facts.name);
    let counts = recording.polls.as_ref().and_then(|polls| polls.counts);
    let of_all = counts.map(|it| format!(" of {}", Number::Count(it.timed))).unwrap_or_default();
    let title = match all {
        PollTimes { count: 0, .. } => {
            format!(
                "Polls in {name}: none{of_all} was seen to compute or block for {}",
                over_limit()
            )
        }
        PollTimes { count, delay_ns: 0, .. } => {
            format!("Polls in {name}: {}{of_all} took {}", Number::Count(count), over_limit())
        }
        PollTimes { count, delay_ns, .. } => format!(
            "Polls in {name}: {}{of_all} took {}, and kept wrapped futures waiting for up to {}",
            Number::Count(count),
            over_limit(),
            Number::Nanoseconds(delay_ns)
        ),
    };
    let (shown, cut) = found.split_at(limit.min(found.len()));
    let mut rows = Vec::from_iter(shown.iter().map(|place| row(place, places)));
    if !cut.is_empty() {
        rows.push(Row::of_more(cut.len(), "place", numbers(&sum_of(cut))));
    }
    let columns = ["longest", "polls", "in all", "others waited"].map(str::to_owned).to_vec();
    let table = Table { subject: "poll".to_owned(), columns, rows };
    let mut closing = Vec::new();
    if all.count > 0 {
        closing.push(format!(
            "They held their threads for {}. For {} of that, no other poll began on any thread.",
            Number::Nanoseconds(all.total_ns),
            Number::Share(all.alone_ns, all.total_ns).within(4)
        ));
    }
    if let Some(preempted @ 1..) = counts.map(|counts| counts.preempted) {
        closing.push(format!(
            "{} took that long while the thread, or stackspy's, had no processor.",
            Number::counted(preempted, "other poll")
        ));
    }
    Section { title, table: table.without_blank_columns(), closing }
}
