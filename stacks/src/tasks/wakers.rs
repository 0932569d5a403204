//! The wakers that wrapped futures are polled with. Each passes every wake on, once and at once.
//!
//! A leaf future skips the clone if the waker that it has [`will_wake`](Waker::will_wake) the present
//! one, and its await would then not be seen. So a clone of the [`ContextWaker`] has an
//! [`AwaitState`] of its own, and equals no other.
//!
//! Hazard: some leaves wake the waker that they replace, or list every waker that is new to them. With
//! ever new wakers, they would spin or grow. So at [such a site](super::sites::Site::compares_wakers)
//! a clone is a *shared* one, which equals the context's waker as it would without us.

use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::task::{Context, RawWaker, RawWakerVTable, Waker};

use stackspy_process::gate;
use stackspy_process::os::ticks;

use super::sums::Sums;
use super::task::{Task, TaskId, WakeSource};
use super::thread::{self, Call, ThreadMark};
use super::wait::Place;
use super::waker_state::{AwaitState, ContextState, release};
use super::{polls, sites, table};
use crate::labels;
use crate::unwind::Registers;

/// Tells a task of a wake, and has `wake_hosts` pass it on. `unused` is the data of the waker, if that
/// is gone with this wake.
fn wake(
    task: TaskId,
    source: WakeSource,
    mut unused: Option<Arc<AwaitState>>,
    wake_hosts: impl FnOnce(),
) {
    let (now, thread, inner_place) = (ticks(), ThreadMark::current(), Call::Wake.inner_place());
    let woken = table::with_spares(task, |task, spares| {
        let woken = task.wake(now, thread, source, inner_place);
        if let Some(state) = unused.take() {
            task.unregister(state.registration);
            spares.awaits.keep(state);
        }
        woken
    });
    unused.map(release);
    if let Some(suspended_since) = woken.and_then(|woken| woken.suspended_since) {
        polls::charge_late_wake(suspended_since, now);
    }
    Call::Wake.pass_on(woken.and_then(|woken| woken.place_for_outer), wake_hosts);
}

/// The waker in the context of one wrapped future's polls.
pub(super) struct ContextWaker(Arc<ContextState>);

static CONTEXT_VTABLE: RawWakerVTable =
    RawWakerVTable::new(clone_context, wake_shared, wake_context_by_ref, drop_shared);

impl ContextWaker {
    /// Enters a task into the table, and makes its waker. Give that up through [`end`](Self::end).
    pub(super) fn of_new(task: Task) -> Option<Self> {
        table::add(task, |id, spares| Self(spares.contexts.share(ContextState::new(id))))
    }

    pub(super) fn task(&self) -> TaskId {
        self.0.task
    }

    /// Takes the task out of the table, and gives it to `end_task` unless it is gone already.
    pub(super) fn end(self, end_task: impl FnOnce(&mut Task, &mut Sums)) {
        let (task, mut state) = (self.task(), Some(self.0));
        table::remove(task, |task, sums, spares| {
            end_task(task, sums);
            state.take().into_iter().for_each(|state| spares.contexts.keep(state));
        });
        state.map(release);
    }

