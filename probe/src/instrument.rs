//! What hears a probe, and what it is told.

use std::any::Any;
use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use stackspy_process::Unrecorded;
use stackspy_stacks::guest;

use crate::Probe;

/// What a runtime tells instruments about one execution. All of it is optional.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Event<'a> {
    tier: Option<u8>,
    node: Option<&'a dyn Any>,
    frame: Option<&'a dyn Any>,
}

impl<'a> Event<'a> {
    /// An event that tells nothing.
    #[inline(always)]
    pub fn new() -> Self {
        Self { tier: None, node: None, frame: None }
    }

    /// Sets the tier that runs the code, where 0 is the interpreter.
    #[inline(always)]
    pub fn with_tier(self, tier: u8) -> Self {
        Self { tier: Some(tier), ..self }
    }

    /// Sets the runtime's own node.
    #[inline(always)]
    pub fn with_node(self, node: &'a dyn Any) -> Self {
        Self { node: Some(node), ..self }
    }

    /// Sets the runtime's own frame.
    #[inline(always)]
    pub fn with_frame(self, frame: &'a dyn Any) -> Self {
        Self { frame: Some(frame), ..self }
    }

    /// The tier, if the runtime tells it.
    #[inline(always)]
    pub fn tier(&self) -> Option<u8> {
        self.tier
    }

    /// The runtime's node, if it is a `T`.
    pub fn node<T: Any>(&self) -> Option<&'a T> {
        self.node?.downcast_ref()
    }

    /// The runtime's frame, if it is a `T`.
    pub fn frame<T: Any>(&self) -> Option<&'a T> {
        self.frame?.downcast_ref()
    }
}

/// Hears the executions of a probe, on the threads that run it.
///
/// It may attach and detach instruments, itself included. One that is attached in the middle of
/// an execution does not hear that execution's end.
#[allow(unused_variables, reason = "the names document the default methods")]
pub trait Instrument: Send + Sync + 'static {
    /// The code at the probe is about to run.
    fn on_enter(&self, probe: &Probe, event: &Event) {}

    /// It has ended normally, with the runtime's value if there is one.
    fn on_return(&self, probe: &Probe, event: &Event, value: Option<&dyn Any>) {}

    /// It has ended with the runtime's error, or with none if that is unknown, as in a panic.
    fn on_exception(&self, probe: &Probe, event: &Event, error: Option<&dyn Any>) {}
}

pub(crate) struct Attached<I: ?Sized> {
    is_detached: AtomicBool,
    instrument: I,
}

impl<I> Attached<I> {
    pub(crate) fn new(instrument: I) -> Arc<Self> {
        Arc::new(Self { is_detached: AtomicBool::new(false), instrument })
    }
}

pub(crate) type Trap = Arc<dyn Fn(&Probe, &Event) + Send + Sync>;

/// Who hears a probe. It is replaced and never changed, so executions use it without a lock.
#[derive(Clone, Default)]
pub(crate) struct Audience {
    pub(crate) trap: Option<Trap>,
    pub(crate) instruments: Vec<Arc<Attached<dyn Instrument>>>,
}

impl Audience {
    pub(crate) fn is_empty(&self) -> bool {
        self.trap.is_none() && self.instruments.is_empty()
    }

    pub(crate) fn attached(&self) -> impl DoubleEndedIterator<Item = &dyn Instrument> {
        let attached = self.instruments.iter().filter(|a| !a.is_detached.load(Ordering::Acquire));
        attached.map(|attached| &attached.instrument)
    }
}

/// Owns an instrument and keeps it attached. It dereferences to the instrument.
#[must_use = "the instrument is detached when this is dropped"]
pub struct Attachment<I: Instrument> {
    pub(crate) probe: Probe,
    pub(crate) attached: Unrecorded<Arc<Attached<I>>>,
}

