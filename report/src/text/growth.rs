//! The `growth` view.

use std::cmp::Reverse;

use stackspy_model::internals::MetricInternals;
use stackspy_model::{Metric, Recording, SaturatingSum};

use super::table::Detail;
use super::{Number, Page, Row, Table, allocations, chart};
use crate::views::growth::{self, Doubt, FEWEST_STEPS, GrowingSite, Verdict};

pub(super) const CHART_WIDTH: usize = 32;

pub(super) fn write(page: &mut Page, recording: &Recording) {
    page.blank();
    if recording.steps().len() < FEWEST_STEPS {
        return page.paragraph("The time is too short to tell what keeps growing.");
    }
    // A leak may be spread over more stacks than a step keeps.
    let mut sites = growth::sites(&recording.with_lighter_stacks());
    // Verdicts are always of the bytes alive. Another metric only ranks them, and gets a column.
    let ranking = recording.presentation.metric.filter(|&metric| metric != Metric::LiveBytes);
    sites.sort_by_key(|it| Reverse(ranking.map(|metric| it.site.value(metric))));
    page.title(&format!("Growth in {}: {}", recording.facts.name, growth_summary(&sites)));
    let (shown, cut) = sites.split_at(recording.presentation.rows().min(sites.len()));
    let mut rows: Vec<Row> = shown.iter().map(|site| row(site, ranking, recording)).collect();
    if !cut.is_empty() {
        rows.push(Row::of_more(cut.len(), "site", numbers(cut, ranking)));
    }
    if !rows.is_empty() {
        let columns = ["a second", "grew", "blocks"].into_iter().chain(ranking.map(Metric::name));
        let columns = columns.map(str::to_owned).collect();
        Table { subject: "site".to_owned(), columns, rows }.write(page);
    }
}

/// The bytes a second of those sites that are known to be growing.
pub(crate) fn growth_rate(sites: &[GrowingSite]) -> u64 {
    let growing = sites.iter().filter(|it| matches!(it.growth.verdict, Verdict::Growing { .. }));
    growing.map(|it| it.growth.rate).saturating_sum()
}

pub(crate) fn growth_summary(sites: &[GrowingSite]) -> String {
    let count =
        |has: fn(Verdict) -> bool| sites.iter().filter(|it| has(it.growth.verdict)).count() as u64;
    let growing = count(|verdict| matches!(verdict, Verdict::Growing { .. }));
    let unclear = count(|verdict| matches!(verdict, Verdict::Unclear(_)));
    let mut parts = Vec::new();
    if growing > 0 {
        let (sites, rate) = (Number::counted(growing, "site"), Number::Bytes(growth_rate(sites)));
        parts.push(format!("{sites} still growing, by {rate} a second"));
    } else if unclear == 0 {
        parts.push("no site is still growing".to_owned());
    }
    if unclear > 0 {
        parts.push(format!("{} too thin to tell", Number::counted(unclear, "site")));
    }
    let others = [
        (count(|verdict| matches!(verdict, Verdict::Stopped { .. })), "stopped"),
        (count(|verdict| verdict == Verdict::UpAndDown), "up and down"),
    ];
    for (count, verdict) in others.into_iter().filter(|&(count, _)| count > 0) {
        parts.push(format!("{} {verdict}", Number::Count(count)));
    }
    parts.join("; ")
}

fn numbers(sites: &[GrowingSite], ranking: Option<Metric>) -> Vec<Number> {
    let sum = |of: &dyn Fn(&GrowingSite) -> u64| sites.iter().map(of).saturating_sum();
    let bytes = |bytes| if bytes > 0 { Number::Bytes(bytes) } else { Number::Blank };
    let mut numbers = vec![
        bytes(growth_rate(sites)),
        bytes(sum(&|it| it.growth.gained)),
        Number::Count(sum(&|it| it.blocks)),
    ];
    numbers.extend(ranking.map(|metric| Number::of(metric, sum(&|it| it.site.value(metric)))));
    numbers
}

fn row(site: &GrowingSite, ranking: Option<Metric>, recording: &Recording) -> Row {
    let mut row =
        allocations::site_row(site.telling.as_ref().unwrap_or(&site.site), Metric::LiveBytes);
    let line = chart::lines(&site.bytes, recording.steps(), CHART_WIDTH, 1).concat();
    let lead = format!("       {line:CHART_WIDTH$} {}", describe_site(site));
    row.details.push(Detail { lead, ..Detail::default() });
    let alone = std::slice::from_ref(site);
    Row { numbers: numbers(alone, ranking), weight: growth_rate(alone), ..row }
}

/// A site's verdict in words.
pub(crate) fn describe_site(site: &GrowingSite) -> String {
    let verdict = describe_verdict(site.growth.verdict);
    if site.is_freed_at_end { verdict + "; freed at the end" } else { verdict }
}

pub(super) fn describe_verdict(verdict: Verdict) -> String {
    match verdict {
        Verdict::Growing { since: None } => "keeps growing".to_owned(),
        Verdict::Growing { since: Some(time) } => {
            format!("keeps growing, since {}", Number::of_time(time))
        }
        Verdict::Unclear(Doubt::FewSamples) => "too few samples to tell".to_owned(),
        Verdict::Unclear(Doubt::FewRises(last)) => {
            format!("too few rises to tell, the last at {}", Number::of_time(last))
        }
        Verdict::Stopped { until } => format!("grew until {}", Number::of_time(until)),
        Verdict::UpAndDown => "goes up and down".to_owned(),
    }
}
