//! One place in a guest program, and all that is attached to it.

use std::any::Any;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use arc_swap::ArcSwap;
use stackspy_process::{InheritedLock, Unrecorded, gate};
use stackspy_report::{SourceSection, Tag};
use stackspy_stacks::guest::{self, GuestFrame};

use crate::counter::Counter;
use crate::engine::Shared;
use crate::instrument::{Attached, Audience};
use crate::{Attachment, Event, Execution, Instrument};

/// What an execution of the probe has to do. With none of these, it does nothing.
const COUNT: u8 = 1;
const PUSH_FRAME: u8 = 2;
const TELL_AUDIENCE: u8 = 4;

/// Binds one place in a guest program to tags, and to the instruments attached at run time.
///
/// Clones are the same probe, so copies of a tree, inlined or compiled, share it.
///
/// ```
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
pub struct Probe(Unrecorded<Arc<ProbeState>>);

#[derive(Default)]
struct ProbeState {
    duties: AtomicU8,
    counter: OnceLock<Counter>,
    frame: OnceLock<GuestFrame>,
    root: String,
    section: Option<SourceSection>,
    description: String,
    engine: Weak<Shared>,
    /// Its position among the engine's probes.
    index: usize,
    tags: InheritedLock<Vec<Tag>>,
    audience: ArcSwap<Audience>,
    /// Held while the audience is changed.
    audience_change: InheritedLock<()>,
}

impl Probe {
    pub(crate) fn new(
        engine: Weak<Shared>,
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

    /// A few words on what is there.
    pub fn description(&self) -> &str {
        &self.0.description
    }

    /// Adds a tag. The first time, the engine's listeners hear of it, and get `value`.
    pub fn tag_as(&self, tag: Tag, value: Option<&dyn Any>) {
        let mut tags = self.0.tags.lock();
        if tags.contains(&tag) {
            return;
        }
        tags.push(tag.clone());
        drop(tags);
        if let Some(engine) = self.0.engine.upgrade() {
            engine.probe_tagged(self, &tag, value);
        }
    }

    /// Whether it has the tag.
    pub fn is_tagged_as(&self, tag: &Tag) -> bool {
        self.0.tags.lock().contains(tag)
    }

    /// Its tags, in the order in which they were added.
    pub fn tags(&self) -> Vec<Tag> {
        self.0.tags.lock().clone()
    }

    /// Attaches an instrument until the result is dropped. It may be called from any thread, and
    /// from inside an instrument.
    pub fn attach<I: Instrument>(&self, instrument: I) -> Attachment<I> {
        let attached = Unrecorded::new(|| Attached::new(instrument));
        self.change_audience(|audience| {
            audience.instruments.push(Arc::<Attached<I>>::clone(&attached))
        });
        let attachment = Attachment { probe: self.clone(), attached };
        self.count_attachments(1);
        attachment
    }

    pub(crate) fn count_attachments(&self, change: isize) {
        if let Some(engine) = self.0.engine.upgrade() {
            engine.state().attachments += change;
            engine.announce_observation();
        }
    }

    /// Whether any tool needs to hear of executions. It is one load, and while it is false, a
    /// runtime may skip [`enter`](Self::enter).
    #[inline(always)]
    pub fn is_active(&self) -> bool {
        self.0.duties.load(Ordering::Relaxed) != 0
    }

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
            audience: None,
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
                execution.audience = Some(self.tell_audience(&event));
            }
        }
        execution
    }

    #[cold]
    fn tell_audience(&self, event: &Event) -> Arc<Audience> {
        let mut audience = self.audience();
        if let Some(trap) = &audience.trap {
            trap(self, event);
            // An instrument that the trap attaches hears this execution.
            drop(Unrecorded::from(std::mem::replace(&mut audience, self.audience())));
        }
        audience.attached().for_each(|instrument| instrument.on_enter(self, event));
        audience
    }

    fn audience(&self) -> Arc<Audience> {
        // A thread's first load allocates.
        let _paused = gate::pause();
        self.0.audience.load_full()
    }

    /// Returns the audience as it was. Dropping that may run the user's code, so hold no lock then.
    pub(crate) fn change_audience(
        &self,
        change: impl FnOnce(&mut Audience),
    ) -> Unrecorded<Arc<Audience>> {
        let _changing = self.0.audience_change.lock();
        let mut changed = Audience::clone(&self.audience());
        change(&mut changed);
        self.set_duty(TELL_AUDIENCE, !changed.is_empty());
        self.0.audience.swap(Arc::new(changed)).into()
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
