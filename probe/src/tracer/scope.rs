//! The span of an engine's counts that a builder has started.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use stackspy_process::{InheritedLock, Unrecorded, own_work};
use stackspy_run::delivery;

use super::Payload;
use super::recording::recording;
use crate::Engine;
use crate::counter::Counts;

/// A span of counts, which ends when it is closed, or when the last of its tracer's clones is
/// dropped.
pub(super) struct TracerScope {
    pub(super) name: String,
    pub(super) is_enabled: bool,
    engine: Engine,
    is_collecting: AtomicBool,
    must_print: AtomicBool,
    /// By index, what each probe's counter read at the start.
    since: InheritedLock<BTreeMap<usize, Counts>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum TracerRole {
    Inert,
    Silent,
    Printing,
}

impl TracerScope {
    pub(super) fn new(engine: &Engine, name: String, role: TracerRole) -> Self {
        Self {
            name,
            is_enabled: role != TracerRole::Inert,
            engine: engine.clone(),
            is_collecting: AtomicBool::new(false),
            must_print: AtomicBool::new(role == TracerRole::Printing),
            since: InheritedLock::default(),
        }
    }

    pub(super) fn set_collecting(&self, collecting: bool) {
        if self.is_enabled && self.is_collecting.swap(collecting, Relaxed) != collecting {
            self.engine.0.change_tracing(|tracing| match collecting {
                true => tracing.scopes += 1,
                false => tracing.scopes -= 1,
            });
        }
    }

    pub(super) fn count_from_now(&self) {
        let state = self.engine.0.state();
        let reading = |&index: &usize| (index, state.probes[index].counter().read());
        *self.since.lock() = state.tracing.counted.keys().map(reading).collect();
    }

    pub(super) fn payloads(&self) -> Vec<Payload> {
        let state = self.engine.0.state();
        let payloads = || state.tracing.payloads(&state.probes, &self.since.lock());
        self.is_enabled.then(payloads).unwrap_or_default()
    }

    pub(super) fn close(&self) -> Vec<Payload> {
        self.set_collecting(false);
        let payloads = self.payloads();
        if self.must_print.swap(false, Relaxed) {
            own_work(|| delivery::deliver(&recording(&self.engine, Some(&self.name), &payloads)));
        }
        payloads
    }
}

impl Drop for TracerScope {
    fn drop(&mut self) {
        self.set_collecting(false);
        if self.must_print.load(Relaxed) {
            drop(Unrecorded::from(self.close()));
        }
    }
}

impl std::fmt::Debug for TracerScope {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Scope").field(&self.name).finish()
    }
}
