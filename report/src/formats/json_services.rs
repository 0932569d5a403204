//! The time axis and the labels in a saved profile.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use stackspy_model::labels::{self, LabelSet, LabelTotals, TotalsByLabels, TotalsKey};
use stackspy_model::timeline::{self, History};
use stackspy_model::{Interner, Metric, Values};

use super::time::nanoseconds;

/// The most steps that a file may have: more than any release records, and few enough to draw at
/// once.
const MOST_STEPS: usize = 4096;

/// The metrics of a file, in the order of its lists of values.
pub(super) struct Columns(pub(super) Vec<Metric>);

impl Columns {
    pub(super) fn list(&self, values: &Values) -> Vec<u64> {
        self.0.iter().map(|&metric| values.get(metric)).collect()
    }

    pub(super) fn values(&self, list: Vec<u64>) -> Result<Values, String> {
        if list.len() != self.0.len() {
            let (values, metrics) = (list.len(), self.0.len());
            return Err(format!(
                "it is damaged: a stack has {values} values for {metrics} metrics"
            ));
        }
        Ok(self.0.iter().copied().zip(list).collect())
    }

    /// The values as a list without the zeros at its end. That is short, since the metrics of a
    /// time axis come first.
    fn short_list(&self, values: &Values) -> Vec<u64> {
        let mut list = self.list(values);
        while list.pop_if(|value| *value == 0).is_some() {}
        list
    }

    fn values_of_short(&self, mut list: Vec<u64>) -> Result<Values, String> {
        list.resize(list.len().max(self.0.len()), 0);
        self.values(list)
    }

    pub(super) fn lists(&self, history: &History) -> Vec<(usize, Vec<u64>)> {
        history.iter().map(|(step, values)| (*step, self.short_list(values))).collect()
    }

    pub(super) fn history(
        &self,
        lists: Vec<(usize, Vec<u64>)>,
        steps: usize,
    ) -> Result<History, String> {
        let entry = |(step, list)| match step < steps {
            true => Ok((step, self.values_of_short(list)?)),
            false => Err(format!("it is damaged: there is no step {step}")),
        };
        lists.into_iter().map(entry).collect()
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Timeline {
    start_ns: u64,
    peak_ns: Option<u64>,
    steps: Vec<Step>,
}

#[derive(Serialize, Deserialize)]
struct Step {
    end_ns: u64,
    resident: u64,
    lighter_stacks: Vec<u64>,
    /// The index of each set of labels, and its totals in the step.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    labels: Vec<(usize, Totals)>,
}

impl Timeline {
    pub(super) fn of(
        timeline: &timeline::Timeline,
        columns: &Columns,
        keys: &Interner<TotalsKey>,
    ) -> Self {
        let totals =
            |(key, totals): (&TotalsKey, &LabelTotals)| Some((keys.find(key)?, Totals::of(totals)));
        let step = |step: &timeline::Step| Step {
            end_ns: nanoseconds(step.time.end),
            resident: step.resident,
            lighter_stacks: columns.short_list(&step.lighter_stacks),
            labels: step.label_totals.0.iter().filter_map(totals).collect(),
        };
        Self {
            start_ns: timeline.steps.first().map_or(0, |first| nanoseconds(first.time.start)),
            peak_ns: timeline.peak_at.map(nanoseconds),
            steps: timeline.steps.iter().map(step).collect(),
        }
    }

    pub(super) fn into_model(
        self,
        columns: &Columns,
        keys: &[TotalsKey],
    ) -> Result<timeline::Timeline, String> {
        if self.steps.len() > MOST_STEPS {
            return Err(format!(
                "it has {} steps, and the limit is {MOST_STEPS}",
                self.steps.len()
            ));
        }
        let (mut steps, mut start) = (Vec::new(), Duration::from_nanos(self.start_ns));
        for Step { end_ns, resident, lighter_stacks, labels } in self.steps {
            let end = Duration::from_nanos(end_ns);
            if end < start {
                return Err("it is damaged: its steps are out of order".to_owned());
            }
            let lighter_stacks = columns.values_of_short(lighter_stacks)?;
            let mut label_totals = TotalsByLabels::default();
            for (index, totals) in labels {
                let absent = || format!("it is damaged: there is no set of labels {index}");
                label_totals
                    .0
                    .insert(keys.get(index).ok_or_else(absent)?.clone(), totals.into_model());
            }
            steps.push(timeline::Step { time: start..end, resident, lighter_stacks, label_totals });
            start = end;
        }
        Ok(timeline::Timeline { steps, peak_at: self.peak_ns.map(Duration::from_nanos) })
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Labels {
    pairs: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    outer: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    totals: Option<Totals>,
}

#[derive(Serialize, Deserialize)]
struct Totals {
    /// Nanoseconds, and how many entries took that long.
    elapsed: Vec<(u64, u64)>,
    suspended_ns: u64,
    cpu_ns: u64,
    bytes: u64,
}

impl Totals {
    fn of(LabelTotals { entries, cpu_nanoseconds, bytes }: &LabelTotals) -> Self {
        Self {
            elapsed: entries.by_elapsed.clone().into_iter().collect(),
            suspended_ns: entries.suspended,
            cpu_ns: *cpu_nanoseconds,
            bytes: *bytes,
        }
    }

    fn into_model(self) -> LabelTotals {
        let by_elapsed = self.elapsed.into_iter().collect();
        let entries = labels::Entries { by_elapsed, suspended: self.suspended_ns };
        LabelTotals { entries, cpu_nanoseconds: self.cpu_ns, bytes: self.bytes }
    }
}

impl Labels {
    pub(super) fn of(key: &TotalsKey, totals: Option<&LabelTotals>) -> Self {
        let pairs = |labels: &LabelSet| {
            labels.pairs().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
        };
        Self { pairs: pairs(&key.labels), outer: pairs(&key.outer), totals: totals.map(Totals::of) }
    }

    pub(super) fn into_model(self) -> (TotalsKey, Option<LabelTotals>) {
        let [labels, outer] = [self.pairs, self.outer].map(LabelSet::from_iter);
        (TotalsKey { labels, outer }, self.totals.map(Totals::into_model))
    }
}