    /// Calls `poll` with a context whose waker stands for `hosts`.
    pub(super) fn lend(
        &mut self,
        hosts: &Waker,
        poll: &mut dyn FnMut(&mut Context<'_>) -> bool,
    ) -> bool {
        // The future has moved to another task, so the shared clones must not equal its new waker.
        let has_shared_clones = Arc::strong_count(&self.0) > 1;
        if has_shared_clones && self.0.with_kept(|kept| !kept.will_wake(hosts)) == Some(true) {
            let _own_work = gate::own_work();
            self.0 = Arc::new(ContextState::new(self.task()));
        }
        self.0.lend(hosts);
        // SAFETY: The functions of the table expect a `ContextState`, which outlives the poll. Those
        // that give up a reference are never called, since the waker is only lent.
        let waker = unsafe { Waker::new(Arc::as_ptr(&self.0).cast(), &CONTEXT_VTABLE) };
        poll(&mut Context::from_waker(&ManuallyDrop::new(waker)))
    }
}

/// The place that the caller of the function with these registers awaits at, during a tracked poll.
fn place_of(registers: &Registers) -> Option<Place> {
    let site = thread::is_polling().then(|| sites::capture(registers))??;
    Some(Place { site, labels: labels::current_id() })
}

/// # Safety
/// This function and the next three need the data of a waker with [`CONTEXT_VTABLE`].
#[inline(never)]
unsafe fn clone_context(data: *const ()) -> RawWaker {
    // SAFETY: The waker keeps the state alive.
    let state = unsafe { &*data.cast::<ContextState>() };
    let place = match Call::Clone.inner_place() {
        Some(place) => Some(place),
        None => place_of(&Registers::here()),
    };
    let thread = ThreadMark::current();
    let register = |place| {
        table::with_spares(state.task, |task, spares| {
            let (registration, hosts) = (task.register(thread, place)?, Waker::noop().clone());
            Some(spares.awaits.share(AwaitState { hosts, task: state.task, registration }))
        })?
    };
    let mut own = place.and_then(register);
    // SAFETY: The caller has the waker, and each clone owns one reference to its state.
    Call::Clone.pass_on(place, || unsafe {
        if let Some(own) = own.as_mut().and_then(Arc::get_mut) {
            own.hosts = state.with_hosts(Waker::clone);
        }
        if let Some(own) = own {
            return RawWaker::new(Arc::into_raw(own).cast(), &AWAIT_VTABLE);
        }
        state.add_shared();
        Arc::increment_strong_count(data.cast::<ContextState>());
        RawWaker::new(data, &CONTEXT_VTABLE)
    })
}

#[inline(never)]
unsafe fn wake_context_by_ref(data: *const ()) {
    // SAFETY: The waker keeps the state alive.
    let state = unsafe { &*data.cast::<ContextState>() };
    let source = WakeSource::Context { here: place_of(&Registers::here()) };
    // SAFETY: The caller has the waker.
    wake(state.task, source, None, || unsafe { state.with_hosts(Waker::wake_by_ref) });
}

unsafe fn wake_shared(data: *const ()) {
    // SAFETY: The caller gives up a shared clone, which is dropped even if the host's waker panics.
    let (waker, state) =
        unsafe { (Waker::new(data, &CONTEXT_VTABLE), &*data.cast::<ContextState>()) };
    wake(state.task, WakeSource::Context { here: None }, None, || {
        state.with_kept(Waker::wake_by_ref);
    });
    drop(waker);
}

unsafe fn drop_shared(data: *const ()) {
    // SAFETY: Only shared clones are dropped, and each owns one reference.
    let state = unsafe { Arc::from_raw(data.cast::<ContextState>()) };
    let (task, unused) = (state.task, state.remove_shared());
    release(state);
    if let Some(hosts) = unused {
        table::with(task, |task, _| task.forget_shared());
        drop(release(hosts));
    }
}

static AWAIT_VTABLE: RawWakerVTable =
    RawWakerVTable::new(clone_await, wake_await, wake_await_by_ref, drop_await);

/// # Safety
/// This function and the next three need the data of a waker with [`AWAIT_VTABLE`].
unsafe fn clone_await(data: *const ()) -> RawWaker {
    // SAFETY: The waker owns a reference, and its clone owns the new one.
    unsafe { Arc::increment_strong_count(data.cast::<AwaitState>()) };
    RawWaker::new(data, &AWAIT_VTABLE)
}

unsafe fn wake_await_by_ref(data: *const ()) {
    // SAFETY: The waker keeps its data alive.
    let AwaitState { hosts, task, registration } = unsafe { &*data.cast::<AwaitState>() };
    wake(*task, WakeSource::Await(*registration), None, || hosts.wake_by_ref());
}

/// Takes the host's waker out, unless there are other clones.
fn take_hosts(state: &mut Arc<AwaitState>) -> Option<Waker> {
    Some(std::mem::replace(&mut Arc::get_mut(state)?.hosts, Waker::noop().clone()))
}

unsafe fn wake_await(data: *const ()) {
    // SAFETY: The caller gives up its reference.
    let mut state = unsafe { Arc::from_raw(data.cast::<AwaitState>()) };
    match take_hosts(&mut state) {
        Some(hosts) => {
            wake(state.task, WakeSource::Await(state.registration), Some(state), || hosts.wake())
        }
        // SAFETY: The new waker owns the caller's reference.
        None => unsafe { Waker::new(Arc::into_raw(state).cast(), &AWAIT_VTABLE) }.wake_by_ref(),
    }
}

unsafe fn drop_await(data: *const ()) {
    // SAFETY: The caller gives up its reference.
    let mut state = unsafe { Arc::from_raw(data.cast::<AwaitState>()) };
    let AwaitState { task, registration, .. } = *state;
    // If two clones are dropped at once, neither finds itself the only one, and `release` decides.
    let (hosts, mut unused) = match take_hosts(&mut state) {
        Some(hosts) => (Some(hosts), Some(state)),
        None => (release(state).map(|last| last.hosts), None),
    };
    if hosts.is_some() {
        table::with_spares(task, |task, spares| {
            task.unregister(registration);
            unused.take().into_iter().for_each(|state| spares.awaits.keep(state));
        });
    }
    unused.map(release);
}