impl<I: Instrument> Attachment<I> {
    /// The probe that it is attached to.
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
        self.probe.change_audience(|audience| audience.instruments.retain(is_other));
        self.probe.count_attachments(-1);
    }
}

impl<I: Instrument> fmt::Debug for Attachment<I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Attachment").field(&self.probe).finish()
    }
}

/// An execution that is under way. See [`Probe::enter`].
///
/// Dropping it ends the execution without a value, or in a panic as an exception.
#[must_use = "the execution ends when this is dropped"]
pub struct Execution<'p> {
    pub(crate) probe: &'p Probe,
    pub(crate) audience: Option<Arc<Audience>>,
    pub(crate) tier: Option<u8>,
    pub(crate) has_frame: bool,
    pub(crate) _this_thread: PhantomData<*const ()>,
}

impl Execution<'_> {
    /// Ends it normally.
    #[inline(always)]
    pub fn returned(mut self, event: Event, value: Option<&dyn Any>) {
        if self.audience.is_some() {
            self.end(&event, Ok(value));
        }
    }

    /// Ends it with an error.
    #[inline(always)]
    pub fn threw(mut self, event: Event, error: Option<&dyn Any>) {
        if self.audience.is_some() {
            self.end(&event, Err(error));
        }
    }

    /// Lets the execution outlast this call, for a runtime that reports its end in another hook.
    /// A frame that the probe has pushed is popped now.
    pub fn keep(mut self) -> KeptExecution {
        let heard =
            self.audience.take().map(|audience| (self.probe.clone(), Some(audience).into()));
        KeptExecution { heard, tier: self.tier, _this_thread: PhantomData }
    }

    #[cold]
    fn end(&mut self, event: &Event, outcome: Outcome) {
        tell_end(self.probe, self.audience.take().into(), event, outcome);
    }
}

/// The runtime's value or error.
type Outcome<'a> = Result<Option<&'a dyn Any>, Option<&'a dyn Any>>;

fn outcome_of_drop() -> Outcome<'static> {
    if std::thread::panicking() { Err(None) } else { Ok(None) }
}

fn tell_end(
    probe: &Probe,
    audience: Unrecorded<Option<Arc<Audience>>>,
    event: &Event,
    outcome: Outcome,
) {
    for instrument in audience.iter().flat_map(|audience| audience.attached().rev()) {
        match outcome {
            Ok(value) => instrument.on_return(probe, event, value),
            Err(error) => instrument.on_exception(probe, event, error),
        }
    }
}

impl Drop for Execution<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.has_frame {
            guest::pop();
        }
        if self.audience.is_some() {
            self.end(&Event { tier: self.tier, ..Event::new() }, outcome_of_drop());
        }
    }
}

impl fmt::Debug for Execution<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Execution").field(self.probe).finish()
    }
}

/// An [`Execution`] that borrows nothing. See [`Execution::keep`].
#[must_use = "the execution ends when this is dropped"]
pub struct KeptExecution {
    /// `None` if nobody has heard it begin.
    heard: Option<(Probe, Unrecorded<Option<Arc<Audience>>>)>,
    tier: Option<u8>,
    _this_thread: PhantomData<*const ()>,
}

impl KeptExecution {
    /// Ends it normally.
    pub fn returned(mut self, event: Event, value: Option<&dyn Any>) {
        self.end(&event, Ok(value));
    }

    /// Ends it with an error.
    pub fn threw(mut self, event: Event, error: Option<&dyn Any>) {
        self.end(&event, Err(error));
    }

    #[inline]
    fn end(&mut self, event: &Event, outcome: Outcome) {
        if let Some((probe, audience)) = self.heard.take() {
            tell_end(&probe, audience, event, outcome);
        }
    }
}

impl Drop for KeptExecution {
    fn drop(&mut self) {
        self.end(&Event { tier: self.tier, ..Event::new() }, outcome_of_drop());
    }
}

impl fmt::Debug for KeptExecution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeptExecution").field("tier", &self.tier).finish_non_exhaustive()
    }
}
