//! What every instrument of stackspy hands over: frames, metrics and recordings, with the settings
//! that select from them. It is data only, with no printer and no I/O.
//!
//! This crate is plumbing: programs use what `stackspy` re-exports, and nothing else is stable.
#![forbid(unsafe_code)]

mod builder_methods;
mod columns;
mod common_axis;
mod facts;
mod filter;
mod frame;
mod frame_table;
mod identity;
mod interner;
pub mod labels;
pub mod latencies;
mod metric;
pub mod path;
pub mod polls;
mod presentation;
mod recording;
pub mod scan;
pub mod selection;
mod series;
pub mod source;
mod sum;
mod tag;
pub mod time_axis;
pub mod timeline;
mod wait_kind;

/// Methods of public types that only stackspy's own crates may call.
pub mod internals {
    pub use crate::filter::FilterInternals;
    pub use crate::frame::EntryInternals;
    pub use crate::metric::MetricInternals;
    pub use crate::presentation::{LimitInternals, ViewInternals};
    pub use crate::tag::TagInternals;
}

pub use columns::{Column, Columns};
pub use common_axis::move_to_common_axis;
pub use facts::{Build, Extent, Facts, Kind, NamingContext, OwnMemory, Resident, Sampling, Ticker};
pub use filter::{Criteria, Patterns, SourceFilter};
pub use frame::{
    Author, CodeAddress, FrameData, ModuleInfo, Origin, Segment, SourceSection, StackTraceEntry,
};
pub use frame_table::{FrameId, FrameTable};
pub use identity::Owner;
pub use interner::Interner;
pub use metric::{Joining, Metric, Unit, Values};
pub use presentation::{Limit, Presentation, View};
pub use recording::{Recording, Sample};
pub use selection::Selection;
pub use series::CutError;
pub use sum::SaturatingSum;
pub use tag::Tag;
pub use wait_kind::WaitKind;
