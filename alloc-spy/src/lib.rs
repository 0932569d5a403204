//! The allocator of stackspy, its scopes, budgets and live heap.
//!
//! This crate is plumbing: programs use what `stackspy` re-exports, and nothing else is stable.

mod allocator;
mod binding;
mod budget;
mod builder;
mod handle;
mod hook;
mod ledger;
mod live;
mod recorder;
mod report;
mod rows;
mod sampling;
mod scope;
mod spin;
mod spy;
mod totals;

pub use allocator::Allocator;
pub use budget::{Budget, BudgetError};
pub use builder::{AllocSpyBuilder, NotInstalled};
pub use handle::{Entered, ScopeHandle, measure_future};
pub use report::{AllocReport, diff};
#[doc(hidden)]
pub use spy::ProcessAllocations;
pub use spy::{AllocSpy, measure};
#[doc(hidden)]
pub use totals::AllocationTotals;
