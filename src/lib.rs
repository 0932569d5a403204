//! An in-process profiler. It needs no build flags, and stays exact under parallel tests.
//!
//! Add one line, and run the program or its tests with `STACKSPY=alloc`:
//!
//! ```
//! #[global_allocator]
//! static ALLOC: stackspy::Allocator = stackspy::Allocator::system();
//! # fn main() {}
//! ```
//!
//! | To | Use |
//! |---|---|
//! | see where a stretch of code allocates | [`AllocSpy`], [`measure`] |
//! | fail a test that allocates too much | [`Budget`] |
//! | see where time goes | [`CpuSampler`] |
//! | show the functions of a language that you implement | [`guest`] |
//!
//! Every instrument starts in one of two ways. `open(name)` obeys the environment and prints its
//! report. `builder()…start()` always records, prints nothing, and returns an error if it cannot.
//! `close` ends either.

mod run;

pub use stackspy_alloc_spy::{
    AllocReport, AllocSpy, AllocSpyBuilder, Allocator, Budget, BudgetError, Entered, NotInstalled,
    ScopeHandle, diff, measure, measure_future,
};
pub use stackspy_report::{
    Change, Context, Diff, FileError, Label, Limit, Metric, Profile, ProfileRow, Site,
    SourceFilter, SourceSection, StackTraceEntry, Tag, View, unrecorded,
};
pub use stackspy_sampler::{Clock, CpuSampler, CpuSamplerBuilder, SamplerError, ThreadStack};
#[doc(inline)]
pub use stackspy_stacks::guest;
pub use stackspy_stacks::release_symbols;
