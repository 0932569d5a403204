//! One place in a guest program, and all that is attached to it.

use std::any::Any;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use arc_swap::ArcSwap;
use stackspy_model::{SourceSection, Tag};
use stackspy_process::{InheritedLock, Unrecorded, gate};
use stackspy_stacks::guest::GuestFrame;

use crate::counter::Counter;
use crate::event::Event;

/// The flags that say what an execution of the probe has to do. Without any, it does nothing.
pub(crate) const COUNT: u8 = 1;
pub(crate) const PUSH_FRAME: u8 = 2;
pub(crate) const TELL_AUDIENCE: u8 = 4;

/// What a probe tells the engine that it belongs to.
pub(crate) trait ProbeOwner: Send + Sync {
    fn probe_tagged(&self, probe: &Probe, tag: &Tag, value: Option<&dyn Any>);

    /// The probe has gained or lost this many instruments.
    fn count_attachments(&self, change: isize);
}

/// Binds one place in a guest program to tags, and to the instruments attached at run time.
///
/// Clones are the same probe, so copies of a tree, inlined or compiled, share it.
///
/// ```
/// # mod stackspy { pub use {stackspy_model::*, stackspy_probe::{self as probe, *}}; }
/// use stackspy::probe::{Engine, Event};
/// use stackspy::{SourceSection, Tag};
///
/// let engine = Engine::new();
/// let probe = engine.create_probe("main", SourceSection::new("a.mini", 2), "x = 1");
/// probe.tag_as(Tag::STATEMENT, None);
///
/// // Wherever the runtime runs that statement:
/// let execution = probe.enter(Event::new().with_tier(0));
/// let value = 1;
/// execution.returned(Event::new().with_tier(0), Some(&value));
/// ```
#[derive(Clone)]
pub struct Probe(pub(crate) Unrecorded<Arc<ProbeState>>);

#[derive(Default)]
pub(crate) struct ProbeState {
    pub(crate) duties: AtomicU8,
    pub(crate) counter: OnceLock<Counter>,
    pub(crate) frame: OnceLock<GuestFrame>,
    root: String,
    section: Option<SourceSection>,
    description: String,
    engine: Option<Weak<dyn ProbeOwner>>,
    /// The probe's position among the engine's.
    index: usize,
    tags: InheritedLock<Vec<Tag>>,
    observers: ArcSwap<Observers>,
    /// Held while the observers are changed.
    observers_change: InheritedLock<()>,
}

impl Probe {
    pub(crate) fn new(
        engine: Option<Weak<dyn ProbeOwner>>,
        index: usize,
        root: &str,
        section: Option<SourceSection>,
        description: &str,
    ) -> Self {
        Self(Unrecorded::new(|| {
            let (root, description) = (root.to_owned(), description.to_owned());
            Arc::new(ProbeState {
                root,
                section,
                description,
                engine,
                index,
                ..ProbeState::default()
            })
        }))
    }

    /// The name of the function or script that the place is in.
    pub fn root_name(&self) -> &str {
        &self.0.root
    }

    /// Where the place is, if it has a source.
    pub fn section(&self) -> Option<&SourceSection> {
        self.0.section.as_ref()
    }

    /// A few words on the code at the place.
    pub fn description(&self) -> &str {
        &self.0.description
    }

    /// Adds a tag. The first time, the engine's listeners are told, and get `value`.
    pub fn tag_as(&self, tag: Tag, value: Option<&dyn Any>) {
        let mut tags = self.0.tags.lock();
        if tags.contains(&tag) {
            return;
        }
        tags.push(tag.clone());
        drop(tags);
        if let Some(engine) = self.engine() {
            engine.probe_tagged(self, &tag, value);
        }
    }

    /// Whether the probe has the tag.
    pub fn is_tagged_as(&self, tag: &Tag) -> bool {
        self.0.tags.lock().contains(tag)
    }

    /// The probe's tags, in the order in which they were added.
    pub fn tags(&self) -> Vec<Tag> {
        self.0.tags.lock().clone()
    }

    pub(crate) fn count_attachments(&self, change: isize) {
        if let Some(engine) = self.engine() {
            engine.count_attachments(change);
        }
    }

    fn engine(&self) -> Option<Arc<dyn ProbeOwner>> {
        self.0.engine.as_ref()?.upgrade()
    }

    /// Whether any tool needs to be told of executions. It is one load, and while it is false, a
    /// runtime may skip [`enter`](Self::enter).
    #[inline(always)]
    pub fn is_active(&self) -> bool {
        self.0.duties.load(Ordering::Relaxed) != 0
    }

