//! The allocator of stackspy, its scopes, budgets and live heap.
//!
//! This crate is plumbing: programs use what `stackspy` re-exports, and nothing else is stable.

mod budget;
mod hook;
mod live;
mod report;
mod sampling;
mod scope;
mod single_writer;
mod spy;

pub use budget::{Budget, BudgetError};
pub use hook::allocator::Allocator;
pub use report::{AllocReport, diff};
#[doc(hidden)]
pub use spy::ProcessAllocations;
pub use spy::builder::AllocSpyBuilder;
pub use spy::handle::{Entered, ScopeHandle, measure_future};
pub use spy::open_scope::NotInstalled;
#[doc(hidden)]
pub use spy::totals::AllocationTotals;
pub use spy::{AllocSpy, measure};
