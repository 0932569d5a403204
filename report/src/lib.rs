//! The profile model of stackspy, its settings, and everything that prints or saves it.
//!
//! This crate is plumbing: programs use what `stackspy` re-exports, and nothing else is stable.
#![forbid(unsafe_code)]

pub mod delivery;
mod formats;
pub mod model;
mod profile;
pub mod settings;
pub mod text;
mod views;

/// Methods of public types that only stackspy's own crates may call.
pub mod internals {
    pub use crate::formats::FileErrorInternals;
    pub use crate::model::frame::EntryInternals;
    pub use crate::model::metric::MetricInternals;
    pub use crate::settings::filter::FilterInternals;
    pub use crate::settings::presentation::LimitInternals;
}

#[cfg(feature = "html")]
pub use formats::save_difference;
pub use formats::{FileError, Format, Loaded, Merger, load, write_unclaimed, write_whole};
pub use model::frame::{
    CodeAddress, FrameData, ModuleInfo, Origin, Segment, SourceSection, StackTraceEntry,
};
pub use model::metric::{Metric, Values};
pub use model::tag::Tag;
pub use profile::Profile;
pub use settings::filter::SourceFilter;
pub use settings::{Limit, View};
pub use views::context::{Context, Site};
pub use views::coverage::{Coverage, SourceCoverage};
pub use views::diff::{Change, Diff, SiteCounts, SiteKey, Tally};
pub use views::label::Label;
pub use views::rows::ProfileRow;
