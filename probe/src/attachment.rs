//! Attaches an instrument to a probe, and detaches it again.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use stackspy_process::Unrecorded;

use crate::probe::{Attached, Instrument, Probe};

impl Probe {
    /// Attaches an instrument until the result is dropped. It may be called from any thread, and
    /// from inside an instrument.
    pub fn attach<I: Instrument>(&self, instrument: I) -> Attachment<I> {
        let attached = Unrecorded::new(|| Attached::new(instrument));
        self.change_observers(|observers| {
            observers.instruments.push(Arc::<Attached<I>>::clone(&attached))
        });
        let attachment = Attachment { probe: self.clone(), attached };
        self.count_attachments(1);
        attachment
    }
}

/// Owns an instrument and keeps it attached. It dereferences to the instrument.
#[must_use = "the instrument is detached when this is dropped"]
pub struct Attachment<I: Instrument> {
    probe: Probe,
    attached: Unrecorded<Arc<Attached<I>>>,
}

impl<I: Instrument> Attachment<I> {
    /// The probe that the instrument is attached to.
    pub fn probe(&self) -> &Probe {
        &self.probe
    }

    /// Detaches, as dropping does. Only a call that another thread has begun may still run.
    pub fn detach(self) {}
}

impl<I: Instrument> Deref for Attachment<I> {
    type Target = I;

    fn deref(&self) -> &I {
        &self.attached.instrument
    }
}

impl<I: Instrument> Drop for Attachment<I> {
    fn drop(&mut self) {
        self.attached.is_detached.store(true, Ordering::Release);
        let is_other =
            |other: &Arc<_>| !std::ptr::addr_eq(Arc::as_ptr(other), Arc::as_ptr(&self.attached));
        self.probe.change_observers(|observers| observers.instruments.retain(is_other));
        self.probe.count_attachments(-1);
    }
}

impl<I: Instrument> fmt::Debug for Attachment<I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Attachment").field(&self.probe).finish()
    }
}
