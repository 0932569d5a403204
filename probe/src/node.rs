//! How a runtime lets its trees be probed.

use std::any::Any;

use once_cell::race::OnceBox;
use stackspy_model::SourceSection;
use stackspy_process::{Unrecorded, own_work, unrecorded};

use crate::Probe;

/// A node of a runtime's tree. A prober may cast it to `&dyn Any` to get the runtime's own type.
///
/// ```
/// # mod stackspy { pub use {stackspy_model::*, stackspy_probe::{self as probe, *}}; }
/// use stackspy::Tag;
/// use stackspy::probe::{Engine, Node, ProbeSlot, Probing};
///
/// struct Statement(ProbeSlot);
///
/// impl Node for Statement {
///     fn probe_slot(&mut self) -> Option<&mut ProbeSlot> {
///         Some(&mut self.0)
///     }
///
///     fn visit_children(&mut self, _: &mut dyn FnMut(&mut dyn Node)) {}
/// }
///
/// let engine = Engine::new();
/// engine.register_prober(|probing: &mut Probing| {
///     if let Some(probe) = probing.probe() {
///         probe.tag_as(Tag::STATEMENT, None);
///     }
/// });
/// let mut tree = Statement(ProbeSlot::new());
/// engine.apply_probers("main", &mut tree);
/// assert_eq!(engine.probes_tagged_as(&Tag::STATEMENT).len(), 1);
/// ```
pub trait Node: Any {
    /// Where the node keeps its probe; `None` if it cannot have one.
    fn probe_slot(&mut self) -> Option<&mut ProbeSlot>;

    /// Calls `visit` on each child.
    fn visit_children(&mut self, visit: &mut dyn FnMut(&mut dyn Node));

    /// Where the node is in its source.
    fn section(&self) -> Option<SourceSection> {
        None
    }

    /// A few words on what the node is.
    fn description(&self) -> String {
        String::new()
    }
}

/// A node's place for its one probe. Clones share the probe that it has by then.
#[derive(Clone, Debug)]
pub struct ProbeSlot(Probe);

/// The probe of empty slots, so that checking a slot needs no test for emptiness.
fn never_active() -> &'static Probe {
    static PROBE: OnceBox<Probe> = OnceBox::new();
    let make = || Box::new(Probe::new(None, 0, "", None, ""));
    PROBE.get().unwrap_or_else(|| own_work(|| PROBE.get_or_init(make)))
}

impl ProbeSlot {
    /// An empty slot.
    pub fn new() -> Self {
        Self(never_active().clone())
    }

    /// The probe, if a prober has asked for one.
    pub fn get(&self) -> Option<&Probe> {
        Some(&self.0).filter(|&probe| probe != never_active())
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

/// Names a registered prober, for [`Engine::unregister_prober`](crate::Engine::unregister_prober).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ProberId(pub(crate) u64);

/// A prober's view of one node.
pub struct Probing<'a> {
    pub(crate) create_probe: &'a dyn Fn(Option<SourceSection>, &str) -> Probe,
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
            let (section, description) =
                unrecorded(|| (self.node.section(), self.node.description()));
            let description = Unrecorded::from(description);
            *self.node.probe_slot()? = ProbeSlot((self.create_probe)(section, &description));
        }
        self.node.probe_slot()?.get().cloned()
    }
}

impl std::fmt::Debug for Probing<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Probing").field("root", &self.root).finish_non_exhaustive()
    }
}
