//! Exact call stacks for every allocation, and budgets that pin them in tests.
//!
//! This is the allocation half of `stackspy`, with fewer dependencies and no procedural
//! macro. The two have the same names, so take it under that name, as the examples here do:
//!
//! ```toml
//! [dev-dependencies]
//! stackspy = { package = "stackspy-alloc-spy", version = "0.1" }
//! ```
//!
//! ```
//! # use stackspy_alloc_spy as stackspy;
//! #[global_allocator]
//! static ALLOC: stackspy::Allocator = stackspy::Allocator::system();
//!
//! fn main() {
//!     let words = stackspy::Budget::new().max_allocations(1).check(|| Vec::from(["a", "b"]));
//!     let (line, report) = stackspy::measure(|| words.join(" "));
//!     println!("{line}: {} bytes\n{report}", report.bytes());
//! }
//! ```
//!
//! `STACKSPY=alloc` or `live` reports on the whole program. Writing text and folded stacks needs no
//! feature.
//!
//! | Feature | Adds |
//! |---|---|
//! | `baselines` | [`Budget::baseline`] |
//! | `json`, `pprof`, `html`, `svg` | files of that format; [`Profile::load`] needs `json` |
//! | `compressed-debug-info` | files and lines from debug info that the linker has compressed |
//! | `cpp-names` | the names of C++ functions, which are otherwise shown mangled |

mod budget;
mod hook;
mod live;
#[cfg(feature = "__preloaded")]
stackspy_process::if_malloc_can_be_tracked!({
    pub mod preloaded;
});
pub mod process;
mod report;
mod sampling;
stackspy_process::if_linux_port!({
    mod scan;
} else {
    #[path = "scan/unsupported.rs"]
    mod scan;
});
mod scope;
mod spy;
mod track_malloc;

pub use budget::{Budget, BudgetError};
pub use hook::allocator::Allocator;
pub use report::{AllocReport, diff};
pub use spy::builder::AllocSpyBuilder;
pub use spy::handle::{Entered, ScopeHandle, measure_future};
pub use spy::open_scope::NotInstalled;
pub use spy::shared::SharedAllocSpy;
pub use spy::totals::AllocationTotals;
pub use spy::{AllocSpy, measure};
#[doc(inline)]
pub use stackspy_model::{Limit, Metric, SourceFilter, SourceSection, StackTraceEntry, Tag, View};
#[doc(inline)]
pub use stackspy_process::unrecorded;
#[doc(inline)]
pub use stackspy_report::{
    Change, Context, Coverage, Diff, FileError, Label, Profile, ProfileRow, Site, SourceCoverage,
};
#[doc(inline)]
pub use stackspy_stacks::labels::{LabelGuard, Labelled, Labels};
#[doc(inline)]
pub use stackspy_stacks::release_symbols;

/// For the expansion of `track_malloc!`, and no part of the API.
#[doc(hidden)]
pub mod __private {
    pub use stackspy_process::if_malloc_can_be_tracked;

    stackspy_process::if_malloc_can_be_tracked!({
        pub use crate::hook::malloc;
    });
}
