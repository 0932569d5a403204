//! Machine code that a runtime has generated, as it registers it.

mod prologues;
pub(crate) mod table;
mod unwinding;

use std::fmt;
use std::ops::Range;

use stackspy_process::Unrecorded;

use self::table::{CODE, CodeTable};
use super::GuestFrame;
use crate::ranges::Registration;
pub use unwinding::Unwinding;

/// Shows generated code in samples and allocation contexts, until it is dropped.
///
/// ```
/// # mod stackspy { pub use {stackspy_model::*, stackspy_stacks::{guest, labels::*}}; }
/// use stackspy::guest::{GeneratedCode, GuestFrame, Unwinding};
///
/// # let machine_code = &[0u8; 96];
/// let [area, square] = ["area", "square"].map(|name| GuestFrame::new(name, None));
/// let _registered = GeneratedCode::builder(machine_code, Unwinding::FramePointer)
///     .tier(1)
///     .frames(0..20, [area])
///     .frames(20..48, [square, area]) // `square` is inlined here.
///     .frames(48..64, [area])
///     .register();
/// ```
///
/// The code is never read after that, so it may be freed at any time. A frame keeps the name that
/// it had when it was captured. Registering code at the same addresses takes the place of this.
#[must_use = "the code is unknown again when this is dropped"]
pub struct GeneratedCode(Registration<CodeTable>);

impl GeneratedCode {
    /// Describes the code where it runs, which must be outside the program and its libraries.
    pub fn builder(code: &[u8], unwinding: Unwinding) -> GeneratedCodeBuilder<'_> {
        GeneratedCodeBuilder { code, tier: None, table: CodeTable::new(unwinding).into() }
    }
}

impl fmt::Debug for GeneratedCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GeneratedCode({:#x?})", self.0.entry().range)
    }
}

/// Describes one function or many. Offsets count from the start of the code, and come in any order.
#[must_use]
pub struct GeneratedCodeBuilder<'a> {
    code: &'a [u8],
    tier: Option<u8>,
    table: Unrecorded<CodeTable>,
}

impl GeneratedCodeBuilder<'_> {
    /// Gives all frames this tier.
    pub fn tier(self, tier: u8) -> Self {
        Self { tier: Some(tier), ..self }
    }

    /// Names a range of the code that has no frames yet. The frames come innermost first, and all
    /// but the last are inlined. Code without frames, such as a trampoline, counts as its caller.
    pub fn frames(
        mut self,
        offsets: Range<usize>,
        frames: impl IntoIterator<Item = GuestFrame>,
    ) -> Self {
        self.table.update(|table| table.add_frames(offsets, frames));
        self
    }

    /// Unwinds a range of the code otherwise than the rest.
    pub fn unwinding(mut self, offsets: Range<usize>, unwinding: Unwinding) -> Self {
        self.table.update(|table| table.add_unwinding(offsets, unwinding));
        self
    }

    /// Makes the code known to all threads.
    pub fn register(self) -> GeneratedCode {
        let Range { start, end } = self.code.as_ptr_range();
        self.table.consume(|mut table| {
            table.finish(self.code, self.tier);
            GeneratedCode(CODE.insert(start.addr()..end.addr(), table))
        })
    }
}

impl fmt::Debug for GeneratedCodeBuilder<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GeneratedCodeBuilder").field("tier", &self.tier).finish_non_exhaustive()
    }
}
