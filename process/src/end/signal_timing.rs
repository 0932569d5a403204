//! When a signal, or an event of Windows' console, leads to the report and ends the process.
#![allow(dead_code, reason = "platforms without a port catch no signal")]

use std::sync::atomic::AtomicUsize;
use std::time::Duration;

/// Signals within this time count as one, since a shell and a supervisor often pass on the same
/// signal. A later signal means that the user insists.
pub(super) const DUPLICATES_WITHIN: Duration = Duration::from_secs(1);
/// The longest that the report may take. Service managers commonly wait 30 seconds before they
/// kill.
pub(super) const DEADLINE: Duration = Duration::from_secs(20);

/// How many guards hold the report back.
pub(super) static POSTPONEMENTS: AtomicUsize = AtomicUsize::new(0);
