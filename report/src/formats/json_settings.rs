//! The settings in a saved profile. The line width is left out: it belongs to whoever reads.

use serde::{Deserialize, Serialize};
use stackspy_model::internals::{FilterInternals, MetricInternals, ViewInternals};
use stackspy_model::{
    Criteria, Limit, Metric, Patterns, Presentation, Selection, SourceFilter, View,
};

use crate::parse;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Settings {
    context_size: Option<String>,
    exclude_library: Option<bool>,
    exclude: Vec<String>,
    focus: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    mine: Option<bool>,
    views: Vec<String>,
    metric: Option<String>,
    limit: Option<String>,
    bytes: Option<bool>,
    instances: Option<bool>,
    by_thread: Option<bool>,
    by_label: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    source: Option<bool>,
    name_size: Option<usize>,
    number_size: Option<usize>,
    bar_size: Option<usize>,
    filter_roots: Vec<String>,
    filter_files: Vec<String>,
    filter_languages: Vec<String>,
    filter_tags: Vec<String>,
    filter_lines: Vec<(u32, u32)>,
    filter_internal: Option<bool>,
}

fn limit_text(limit: Limit) -> String {
    match limit {
        Limit::AtMost(count) => count.to_string(),
        Limit::All => "all".to_owned(),
    }
}

impl Settings {
    pub(super) fn of(selection: &Selection, presentation: &Presentation) -> Self {
        let Selection { context_size, exclude_library, exclude, focus, mine } = selection.clone();
        let Presentation {
            views,
            metric,
            limit,
            bytes,
            instances,
            by_thread,
            by_label,
            source,
            width: _,
            name_size,
            number_size,
            bar_size,
            filter,
        } = presentation.clone();
        let filter = filter.criteria();
        let view_name = |view| {
            View::NAMES.iter().find(|(_, named)| *named == view).map(|(name, _)| name.to_string())
        };
        Self {
            context_size: context_size.map(limit_text),
            exclude_library,
            exclude,
            focus,
            mine,
            views: views.into_iter().filter_map(view_name).collect(),
            metric: metric.map(|metric| metric.name().to_owned()),
            limit: limit.map(limit_text),
            bytes,
            instances,
            by_thread,
            by_label,
            source,
            name_size,
            number_size,
            bar_size,
            filter_roots: filter.roots.to_vec(),
            filter_files: filter.files.to_vec(),
            filter_languages: filter.languages.to_vec(),
            filter_tags: filter.tags.to_vec(),
            filter_lines: filter.lines.iter().map(|lines| (*lines.start(), *lines.end())).collect(),
            filter_internal: filter.internal,
        }
    }

    pub(super) fn into_parts(self) -> Result<(Selection, Presentation), String> {
        let damaged = |accepted| format!("it is damaged: a setting is not {accepted}");
        let limit = |text: Option<String>| {
            text.map(|text| parse::limit(&text)).transpose().map_err(damaged)
        };
        let Self {
            exclude_library,
            exclude,
            focus,
            bytes,
            instances,
            by_thread,
            name_size,
            number_size,
            bar_size,
            ..
        } = self;
        let mut filter = SourceFilter::new();
        *filter.criteria_mut() = Criteria {
            roots: Patterns::new(self.filter_roots),
            files: Patterns::new(self.filter_files),
            languages: Patterns::new(self.filter_languages),
            tags: Patterns::new(self.filter_tags),
            lines: self
                .filter_lines
                .into_iter()
                .map(|(first, last)| first..=last)
                .collect::<Vec<_>>()
                .into(),
            internal: self.filter_internal,
        };
        let presentation = Presentation {
            views: parse::views(&self.views.join(",")).map_err(damaged)?,
            metric: self.metric.as_deref().and_then(Metric::named),
            limit: limit(self.limit)?,
            bytes,
            instances,
            by_thread,
            by_label: self.by_label,
            source: self.source,
            width: None,
            name_size,
            number_size,
            bar_size,
            filter,
        };
        Ok((
            Selection {
                context_size: limit(self.context_size)?,
                exclude_library,
                exclude,
                focus,
                mine: self.mine,
            },
            presentation,
        ))
    }
}
