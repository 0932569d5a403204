//! Opens a scope, if stackspy is the global allocator, and closes it again.

use std::fmt;
use std::sync::Arc;

use stackspy_process::{gate, os, own_work, prepare_thread_names};
use stackspy_report::delivery;
use stackspy_stacks::guest;

use crate::AllocReport;
use crate::hook::{self, reach};
use crate::scope::{LIBRARY_UNSEEN, Scope, Settings, registry};

/// The global allocator is not stackspy's, so nothing could be recorded. Or it is not for the
/// standard library, which is linked dynamically, so counts would be too low.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NotInstalled {
    is_only_for_library: bool,
}

impl fmt::Display for NotInstalled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.is_only_for_library {
            LIBRARY_UNSEEN
        } else {
            "stackspy is not the global allocator. Add this line to the program or test: \
             #[global_allocator] static ALLOC: stackspy::Allocator = stackspy::Allocator::system();"
        })
    }
}

impl std::error::Error for NotInstalled {}

impl NotInstalled {
    /// Tells the user, once in a process.
    pub(crate) fn warn(self) {
        use std::sync::atomic::{AtomicBool, Ordering};
        static WARNED: AtomicBool = AtomicBool::new(false);
        if !WARNED.swap(true, Ordering::Relaxed) {
            delivery::warn(self);
        }
    }
}

/// Owns a scope, and closes it when dropped.
pub(crate) struct OpenScope(Option<Arc<Scope>>);

impl OpenScope {
    pub(crate) fn open(settings: impl FnOnce() -> Settings) -> Result<Self, NotInstalled> {
        own_work(|| {
            let mut settings = settings();
            // From here on, threads may have a destructor of ours.
            os::stay_loaded();
            if !reach::is_installed() {
                return Err(NotInstalled { is_only_for_library: false });
            }
            settings.misses_library = !reach::serves_library();
            // A printed report can say what it lacks, and a number that a test checks cannot.
            if settings.misses_library && !settings.is_printed {
                return Err(NotInstalled { is_only_for_library: true });
            }
            guest::send_supplied_stacks_to_allocator(hook::receive_guest_stack);
            let scope = Arc::new(Scope::new(settings));
            if scope.by_thread {
                prepare_thread_names();
            }
            registry::open(&scope);
            Ok(Self(Some(scope)))
        })
    }

    pub(crate) fn scope(&self) -> &Arc<Scope> {
        self.0.as_ref().expect("only `drop` takes the scope")
    }

    /// What has been recorded so far.
    pub(crate) fn report(&self) -> AllocReport {
        own_work(|| AllocReport::new(self.scope().snapshot()))
    }
}

impl Drop for OpenScope {
    fn drop(&mut self) {
        let _shut = gate::shut();
        if let Some(scope) = self.0.take() {
            registry::close(&scope);
        }
    }
}
