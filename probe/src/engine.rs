//! The owner of all probes, probers, listeners, counts and compilation events of a runtime.
//!
//! The engine's lock comes before a probe's. The user's code never runs under either.

use std::any::Any;
use std::fmt;
use std::sync::{Arc, Weak};

use once_cell::race::OnceBox;
use stackspy_model::{SourceSection, Tag};
use stackspy_process::{InheritedLock, Locked, ProcessLock, Unrecorded, own_work};
use stackspy_stacks::guest;

use crate::probe::{Observers, ProbeOwner, Trap};
use crate::subscription::Listeners;
use crate::tracer::tracing::Tracing;
use crate::{Compilations, Event, Node, Probe, Prober, ProberId, Probing, Subscription};

/// Is told of changes in an engine, on the thread that makes them.
#[allow(unused_variables, reason = "the names document the default methods")]
pub trait ProbeListener: Send + Sync + 'static {
    /// A probe has been made. It has no tags yet.
    fn probe_created(&self, probe: &Probe) {}

    /// A probe has got a new tag, with the value that [`Probe::tag_as`] was given.
    fn probe_tagged(&self, probe: &Probe, tag: &Tag, value: Option<&dyn Any>) {}

    /// The tracer has started or stopped. A runtime that enters its probes only on demand needs
    /// this.
    fn tracing_changed(&self, is_collecting: bool) {}

    /// [`Engine::is_observed`] has changed. A runtime that enters its probes only on demand needs
    /// this, if it serves instruments too.
    fn observation_changed(&self, is_observed: bool) {}
}

/// A tag trap could not be set or cleared.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TrapError {
    /// A trap is set already, on this tag.
    #[error("a trap on `{0}` is set already; clear it first")]
    AlreadySet(Tag),
    /// There is no trap to clear.
    #[error("no tag trap is set")]
    NotSet,
}

/// All that tools know of one runtime. Engines are independent, and clones are the same engine.
///
/// ```
/// # mod stackspy { pub use {stackspy_model::*, stackspy_probe::{self as probe, *}}; }
/// use stackspy::Tag;
/// use stackspy::probe::{Engine, Event};
///
/// let engine = Engine::new();
/// let probe = engine.create_probe("main", None, "print(1)");
/// probe.tag_as(Tag::STATEMENT, None);
/// engine.set_tag_trap(Tag::STATEMENT, |probe, _| println!("at {}", probe.description()))?;
/// drop(probe.enter(Event::new()));
/// engine.clear_tag_trap()?;
/// # Ok::<(), stackspy::probe::TrapError>(())
/// ```
#[derive(Clone)]
pub struct Engine(pub(crate) Unrecorded<Arc<EngineCore>>);

#[derive(Default)]
pub(crate) struct EngineCore {
    state: InheritedLock<EngineState>,
    pub(crate) listeners: Listeners<dyn ProbeListener>,
    compilations: Compilations,
}

#[derive(Default)]
pub(crate) struct EngineState {
    pub(crate) probes: Vec<Probe>,
    pub(crate) tracing: Tracing,
    pub(crate) notes: Vec<String>,
    probers: Vec<(ProberId, Arc<dyn Prober>)>,
    probers_registered: u64,
    trap: Option<(Tag, Trap)>,
    pub(crate) attachments: isize,
    /// What the listeners have last been told.
    was_observed: bool,
}

/// Every engine, so that a sampler's wish for statements reaches their probes.
static ENGINES: ProcessLock<Vec<Weak<EngineCore>>> = ProcessLock::new();

impl Engine {
    /// An engine without probes.
    #[expect(clippy::new_without_default, reason = "`global` would be as likely a default")]
    pub fn new() -> Self {
        Self(Unrecorded::new(|| {
            guest::on_detail_change(|| {
                let engines: Vec<_> = ENGINES.lock().iter().filter_map(Weak::upgrade).collect();
                engines.iter().for_each(|engine| engine.change(|_| ()));
            });
            let shared = Arc::<EngineCore>::default();
            let mut engines = ENGINES.lock();
            engines.retain(|engine| engine.strong_count() > 0);
            engines.push(Arc::downgrade(&shared));
            shared
        }))
    }

