//! What can be chosen after recording, on the command line or in the query of a request.

mod effects;

use std::num::NonZeroU64;
use std::time::Duration;

use stackspy_model::internals::MetricInternals;
use stackspy_model::{CutError, Kind, Limit, Metric, Presentation, Recording, Selection, View};
use stackspy_report::parse;
use stackspy_report::text::{self, Number};

pub use self::effects::Output;
use crate::variables::Environment;

/// How to show a recording, and which part of it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Choices {
    /// The visible frames in an allocation context.
    pub context_size: Option<Limit>,
    /// Lists of the path prefixes of frames to drop.
    pub exclude: Vec<String>,
    /// Lists of the path prefixes of the only frames that count.
    pub focus: Vec<String>,
    /// The views to show.
    pub view: Vec<View>,
    /// The rows in each histogram.
    pub limit: Option<Limit>,
    /// Whether to charge everything to the user's nearest frame.
    pub mine: bool,
    /// What to rank by.
    pub metric: Option<MetricName>,
    /// Whether to split the report by thread.
    pub by_thread: bool,
    /// The key of the label to split the report by.
    pub by_label: Option<String>,
    /// The labels of the only work to keep.
    pub label: Vec<(String, String)>,
    /// The start of the time to keep.
    pub from: Option<Duration>,
    /// The end of the time to keep.
    pub to: Option<Duration>,
    /// Whether to leave source code out of a page.
    pub no_source: bool,
    /// The iterations of a benchmark to divide the report by.
    pub iterations: Option<NonZeroU64>,
}

/// A metric of ours, or a column of a pprof file. Only a recording tells which.
#[derive(Clone, Debug, PartialEq)]
pub struct MetricName(pub String);

impl MetricName {
    fn choose_in(&self, recording: &mut Recording) -> Result<(), String> {
        let (name, facts) = (self.0.trim(), &recording.facts);
        if facts.kind == Kind::Pprof {
            let index = facts.columns.all.iter().position(|it| it.name.eq_ignore_ascii_case(name));
            let absent =
                || format!("{} has no column {name}, but {}", facts.name, facts.columns.list());
            recording.choose_column(index.ok_or_else(absent)?);
            return Ok(());
        }
        let metric = match stackspy_report::metric_of_sample_type(facts.kind, name) {
            Some(metric) => metric,
            None => {
                parse::metric(name).map_err(|accepted| format!("the metric must be {accepted}"))?
            }
        };
        if !facts.kind.records(metric) {
            return Err(format!(
                "a profile of kind {} has no {}",
                facts.kind.name(),
                metric.name()
            ));
        }
        if !text::knows(recording, metric) {
            return Err(format!(
                "{} has not been measured in this profile, or in this part of it",
                metric.name()
            ));
        }
        if metric == Metric::Millionths {
            recording.add_decimals();
        }
        recording.presentation.metric = Some(metric);
        Ok(())
    }
}

/// Stores a value, or says what would have been accepted.
type Reader = fn(&mut Choices, &str) -> Result<(), String>;

const CHOICES: [(&str, Reader); 14] = [
    ("context-size", |c, v| parse::context_size(v).map(|v| c.context_size = Some(v))),
    ("exclude", |c, v| given(v).map(|v| c.exclude.push(v))),
    ("focus", |c, v| given(v).map(|v| c.focus.push(v))),
    ("view", |c, v| given(v).and_then(|v| parse::views(&v)).map(|v| c.view.extend(v))),
    ("limit", |c, v| parse::limit(v).map(|v| c.limit = Some(v))),
    ("mine", |c, v| flag(v).map(|v| c.mine = v)),
    ("metric", |c, v| given(v).map(|v| c.metric = Some(MetricName(v)))),
    ("by-thread", |c, v| flag(v).map(|v| c.by_thread = v)),
    ("by-label", |c, v| given(v).map(|v| c.by_label = Some(v))),
    ("label", |c, v| parse::label(v).map(|v| c.label.push(v))),
    ("from", |c, v| parse::duration(v).map(|v| c.from = Some(v))),
    ("to", |c, v| parse::duration(v).map(|v| c.to = Some(v))),
    ("no-source", |c, v| flag(v).map(|v| c.no_source = v)),
    ("iterations", |c, v| parse::positive(v).map(|v| c.iterations = NonZeroU64::new(v as u64))),
];

