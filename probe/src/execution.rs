//! One execution of the code at a probe, from its start to its end.

use std::any::Any;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use stackspy_process::Unrecorded;
use stackspy_stacks::guest;

use crate::Probe;
use crate::event::Event;
use crate::probe::{COUNT, Observers, PUSH_FRAME, TELL_AUDIENCE};

impl Probe {
    /// Reports that the code at the probe starts to run. Call it from the function that runs it.
    #[inline(always)]
    pub fn enter(&self, event: Event) -> Execution<'_> {
        let (duties, tier) = (self.0.duties.load(Ordering::Acquire), event.tier());
        if duties & COUNT != 0
            && let Some(counter) = self.0.counter.get()
        {
            counter.add(tier);
        }
        let mut execution = Execution {
            probe: self,
            observers: None,
            tier,
            has_frame: false,
            _this_thread: PhantomData,
        };
        if duties > COUNT {
            if let Some(frame) = self.0.frame.get().filter(|_| duties & PUSH_FRAME != 0) {
                guest::push(tier.map_or(*frame, |tier| frame.with_tier(tier)));
                execution.has_frame = true;
            }
            if duties & TELL_AUDIENCE != 0 {
                execution.observers = Some(self.tell_observers(&event));
            }
        }
        execution
    }

    #[cold]
    fn tell_observers(&self, event: &Event) -> Arc<Observers> {
        let mut observers = self.observers();
        if let Some(trap) = &observers.trap {
            trap(self, event);
            // An instrument that the trap attaches is told of this execution.
            drop(Unrecorded::from(std::mem::replace(&mut observers, self.observers())));
        }
        observers.attached().for_each(|instrument| instrument.on_enter(self, event));
        observers
    }
}

/// An execution that is under way. See [`Probe::enter`].
///
/// Dropping it ends the execution without a value, or in a panic as an exception.
#[must_use = "the execution ends when this is dropped"]
pub struct Execution<'p> {
    probe: &'p Probe,
    observers: Option<Arc<Observers>>,
    tier: Option<u8>,
    has_frame: bool,
    _this_thread: PhantomData<*const ()>,
}

impl Execution<'_> {
    /// Ends the execution normally.
    #[inline(always)]
    pub fn returned(mut self, event: Event, value: Option<&dyn Any>) {
        if self.observers.is_some() {
            self.end(&event, Ok(value));
        }
    }

    /// Ends the execution with an error.
    #[inline(always)]
    pub fn threw(mut self, event: Event, error: Option<&dyn Any>) {
        if self.observers.is_some() {
            self.end(&event, Err(error));
        }
    }

    /// Lets the execution outlast this call, for a runtime that reports its end in another hook.
    /// A frame that the probe has pushed is popped now.
    pub fn keep(mut self) -> KeptExecution {
        let observed =
            self.observers.take().map(|observers| (self.probe.clone(), Some(observers).into()));
        KeptExecution { observed, tier: self.tier, _this_thread: PhantomData }
    }

    #[cold]
    fn end(&mut self, event: &Event, outcome: Outcome) {
        tell_end(self.probe, self.observers.take().into(), event, outcome);
    }
}

/// The runtime's value or error.
type Outcome<'a> = Result<Option<&'a dyn Any>, Option<&'a dyn Any>>;

fn outcome_of_drop() -> Outcome<'static> {
    if std::thread::panicking() { Err(None) } else { Ok(None) }
}

fn tell_end(
    probe: &Probe,
    observers: Unrecorded<Option<Arc<Observers>>>,
    event: &Event,
    outcome: Outcome,
) {
    for instrument in observers.iter().flat_map(|observers| observers.attached().rev()) {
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
        if self.observers.is_some() {
            self.end(&Event::in_tier(self.tier), outcome_of_drop());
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
    /// The probe, and the observers that were told of the start; `None` if there were none.
    observed: Option<(Probe, Unrecorded<Option<Arc<Observers>>>)>,
    tier: Option<u8>,
    _this_thread: PhantomData<*const ()>,
}

impl KeptExecution {
    /// Ends the execution normally.
    pub fn returned(mut self, event: Event, value: Option<&dyn Any>) {
        self.end(&event, Ok(value));
    }

    /// Ends the execution with an error.
    pub fn threw(mut self, event: Event, error: Option<&dyn Any>) {
        self.end(&event, Err(error));
    }

    #[inline]
    fn end(&mut self, event: &Event, outcome: Outcome) {
        if let Some((probe, observers)) = self.observed.take() {
            tell_end(&probe, observers, event, outcome);
        }
    }
}

impl Drop for KeptExecution {
    fn drop(&mut self) {
        self.end(&Event::in_tier(self.tier), outcome_of_drop());
    }
}

impl fmt::Debug for KeptExecution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeptExecution").field("tier", &self.tier).finish_non_exhaustive()
    }
}
