//! Guest frames as one word each.

use std::fmt;
use std::sync::Arc;

use stackspy_model::internals::EntryInternals;
use stackspy_model::{FrameData, Origin, SourceSection, StackTraceEntry, Tag};
use stackspy_process::own_work;

use super::interned::{Interned, index_of};
use crate::RawFrame;
use crate::raw_frame::Decoded;

/// A function, statement or expression of a guest program, with the tier that runs it.
///
/// A frame is one word. Make it once, when the code is loaded: making it takes a lock, and its name
/// is kept until the process ends. Equal frames share that memory.
///
/// ```
/// # mod stackspy { pub use {stackspy_model::*, stackspy_stacks::{guest, labels::*}}; }
/// use stackspy::SourceSection;
/// use stackspy::guest::GuestFrame;
///
/// let fib = GuestFrame::new("fib", SourceSection::new("fib.mini", 3).with_language("mini"));
/// let _frame = fib.with_tier(0).enter();
/// assert_eq!(fib.entry().to_string(), "fib (fib.mini:3)");
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct GuestFrame(pub(super) RawFrame);

impl GuestFrame {
    /// A root: a function, method or script. Its tier is unknown until it is set.
    pub fn new(name: &str, section: impl Into<Option<SourceSection>>) -> Self {
        Self::tagged(name, section, &[Tag::ROOT])
    }

    /// A frame with any tags. For a statement or expression, give the name of the root around it.
    pub fn tagged(root: &str, section: impl Into<Option<SourceSection>>, tags: &[Tag]) -> Self {
        Self::intern(|| {
            let (name, section, tags) = (root.to_owned(), section.into(), tags.to_vec());
            Interned::Frame(Box::new(FrameData {
                name,
                section,
                tags,
                origin: Origin::Guest,
                ..FrameData::default()
            }))
        })
    }

    /// The place in a [`DeferredStack`](super::DeferredStack) where the guest called the native
    /// function at this address. The frame is not shown: it puts the guest and native stacks in
    /// order.
    pub fn native_call(function: *const ()) -> Self {
        Self::intern(|| Interned::NativeCall(function.addr()))
    }

    /// Like [`native_call`](Self::native_call), for a runtime that does not know the address. The
    /// frame stands for the next function that the [declared](super::declare_interpreter)
    /// interpreter has called, so leave it out for the interpreter's own.
    pub fn unknown_native_call() -> Self {
        Self::intern(|| Interned::UnknownNativeCall)
    }

    fn intern(make: impl FnOnce() -> Interned) -> Self {
        own_work(|| {
            let interned = Arc::new(make());
            let is_native_call = !matches!(*interned, Interned::Frame(_));
            Self(RawFrame::guest(index_of(interned), is_native_call))
        })
    }

    /// This frame while a line of its source runs. Sites and listings then name that line, and a
    /// function still has one row. It takes no lock. Lines from 4,194,304 on count as unknown.
    #[inline]
    #[must_use]
    pub fn at_line(self, line: u32) -> Self {
        Self(self.0.at_line(line))
    }

    /// This frame in a tier, where 0 is the interpreter.
    #[inline]
    #[must_use]
    pub fn with_tier(self, tier: u8) -> Self {
        Self(self.0.with_tier(tier))
    }

    /// This frame, known to be inlined into its caller or known not to be.
    #[inline]
    #[must_use]
    pub fn with_inlined(self, inlined: bool) -> Self {
        Self(self.0.with_inlined(inlined))
    }

    /// The frame as reports show it.
    pub fn entry(self) -> StackTraceEntry {
        own_work(|| match self.0.decode() {
            Decoded::Guest(data) => StackTraceEntry::from_data(*data),
            _ => StackTraceEntry::marker("native call"),
        })
    }
}

impl fmt::Debug for GuestFrame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GuestFrame({})", self.entry())
    }
}