    /// The process-wide engine, which `STACKSPY=trace` and `compile` report on.
    pub fn global() -> &'static Self {
        static GLOBAL: OnceBox<Engine> = OnceBox::new();
        GLOBAL.get_or_init(|| own_work(|| Box::new(Self::new())))
    }

    /// Makes a probe for a place in the root of this name, for a runtime that has no tree. The
    /// engine keeps it for as long as it lives, so that its counts outlast the code.
    pub fn create_probe(
        &self,
        root: &str,
        section: impl Into<Option<SourceSection>>,
        description: &str,
    ) -> Probe {
        let probe = self.add_probe(root, section.into(), description);
        self.announce(&probe);
        probe
    }

    /// The half of [`create_probe`](Self::create_probe) that runs none of the user's code.
    pub(crate) fn add_probe(
        &self,
        root: &str,
        section: Option<SourceSection>,
        description: &str,
    ) -> Probe {
        let mut state = self.0.state();
        let index = state.probes.len();
        let probe = Probe::new(
            Some(Arc::<EngineCore>::downgrade(&self.0)),
            index,
            root,
            section,
            description,
        );
        state.probes.push(probe.clone());
        probe
    }

    pub(crate) fn announce(&self, probe: &Probe) {
        self.0.listeners.tell(|listener| listener.probe_created(probe));
    }

    /// All probes, oldest first.
    pub fn probes(&self) -> Vec<Probe> {
        self.0.state().probes.clone()
    }

    /// The probes that have the tag, oldest first.
    pub fn probes_tagged_as(&self, tag: &Tag) -> Vec<Probe> {
        self.0.state().probes.iter().filter(|probe| probe.is_tagged_as(tag)).cloned().collect()
    }

    /// Tells the listener of what happens from now on, until the result is dropped.
    pub fn add_listener(&self, listener: impl ProbeListener) -> Subscription {
        self.0.listeners.add(|| Arc::new(listener))
    }

    /// Has the prober visit every tree from now on.
    pub fn register_prober(&self, prober: impl Prober) -> ProberId {
        let mut state = self.0.state();
        state.probers_registered += 1;
        let id = ProberId(state.probers_registered);
        state.probers.push((id, Arc::new(prober)));
        id
    }

    /// Stops a prober, and says whether it was registered. Its probes stay.
    pub fn unregister_prober(&self, id: ProberId) -> bool {
        let mut state = self.0.state();
        let position = state.probers.iter().position(|&(known, _)| known == id);
        let removed = Unrecorded::from(position.map(|at| state.probers.remove(at)));
        drop(state);
        removed.is_some()
    }

    /// Lets each prober visit a finished tree, whose root has this name. A runtime calls this
    /// before the tree first runs or is copied.
    pub fn apply_probers(&self, root: &str, tree: &mut dyn Node) {
        fn visit(prober: &dyn Prober, engine: &Engine, root: &str, node: &mut dyn Node) {
            let create_probe =
                &|section, description: &str| engine.create_probe(root, section, description);
            prober.visit(&mut Probing { create_probe, root, node });
            node.visit_children(&mut |child| visit(prober, engine, root, child));
        }
        let probers = Unrecorded::new(|| self.0.state().probers.clone());
        probers.iter().for_each(|(_, prober)| visit(&**prober, self, root, tree));
    }

    /// Calls `trap` before the instruments at every probe with this tag, present or future.
    pub fn set_tag_trap(
        &self,
        tag: Tag,
        trap: impl Fn(&Probe, &Event) + Send + Sync + 'static,
    ) -> Result<(), TrapError> {
        let trap: Unrecorded<Trap> = Unrecorded::new(|| Arc::new(trap) as Trap);
        let result = self.0.change(|state| match &state.trap {
            Some((tag, _)) => Err(TrapError::AlreadySet(tag.clone())),
            None => {
                state.trap = Some((tag, Arc::clone(&trap)));
                Ok(())
            }
        });
        self.0.announce_observation();
        result
    }

    /// Removes the tag trap.
    pub fn clear_tag_trap(&self) -> Result<(), TrapError> {
        let trap = Unrecorded::from(self.0.change(|state| state.trap.take()));
        self.0.announce_observation();
        if trap.is_some() { Ok(()) } else { Err(TrapError::NotSet) }
    }

    /// Whether the tracer is collecting, a tag trap is set, or any probe has an instrument.
    pub fn is_observed(&self) -> bool {
        self.0.state().is_observed()
    }

    /// Where the runtime reports its compilations, and users read them.
    pub fn compilations(&self) -> &Compilations {
        &self.0.compilations
    }

    /// Adds a caveat to the tracer's reports, such as that counting has switched a compiler off.
    pub fn add_note(&self, note: &str) {
        let notes = &mut self.0.state().notes;
        if !notes.iter().any(|known| known == note) {
            notes.push(note.to_owned());
        }
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let probes = self.0.state().probes.len();
        f.debug_struct("Engine").field("probes", &probes).finish_non_exhaustive()
    }
}

