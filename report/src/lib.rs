//! The profile model of stackspy, its settings, and everything that prints or saves it.
//!
//! This crate is plumbing: programs use what `stackspy` re-exports, and nothing else is stable.
#![forbid(unsafe_code)]

mod context;
mod coverage;
mod diff;
mod export;
mod filter;
mod frame;
mod idiom;
mod label;
mod metric;
mod profile;
mod rows;
mod tag;

#[doc(hidden)]
pub mod delivery;
#[doc(hidden)]
pub mod environment;
#[doc(hidden)]
pub mod model;
#[doc(hidden)]
pub mod path;
#[doc(hidden)]
pub mod selection;
#[doc(hidden)]
pub mod settings;
#[doc(hidden)]
pub mod startup;
#[doc(hidden)]
pub mod text;

pub use context::{Context, Site};
pub use coverage::{Coverage, SourceCoverage};
pub use diff::{Change, Diff};
#[doc(hidden)]
pub use diff::{Entry, EntryKey, Tally};
pub use export::FileError;
#[doc(hidden)]
pub use export::{Format, Merger, write_unclaimed, write_whole};
pub use filter::SourceFilter;
#[doc(hidden)]
pub use frame::{CodeAddress, FrameData, ModuleInfo, Origin};
pub use frame::{SourceSection, StackTraceEntry};
pub use label::Label;
pub use metric::Metric;
#[doc(hidden)]
pub use metric::Values;
pub use profile::Profile;
pub use rows::ProfileRow;
pub use settings::{Limit, View};
pub use stackspy_process::unrecorded;
pub use tag::Tag;
