//! Reads settings as people type them: in variables, on the command line and in saved files.
//!
//! An error says what would have been accepted.

use std::time::Duration;

use stackspy_model::internals::{MetricInternals, ViewInternals};
use stackspy_model::{Limit, Metric, Selection, View};

/// The items of a comma list, trimmed.
pub fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

/// Reads a list of the words in `known`, in any case.
pub fn words<T: Copy>(list: &str, known: &[(&str, T)]) -> Result<Vec<T>, String> {
    let find = |word: &str| known.iter().find(|(name, _)| word.eq_ignore_ascii_case(name));
    let found = items(list).flat_map(str::split_whitespace).map(|word| Some(find(word)?.1));
    found.collect::<Option<_>>().ok_or_else(|| {
        let names: Vec<_> = known.iter().map(|(name, _)| *name).collect();
        format!("a comma list of {}", names.join(", "))
    })
}

/// Reads a list of views.
pub fn views(value: &str) -> Result<Vec<View>, String> {
    words(value, &View::NAMES)
}

/// Reads a whole number, which may have underscores.
pub fn number(value: &str) -> Result<usize, String> {
    value.replace('_', "").parse().map_err(|_| "a whole number".to_owned())
}

/// Reads a whole number above 0.
pub fn positive(value: &str) -> Result<usize, String> {
    number(value).ok().filter(|&n| n > 0).ok_or_else(|| "a whole number above 0".to_owned())
}

/// Reads a number or `all`.
pub fn limit(value: &str) -> Result<Limit, String> {
    if value.eq_ignore_ascii_case("all") {
        return Ok(Limit::All);
    }
    number(value).map(Limit::AtMost).map_err(|accepted| accepted + ", or all")
}

/// Reads a number above 0, or `all`.
pub fn context_size(value: &str) -> Result<Limit, String> {
    let size = limit(value).ok().filter(|&size| size != Limit::AtMost(0));
    size.ok_or_else(|| "a whole number above 0, or all".to_owned())
}

/// Reads path prefixes. People type package names and trailing `::*` too.
pub fn prefixes(value: &str) -> impl Iterator<Item = String> {
    items(value).map(|prefix| prefix.trim_end_matches([':', '.', '/', '*']).replace('-', "_"))
}

/// Adds a list of exclusions, in which `none` clears the defaults.
pub fn exclude(selection: &mut Selection, value: &str) {
    for prefix in prefixes(value) {
        if prefix.eq_ignore_ascii_case("none") {
            selection.exclude_library = Some(false);
        } else {
            selection.exclude.push(prefix);
        }
    }
}

/// Reads a time with its unit.
pub fn duration(value: &str) -> Result<Duration, String> {
    humantime::parse_duration(&value.to_lowercase())
        .map_err(|_| "a time with its unit, such as 500us, 1ms or 2s".to_owned())
}

/// Reads a word for on or off.
pub fn switch(value: &str) -> Result<bool, String> {
    match value.to_ascii_lowercase().as_str() {
        "1" | "true" | "on" | "yes" => Ok(true),
        "0" | "false" | "off" | "no" => Ok(false),
        _ => Err("1, true, on, yes, 0, false, off or no".to_owned()),
    }
}

/// Reads a label as `KEY=VALUE`.
pub fn label(value: &str) -> Result<(String, String), String> {
    let (key, value) = value.split_once('=').ok_or("KEY=VALUE, such as route=/users")?;
    Ok((key.trim().to_owned(), value.trim().to_owned()))
}

/// Reads the name of a metric.
pub fn metric(value: &str) -> Result<Metric, String> {
    let names = || Metric::NAMES.map(|(name, _)| name).join(", ");
    let name = value.trim().to_lowercase().replace('-', "_");
    Metric::named(&name).ok_or_else(|| format!("one of {}", names()))
}
