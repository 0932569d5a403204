//! The settings that can be chosen after recording.

use std::error::Error;
use std::num::NonZeroU64;
use std::path::PathBuf;

use stackspy_report::internals::MetricInternals;
use stackspy_report::model::{Kind, Recording};
use stackspy_report::settings::Presentation;
use stackspy_report::settings::environment::{self, Environment};
use stackspy_report::settings::selection::Selection;
use stackspy_report::{Limit, Metric, View};

/// They win over the `STACKSPY_*` variables, and those over the settings in the file.
#[derive(clap::Args)]
pub struct Options {
    /// Visible frames in an allocation context, or `all`
    #[arg(long, value_name = "N", value_parser = |text: &str| expecting(environment::context_size(text)))]
    context_size: Option<Limit>,
    /// Path prefixes of frames to drop; `none` brings back the standard library
    #[arg(long, value_name = "PREFIXES")]
    exclude: Vec<String>,
    /// Only frames with these path prefixes count: toward the context size, or for time
    #[arg(long, value_name = "PREFIXES")]
    focus: Vec<String>,
    /// contexts, sites, histogram, calltree, tiers, guest or native; they combine
    #[arg(long, value_delimiter = ',', value_parser = view)]
    view: Vec<View>,
    /// Rows in each histogram, or `all`
    #[arg(long, value_name = "N", value_parser = |text: &str| expecting(environment::limit(text)))]
    limit: Option<Limit>,
    /// What to weigh functions and flame graphs by, such as allocations or live_bytes
    #[arg(long, value_parser = metric)]
    metric: Option<Metric>,
    /// Splits the report by thread
    #[arg(long)]
    by_thread: bool,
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
    expecting(environment::views(text))?.pop().ok_or_else(|| "expected a view".to_owned())
}

fn metric(text: &str) -> Result<Metric, String> {
    let names = || Metric::NAMES.map(|(name, _)| name).join(", ");
    Metric::named(&text.trim().to_lowercase().replace('-', "_"))
        .ok_or_else(|| format!("expected one of {}", names()))
}

pub fn percent(text: &str) -> Result<f64, String> {
    let number = text.trim().strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
    // A bare 0.05 might mean 5% or a twentieth of one.
    let number =
        number.or((text.trim() == "0").then_some(0.0)).filter(|n| n.is_finite() && *n >= 0.0);
    number.ok_or_else(|| "expected a percentage with its sign, such as 5% or 0.5%".to_owned())
}

impl Options {
    pub fn apply(
        &self,
        mut recording: Recording,
        environment: &Environment,
    ) -> Result<Recording, Box<dyn Error>> {
        let mut selection = Selection { context_size: self.context_size, ..Selection::default() };
        self.exclude.iter().for_each(|list| environment::exclude(&mut selection, list));
        selection.focus = self.focus.iter().flat_map(|list| environment::prefixes(list)).collect();
        recording.selection = selection.or(&environment.selection).or(&recording.selection);

        recording.facts.iterations = self.iterations.or(recording.facts.iterations);

        let presentation = Presentation {
            views: self.view.clone(),
            metric: self.metric,
            limit: self.limit,
            by_thread: self.by_thread.then_some(true),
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
