//! The settings that can be chosen after recording.

use std::error::Error;
use std::num::NonZeroU64;
use std::path::PathBuf;
use std::time::Duration;

use stackspy_model::internals::MetricInternals;
use stackspy_model::{CutError, Kind, Limit, Metric, Presentation, Recording, Selection, View};
use stackspy_report::text::Number;
use stackspy_report::{Format, parse};
use stackspy_run::Environment;

/// The options win over the `STACKSPY_*` variables, and those over the settings in the file.
#[derive(clap::Args)]
pub struct Options {
    /// Visible frames in an allocation context, or `all`
    #[arg(long, value_name = "N", value_parser = |text: &str| expecting(parse::context_size(text)))]
    context_size: Option<Limit>,
    /// Path prefixes of frames to drop; `none` brings back the standard library
    #[arg(long, value_name = "PREFIXES")]
    exclude: Vec<String>,
    /// Only frames with these path prefixes count: toward the context size, or for time
    #[arg(long, value_name = "PREFIXES")]
    focus: Vec<String>,
    /// contexts, sites, histogram, calltree, timeline, growth or blocked, with tiers, guest or
    /// native
    #[arg(long, value_delimiter = ',', value_parser = view)]
    view: Vec<View>,
    /// Rows in each histogram, or `all`
    #[arg(long, value_name = "N", value_parser = |text: &str| expecting(parse::limit(text)))]
    limit: Option<Limit>,
    /// What to weigh functions and flame graphs by, such as allocations or live_bytes
    #[arg(long, value_parser = metric)]
    metric: Option<Metric>,
    /// Splits the report by thread
    #[arg(long)]
    by_thread: bool,
    /// Splits the report by the values of this label
    #[arg(long, value_name = "KEY")]
    by_label: Option<String>,
    /// Keeps only the work that had this label
    #[arg(long, value_name = "KEY=VALUE", value_parser = label)]
    label: Vec<(String, String)>,
    /// Leaves out what happened before this time from the start, such as 90s or 2h
    #[arg(long, value_name = "TIME", value_parser = time)]
    from: Option<Duration>,
    /// Leaves out what happened after this time from the start
    #[arg(long, value_name = "TIME", value_parser = time)]
    to: Option<Duration>,
    /// Leaves source code out of an .html page
    #[arg(long)]
    no_source: bool,
    /// Divides the report by this many iterations of a benchmark
    #[arg(long, value_name = "N")]
    iterations: Option<NonZeroU64>,
    /// Names a stripped program's frames from this unstripped copy or debug file
    #[arg(long, value_name = "FILE")]
    pub symbols: Vec<PathBuf>,
}

fn expecting<T>(parsed: Result<T, String>) -> Result<T, String> {
    parsed.map_err(|accepted| format!("expected {accepted}"))
}

fn view(text: &str) -> Result<View, String> {
    expecting(parse::views(text))?.pop().ok_or_else(|| "expected a view".to_owned())
}

fn label(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE, such as route=/users")?;
    Ok((key.trim().to_owned(), value.trim().to_owned()))
}

fn time(text: &str) -> Result<Duration, String> {
    expecting(parse::duration(text.trim()))
}

fn metric(text: &str) -> Result<Metric, String> {
    let names = || Metric::NAMES.map(|(name, _)| name).join(", ");
    Metric::named(&text.trim().to_lowercase().replace('-', "_"))
        .ok_or_else(|| format!("expected one of {}", names()))
}

pub fn page(text: &str) -> Result<PathBuf, String> {
    let path = PathBuf::from(text);
    let is_page = Format::of(&path) == Some(Format::Html);
    is_page.then_some(path).ok_or_else(|| "expected a name that ends in .html".to_owned())
}

pub fn percent(text: &str) -> Result<f64, String> {
    let number = text.trim().strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
    // A bare 0.05 might mean 5% or a twentieth of one.
    let number =
        number.or((text.trim() == "0").then_some(0.0)).filter(|n| n.is_finite() && *n >= 0.0);
    number.ok_or_else(|| "expected a percentage with its sign, such as 5% or 0.5%".to_owned())
}

impl Options {
    /// Keeps the labels and the range of time that were asked for. Merging must come afterwards.
    pub fn select(&self, recording: &mut Recording) -> Result<(), String> {
        for (key, value) in &self.label {
            recording.retain_labels(|labels| labels.get(key) == Some(value));
            recording.facts.name += &format!(" with {key}={value}");
        }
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

    pub fn apply(
        &self,
        mut recording: Recording,
        environment: &Environment,
    ) -> Result<Recording, Box<dyn Error>> {
        let mut selection = Selection { context_size: self.context_size, ..Selection::default() };
        self.exclude.iter().for_each(|list| parse::exclude(&mut selection, list));
        selection.focus = self.focus.iter().flat_map(|list| parse::prefixes(list)).collect();
        recording.selection = selection.or(&environment.selection).or(&recording.selection);

        recording.facts.iterations = self.iterations.or(recording.facts.iterations);

        let presentation = Presentation {
            views: self.view.clone(),
            metric: self.metric,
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
        if self.metric == Some(Metric::Millionths) && recording.facts.kind == Kind::Folded {
            recording.add_decimals();
        }
        match self.metric.filter(|&metric| !recording.facts.kind.records(metric)) {
            Some(metric) => Err(format!(
                "a profile of kind {} has no {}",
                recording.facts.kind.name(),
                metric.name()
            )
            .into()),
            None => Ok(recording),
        }
    }
}