    pub(crate) fn observers(&self) -> Arc<Observers> {
        // A thread's first load allocates.
        let _own_work = gate::own_work();
        self.0.observers.load_full()
    }

    /// Changes the observers, and returns the old ones. Dropping those may run the user's code, so
    /// hold no lock then.
    pub(crate) fn change_observers(
        &self,
        change: impl FnOnce(&mut Observers),
    ) -> Unrecorded<Arc<Observers>> {
        let _changing = self.0.observers_change.lock();
        let mut changed = Observers::clone(&self.observers());
        change(&mut changed);
        self.set_duty(TELL_AUDIENCE, !changed.is_empty());
        self.0.observers.swap(Arc::new(changed)).into()
    }

    pub(crate) fn set_counting(&self, counts: bool) {
        self.set_duty(COUNT, counts);
    }

    pub(crate) fn set_on_stack(&self, is_wanted: bool) {
        if is_wanted {
            self.0.frame.get_or_init(|| {
                GuestFrame::tagged(&self.0.root, self.0.section.clone(), &self.tags())
            });
        }
        self.set_duty(PUSH_FRAME, is_wanted);
    }

    fn set_duty(&self, duty: u8, is_on: bool) {
        match is_on {
            true => self.0.duties.fetch_or(duty, Ordering::Release),
            false => self.0.duties.fetch_and(!duty, Ordering::Release),
        };
    }

    pub(crate) fn counter(&self) -> &Counter {
        self.0.counter.get_or_init(Counter::new)
    }

    pub(crate) fn index(&self) -> usize {
        self.0.index
    }
}

impl PartialEq for Probe {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Probe {}

impl Hash for Probe {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

impl fmt::Debug for Probe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Probe")
            .field("root", &self.0.root)
            .field("section", &self.0.section)
            .field("description", &self.0.description)
            .field("tags", &self.tags())
            .finish()
    }
}

/// Is told of the executions of a probe, on the threads that run it.
///
/// An instrument may attach and detach instruments, itself included. One that is attached in the
/// middle of an execution is not told of that execution's end.
///
/// ```
/// # mod stackspy { pub use {stackspy_model::*, stackspy_probe::{self as probe, *}}; }
/// use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
/// use stackspy::probe::{Engine, Event, Instrument, Probe};
///
/// struct Entries(AtomicU32);
///
/// impl Instrument for Entries {
///     fn on_enter(&self, _: &Probe, _: &Event) {
///         self.0.fetch_add(1, Relaxed);
///     }
/// }
///
/// let probe = Engine::new().create_probe("main", None, "x = 1");
/// let entries = probe.attach(Entries(AtomicU32::new(0)));
/// drop(probe.enter(Event::new()));
/// assert_eq!(entries.0.load(Relaxed), 1);
/// ```
#[allow(unused_variables, reason = "the names document the default methods")]
pub trait Instrument: Send + Sync + 'static {
    /// The code at the probe is about to run.
    fn on_enter(&self, probe: &Probe, event: &Event) {}

    /// The code has ended normally, with the runtime's value if there is one.
    fn on_return(&self, probe: &Probe, event: &Event, value: Option<&dyn Any>) {}

    /// The code has ended with the runtime's error, or with none if that is unknown, as in a panic.
    fn on_exception(&self, probe: &Probe, event: &Event, error: Option<&dyn Any>) {}
}

pub(crate) struct Attached<I: ?Sized> {
    pub(crate) is_detached: AtomicBool,
    pub(crate) instrument: I,
}

impl<I> Attached<I> {
    pub(crate) fn new(instrument: I) -> Arc<Self> {
        Arc::new(Self { is_detached: AtomicBool::new(false), instrument })
    }
}

pub(crate) type Trap = Arc<dyn Fn(&Probe, &Event) + Send + Sync>;

/// The trap and the instruments that are told of a probe's executions. The set is replaced and
/// never changed, so executions use it without a lock.
#[derive(Clone, Default)]
pub(crate) struct Observers {
    pub(crate) trap: Option<Trap>,
    pub(crate) instruments: Vec<Arc<Attached<dyn Instrument>>>,
}

impl Observers {
    pub(crate) fn is_empty(&self) -> bool {
        self.trap.is_none() && self.instruments.is_empty()
    }

    pub(crate) fn attached(&self) -> impl DoubleEndedIterator<Item = &dyn Instrument> {
        let attached = self.instruments.iter().filter(|a| !a.is_detached.load(Ordering::Acquire));
        attached.map(|attached| &attached.instrument)
    }
}
