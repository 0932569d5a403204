//! Computes the views of a recording, and prints or saves them.
//!
//! This crate is plumbing: programs use what `stackspy` re-exports, and nothing else is stable.
#![forbid(unsafe_code)]

mod compare;
#[cfg(test)]
mod examples;
mod formats;
pub mod parse;
mod profile;
pub mod text;
mod views;

pub use compare::{Comparison, Suites, compare, compare_suites};
#[cfg(feature = "json")]
pub use formats::read_json;
#[cfg(feature = "html")]
pub use formats::save_difference;
pub use formats::{
    FileError, FileErrorInternals, Format, Loaded, Merger, has_sample_type, is_stream, load,
    metric_of_sample_type, needs_feature, side_by_side, write_output, write_whole,
};
pub use profile::{Profile, ProfileContents};
pub use views::context::{Context, Site};
pub use views::coverage::{Coverage, SourceCoverage};
pub use views::diff::{Change, Diff, SiteCounts, SiteKey, Tally};
pub use views::label::{Label, label_of_function};
pub use views::rows::ProfileRow;
pub use views::selector::visible_frames;
pub use views::types::{BlockGroup, Storage, block_groups};
