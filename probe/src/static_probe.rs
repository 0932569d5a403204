//! Probes in Rust code.

use std::cell::Cell;

use once_cell::race::OnceRef;
use stackspy_model::{SourceSection, Tag};
use stackspy_process::{InheritedLock, wait_until};

use crate::{Engine, Event, Execution, Probe};

thread_local! {
    /// Whether this thread is telling listeners of a new static probe.
    static IS_ANNOUNCING: Cell<bool> = const { Cell::new(false) };
}

/// What [`probe!`](crate::probe!) expands to.
pub struct StaticProbe {
    place: (&'static str, &'static str, u32, u32),
    /// The probe, as soon as it exists.
    made: InheritedLock<Option<&'static Probe>>,
    /// The probe, once the listeners have been told of it.
    ready: OnceRef<'static, Probe>,
}

impl StaticProbe {
    /// A probe that is made when it is first entered.
    pub const fn new(name: &'static str, file: &'static str, line: u32, column: u32) -> Self {
        let place = (name, file, line, column);
        Self { place, made: InheritedLock::new(None), ready: OnceRef::new() }
    }

    /// Enters the probe, and makes it first if it is new.
    #[inline(always)]
    pub fn enter(&'static self) -> Execution<'static> {
        self.ready.get().unwrap_or_else(|| self.create()).enter(Event::new())
    }

    /// Listeners run under no lock, since they may reach this probe or another.
    #[cold]
    fn create(&self) -> &'static Probe {
        let (probe, is_new) = self.make();
        if is_new {
            let _announcing = Announcing(IS_ANNOUNCING.replace(true));
            Engine::global().announce(probe);
            probe.tag_as(Tag::ROOT, None);
        } else if !IS_ANNOUNCING.get() {
            // The instruments that the listeners attach should be told of this execution too.
            wait_until(|| self.ready.get().is_some());
        }
        // The thread that makes the probe may be slow, or further up this stack. A second tagging
        // does nothing.
        probe.tag_as(Tag::ROOT, None);
        self.ready.get_or_init(|| probe)
    }

    /// The probe, and whether this call made it.
    fn make(&self) -> (&'static Probe, bool) {
        let (name, file, line, column) = self.place;
        let (engine, mut made) = (Engine::global(), self.made.lock());
        let is_new = made.is_none();
        let probe = made.get_or_insert_with(|| {
            let section = SourceSection::new(file, line).with_column(column).with_language("rust");
            Box::leak(Box::new(engine.add_probe(name, Some(section), name)))
        });
        (probe, is_new)
    }
}

/// Restores [`IS_ANNOUNCING`] to this value.
struct Announcing(bool);

impl Drop for Announcing {
    fn drop(&mut self) {
        IS_ANNOUNCING.set(self.0);
    }
}

/// Puts a probe of the [process-wide engine](crate::Engine::global) in Rust code. It is a root
/// with the given name, and its execution lasts until the end of the block.
///
/// ```
/// # mod stackspy { pub use {stackspy_model::*, stackspy_probe::{self as probe, *}}; }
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
