//! How a runtime lets its trees be probed, and probes in plain Rust.

use std::any::Any;
use std::sync::{LazyLock, OnceLock, Weak};

use stackspy_process::{Unrecorded, unrecorded};
use stackspy_report::{SourceSection, Tag};

use crate::{Engine, Event, Execution, Probe};

/// A node of a runtime's tree. A prober may cast it to `&dyn Any` to get the runtime's own type.
pub trait Node: Any {
    /// Where the node keeps its probe; `None` if it cannot have one.
    fn probe_slot(&mut self) -> Option<&mut ProbeSlot>;

    /// Calls `visit` on each child.
    fn visit_children(&mut self, visit: &mut dyn FnMut(&mut dyn Node));

    /// Where the node is in its source.
    fn section(&self) -> Option<SourceSection> {
        None
    }

    /// A few words on what it is.
    fn description(&self) -> String {
        String::new()
    }
}

/// A node's place for its one probe. Clones share the probe that it has by then.
#[derive(Clone, Debug)]
pub struct ProbeSlot(Probe);

/// Fills empty slots, so that checking a slot needs no test for emptiness.
static NEVER_ACTIVE: LazyLock<Probe> = LazyLock::new(|| Probe::new(Weak::new(), 0, "", None, ""));

impl ProbeSlot {
    /// An empty slot.
    pub fn new() -> Self {
        Self(NEVER_ACTIVE.clone())
    }

    /// The probe, if a prober has asked for one.
    pub fn get(&self) -> Option<&Probe> {
        Some(&self.0).filter(|&probe| *probe != *NEVER_ACTIVE)
    }

    /// The probe, if it [is active](Probe::is_active). This is the check for a runtime's hot path.
    #[inline(always)]
    pub fn active(&self) -> Option<&Probe> {
        if self.0.is_active() { Some(&self.0) } else { None }
    }
}

impl Default for ProbeSlot {
    fn default() -> Self {
        Self::new()
    }
}

/// Decides which nodes get probes, and tags them. A closure that takes a [`Probing`] is one.
pub trait Prober: Send + Sync + 'static {
    /// Called on each node of a finished tree, parents first.
    fn visit(&self, probing: &mut Probing);
}

impl<F: Fn(&mut Probing) + Send + Sync + 'static> Prober for F {
    fn visit(&self, probing: &mut Probing) {
        self(probing);
    }
}

/// Names a registered prober, for [`Engine::unregister_prober`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ProberId(pub(crate) u64);

/// A prober's view of one node.
pub struct Probing<'a> {
    pub(crate) engine: &'a Engine,
    pub(crate) root: &'a str,
    pub(crate) node: &'a mut dyn Node,
}

impl Probing<'_> {
    /// The node.
    pub fn node(&self) -> &dyn Node {
        self.node
    }

    /// The node's probe, which is made on first use; `None` if the node has no slot.
    pub fn probe(&mut self) -> Option<Probe> {
        if self.node.probe_slot()?.get().is_none() {
            let section = unrecorded(|| self.node.section());
            let description = Unrecorded::new(|| self.node.description());
            *self.node.probe_slot()? =
                ProbeSlot(self.engine.create_probe(self.root, section, &description));
        }
        self.node.probe_slot()?.get().cloned()
    }
}

impl std::fmt::Debug for Probing<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Probing").field("root", &self.root).finish_non_exhaustive()
    }
}

/// What [`probe!`](crate::probe!) expands to.
pub struct StaticProbe {
    place: (&'static str, &'static str, u32, u32),
    probe: OnceLock<Probe>,
}

impl StaticProbe {
    /// A probe that is made when it is first entered.
    pub const fn new(name: &'static str, file: &'static str, line: u32, column: u32) -> Self {
        Self { place: (name, file, line, column), probe: OnceLock::new() }
    }

    /// Enters it.
    #[inline(always)]
    pub fn enter(&'static self) -> Execution<'static> {
        self.probe.get().unwrap_or_else(|| self.create()).enter(Event::new())
    }

    #[cold]
    fn create(&self) -> &Probe {
        let (name, file, line, column) = self.place;
        self.probe.get_or_init(|| {
            let section =
                || SourceSection::new(file, line).with_column(column).with_language("rust");
            let probe = Engine::global().create_probe(name, unrecorded(section), name);
            probe.tag_as(Tag::ROOT, None);
            probe
        })
    }
}

/// Puts a probe of the [process-wide engine](crate::Engine::global) in Rust code. It is a root
/// with the given name, and its execution lasts until the end of the block.
///
/// ```
/// fn evict() {
///     stackspy::probe!("cache eviction");
/// }
///
/// let tracer = stackspy::CpuTracer::find(stackspy::probe::Engine::global());
/// tracer.set_collecting(true);
/// (0..3).for_each(|_| evict());
/// assert_eq!(tracer.payloads()[0].count(), 3);
/// ```
#[macro_export]
macro_rules! probe {
    ($name:expr $(,)?) => {
        let _execution = {
            static PROBE: $crate::StaticProbe = $crate::StaticProbe::new(
                $name,
                ::core::file!(),
                ::core::line!(),
                ::core::column!(),
            );
            PROBE.enter()
        };
    };
}
