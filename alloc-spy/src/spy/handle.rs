//! Carries scopes to other threads and into futures.

use std::fmt;
use std::future::poll_fn;
use std::marker::PhantomData;
use std::pin::pin;
use std::sync::Arc;

use stackspy_model::Extent;
use stackspy_process::Unrecorded;
use stackspy_process::gate::{self, Gate};

use crate::scope::{Scope, ScopeSettings, registry};
use crate::spy::open_scope::OpenScope;
use crate::{AllocReport, hook};

/// Lets other threads and futures count toward a scope and the scopes around it.
///
/// ```
/// # use stackspy_alloc_spy as stackspy;
/// # #[global_allocator] static ALLOC: stackspy::Allocator = stackspy::Allocator::system();
/// # fn main() {
/// let ((), report) = stackspy::measure(|| {
///     let handle = stackspy::ScopeHandle::current();
///     std::thread::scope(|threads| {
///         threads.spawn(|| {
///             let _entered = handle.enter();
///             std::hint::black_box(vec![0u8; 1 << 20]);
///         });
///     });
/// });
/// assert!(report.bytes() >= 1 << 20);
/// # }
/// ```
///
/// A handle does not keep its scopes open. Once they have ended, it does nothing.
#[derive(Clone, Default)]
pub struct ScopeHandle {
    /// The scopes, outermost first.
    scopes: Unrecorded<Vec<Arc<Scope>>>,
}

impl ScopeHandle {
    /// The scopes that record on this thread now, those of `measure` and `Budget` included.
    pub fn current() -> Self {
        let is_counting = registry::is_armed() && gate::current() == Gate::Recording;
        let entered = || hook::with_recorder(|recorder| recorder.entered());
        let scopes = is_counting.then(entered).flatten();
        Self { scopes: Unrecorded::from(scopes.unwrap_or_default()) }
    }

    pub(crate) fn and(mut self, inner: &Arc<Scope>) -> Self {
        self.scopes.update(|scopes| scopes.push(inner.clone()));
        self
    }

    /// Counts this thread toward the scopes until the guard is dropped. A thread that already
    /// counts toward one is not counted twice.
    pub fn enter(&self) -> Entered {
        Entered::new(&self.scopes, false)
    }

    /// Counts `future` toward the scopes, on whichever thread polls it, and nothing between polls.
    pub fn wrap<F: Future>(&self, future: F) -> impl Future<Output = F::Output> + use<F> {
        let handle = self.clone();
        async move {
            let mut future = pin!(future);
            poll_fn(|context| {
                let _entered = handle.enter();
                future.as_mut().poll(context)
            })
            .await
        }
    }
}

impl fmt::Debug for ScopeHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.scopes.iter().map(|scope| &scope.settings.name)).finish()
    }
}

/// Counts its thread toward some scopes until it is dropped. See [`ScopeHandle::enter`].
#[derive(Debug)]
#[must_use = "the thread leaves the scope when this is dropped"]
pub struct Entered {
    handle: ScopeHandle,
    _this_thread: PhantomData<*const ()>,
}

impl Entered {
    fn new(scopes: &[Arc<Scope>], hides_outer: bool) -> Self {
        let enter = |recorder: &mut hook::recorder::Recorder| {
            scopes.iter().for_each(|scope| recorder.enter(scope, hides_outer));
            scopes.to_vec()
        };
        let scopes = (!scopes.is_empty()).then(|| hook::with_recorder(enter)).flatten();
        let handle = ScopeHandle { scopes: Unrecorded::from(scopes.unwrap_or_default()) };
        Self { handle, _this_thread: PhantomData }
    }

    pub(crate) fn nothing() -> Self {
        Self::new(&[], false)
    }

    /// Enters the last scope of the handle, which this thread has just opened.
    pub(crate) fn innermost(handle: &ScopeHandle, hides_outer: bool) -> Self {
        let innermost = &handle.scopes[handle.scopes.len().saturating_sub(1)..];
        Self::new(innermost, hides_outer)
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        let scopes = &self.handle.scopes;
        if !scopes.is_empty() {
            hook::with_recorder(|recorder| scopes.iter().for_each(|scope| recorder.leave(scope)));
        }
    }
}

/// Like [`measure`](crate::measure), for a future: it counts what the future allocates while it
/// is polled, on any thread, and not the tasks that run in between. It needs no runtime.
///
/// ```
/// # use stackspy_alloc_spy as stackspy;
/// # #[global_allocator] static ALLOC: stackspy::Allocator = stackspy::Allocator::system();
/// # async fn list_users() -> Vec<String> { Vec::new() }
/// # async fn serve() {
/// let (users, report) = stackspy::measure_future(list_users()).await;
/// println!("{} users took {} bytes", users.len(), report.bytes());
/// # }
/// # fn main() {}
/// ```
///
/// # Panics
/// If stackspy [cannot count](crate::NotInstalled).
#[track_caller]
pub fn measure_future<F: Future>(future: F) -> impl Future<Output = (F::Output, AllocReport)> {
    let open = OpenScope::open(|| {
        let settings =
            ScopeSettings { extent: Extent::EnteredThreads, ..ScopeSettings::exact("future") };
        settings.with_environment()
    });
    let open = match open {
        Ok(open) => open,
        Err(error) => panic!("{error}"),
    };
    let counted = ScopeHandle::current().and(open.scope()).wrap(future);
    async move { (counted.await, open.report()) }
}