impl EngineCore {
    pub(crate) fn state(&self) -> Locked<'_, EngineState> {
        self.state.lock()
    }

    /// Changes the state, and then brings every probe in line with it.
    pub(crate) fn change<T>(&self, change: impl FnOnce(&mut EngineState) -> T) -> T {
        let mut state = self.state();
        let result = change(&mut state);
        let replaced: Unrecorded<Vec<_>> =
            Unrecorded::new(|| (0..state.probes.len()).map(|index| state.refresh(index)).collect());
        drop(state);
        drop(replaced);
        result
    }

    pub(crate) fn announce_observation(&self) {
        let mut state = self.state();
        let (is_observed, was_observed) = (state.is_observed(), state.was_observed);
        state.was_observed = is_observed;
        drop(state);
        if is_observed != was_observed {
            self.listeners.tell(|listener| listener.observation_changed(is_observed));
        }
    }

    /// Changes the tracer's part, and tells the listeners if it starts or stops by that.
    pub(crate) fn change_tracing<T>(&self, change: impl FnOnce(&mut Tracing) -> T) -> T {
        let (before, result, after) = self.change(|EngineState { tracing, .. }| {
            (tracing.is_collecting(), change(tracing), tracing.is_collecting())
        });
        if before != after {
            self.listeners.tell(|listener| listener.tracing_changed(after));
            self.announce_observation();
        }
        result
    }
}

impl ProbeOwner for EngineCore {
    fn count_attachments(&self, change: isize) {
        self.state().attachments += change;
        self.announce_observation();
    }

    fn probe_tagged(&self, probe: &Probe, tag: &Tag, value: Option<&dyn Any>) {
        let replaced = self.state().refresh(probe.index());
        drop(replaced);
        self.listeners.tell(|listener| listener.probe_tagged(probe, tag, value));
    }
}

impl EngineState {
    fn is_observed(&self) -> bool {
        self.tracing.is_collecting() || self.trap.is_some() || self.attachments > 0
    }

    /// Sets what a probe does when it is entered. Returns the observers that it had.
    fn refresh(&mut self, index: usize) -> Unrecorded<Arc<Observers>> {
        let probe = &self.probes[index];
        let tags = probe.tags();
        self.tracing.refresh(probe, &tags);
        // A root is on the guest stack already.
        probe.set_on_stack(!tags.contains(&Tag::ROOT) && tags.iter().any(guest::is_tag_sampled));
        let trap = self.trap.as_ref().filter(|(tag, _)| tags.contains(tag));
        probe.change_observers(|observers| observers.trap = trap.map(|(_, trap)| trap.clone()))
    }
}
