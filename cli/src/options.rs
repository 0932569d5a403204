//! The settings that can be chosen after recording.

use std::num::NonZeroU64;
use std::path::PathBuf;
use std::time::Duration;

use stackspy_model::{Limit, View};
use stackspy_report::{Format, parse};
use stackspy_run::{Choices, MetricName};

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
    /// contexts, sites, histogram, calltree, timeline, growth, blocked, types, lifetimes, resident, holders,
    /// lost or capacity, with tiers, guest or
    /// native
    #[arg(long, value_delimiter = ',', value_parser = view)]
    view: Vec<View>,
    /// Rows in each histogram, or `all`
    #[arg(long, value_name = "N", value_parser = |text: &str| expecting(parse::limit(text)))]
    limit: Option<Limit>,
    /// Charges all that dependencies do to your own nearest frame
    #[arg(long)]
    mine: bool,
    /// What to rank by, such as allocations, live_bytes or a column of a pprof file
    #[arg(long)]
    metric: Option<String>,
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
    expecting(parse::label(text))
}

fn time(text: &str) -> Result<Duration, String> {
    expecting(parse::duration(text.trim()))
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
    pub fn choices(&self) -> Choices {
        let Self { context_size, limit, mine, by_thread, from, to, no_source, iterations, .. } =
            *self;
        Choices {
            context_size,
            exclude: self.exclude.clone(),
            focus: self.focus.clone(),
            view: self.view.clone(),
            limit,
            mine,
            metric: self.metric.clone().map(MetricName),
            by_thread,
            by_label: self.by_label.clone(),
            label: self.label.clone(),
            from,
            to,
            no_source,
            iterations,
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::Args;

    use super::*;

    #[test]
    fn a_request_can_choose_all_that_an_option_can() {
        let command = Options::augment_args(clap::Command::new("show"));
        let names = command.get_arguments().filter_map(clap::Arg::get_long);
        let is_unknown = |name: &&str| {
            Choices::default().set(name, "1").is_err_and(|cause| cause.contains("no such option"))
        };
        assert_eq!(Vec::from_iter(names.filter(is_unknown)), ["symbols"]);
    }
}