fn given(value: &str) -> Result<String, String> {
    if value.is_empty() { Err("a value".to_owned()) } else { Ok(value.to_owned()) }
}

/// A flag is on if it is only named.
fn flag(value: &str) -> Result<bool, String> {
    if value.is_empty() { Ok(true) } else { parse::switch(value) }
}

impl Choices {
    /// Makes the choice that the command's option of this name does.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), String> {
        let name = name.replace('_', "-");
        let Some((_, read)) = CHOICES.iter().find(|(known, _)| *known == name) else {
            let names = CHOICES.map(|(known, _)| known).join(", ");
            return Err(format!("there is no such option. There are {names}"));
        };
        read(self, value.trim()).map_err(|accepted| format!("expected {accepted}"))
    }

    /// Keeps the labels and the range of time that were asked for. Merging must come afterwards.
    pub fn select(&self, recording: &mut Recording) -> Result<(), String> {
        // The cut comes first, since the peak of a range is that of the whole heap.
        self.cut(recording)?;
        for (key, value) in &self.label {
            recording.retain_labels(|labels| labels.get(key) == Some(value));
            recording.facts.name += &format!(" with {key}={value}");
        }
        Ok(())
    }

    fn cut(&self, recording: &mut Recording) -> Result<(), String> {
        let range = self.from.unwrap_or_default()..self.to.unwrap_or(Duration::MAX);
        if range.is_empty() {
            return Err("--from must be earlier than --to".to_owned());
        }
        if self.from.or(self.to).is_none() {
            return Ok(());
        }
        recording.cut(range).map_err(|error| match error {
            CutError::NoTimeAxis => "it has no time axis".to_owned(),
            CutError::Outside(whole) => {
                let [start, end] = [whole.start, whole.end].map(Number::of_time);
                format!("it runs from {start} to {end}, and the range lies outside that")
            }
        })
    }

    /// Like [`apply`](Self::apply), for recordings of several kinds. The metric need suit only one.
    pub fn apply_to_each(
        &self,
        recordings: Vec<Recording>,
        environment: &Environment,
    ) -> Result<Vec<Recording>, String> {
        let others = Self { metric: None, ..self.clone() };
        let applied = recordings.into_iter().map(|recording| others.apply(recording, environment));
        let mut recordings = applied.collect::<Result<Vec<_>, _>>()?;
        if let Some(name) = &self.metric {
            let outcomes = Vec::from_iter(recordings.iter_mut().map(|it| name.choose_in(it)));
            outcomes.into_iter().reduce(Result::or).transpose()?;
        }
        Ok(recordings)
    }

    /// Gives the recording these choices. They win over the `STACKSPY_*` variables, and those over
    /// the recording's own settings.
    pub fn apply(
        &self,
        mut recording: Recording,
        environment: &Environment,
    ) -> Result<Recording, String> {
        let mut selection = Selection {
            context_size: self.context_size,
            mine: self.mine.then_some(true),
            ..Selection::default()
        };
        self.exclude.iter().for_each(|list| parse::exclude(&mut selection, list));
        selection.focus = self.focus.iter().flat_map(|list| parse::prefixes(list)).collect();
        recording.selection = selection.or(&environment.selection).or(&recording.selection);

        recording.facts.iterations = self.iterations.or(recording.facts.iterations);

        let presentation = Presentation {
            views: self.view.clone(),
            limit: self.limit,
            by_thread: self.by_thread.then_some(true),
            by_label: self.by_label.as_deref().map(|key| key.trim().to_owned()),
            source: self.no_source.then_some(false),
            ..Presentation::default()
        };
        recording.presentation = recording
            .presentation
            .overridden_by(&environment.presentation)
            .overridden_by(&presentation);
        if let Some(name) = &self.metric {
            name.choose_in(&mut recording)?;
        }
        Ok(recording)
    }
}
