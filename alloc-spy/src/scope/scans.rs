//! What scans of a scope's heap have found, before its frames are named.

use std::sync::OnceLock;

use stackspy_model::Recording;
use stackspy_model::scan::Scan;
use stackspy_stacks::store::StackId;

use crate::sampling::Weight;

/// What the note on a missing scan starts with.
pub(crate) const NOT_SCANNED: &str = "the heap was not scanned for its holders";

/// Gives names to a recording of the preloaded library, which would otherwise leave that to the command.
#[allow(dead_code, reason = "only a platform that can scan reads it")]
pub(crate) static NAME_IN_PROCESS: OnceLock<fn(&mut Recording)> = OnceLock::new();

/// One scan.
#[derive(Clone, Default)]
pub(crate) struct UnnamedScan {
    /// The scan, without its stacks.
    pub(crate) blank: Scan,
    /// Its stacks, in the scope's store.
    pub(crate) stacks: Vec<StackId>,
    /// What is lost, by bucket.
    pub(crate) lost: Vec<Weight>,
    /// Whether another thread of the host's was running, whose registers may have held blocks.
    #[allow(dead_code, reason = "only a platform that can scan reads it")]
    pub(crate) saw_running_thread: bool,
}

/// The scans for one report.
#[derive(Default)]
pub(crate) struct Findings {
    pub(crate) at_peak: Option<UnnamedScan>,
    pub(crate) now: Option<UnnamedScan>,
    /// Why a scan is missing.
    pub(crate) notes: Vec<String>,
}

/// What the stack of the thread that asks for a scan may hold.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum CallersStack {
    /// Anything.
    InUse,
    /// Nothing below this address.
    From(usize),
    /// Nothing if `main` has returned, which only its frames can tell.
    AtExit,
}
