//! What wrapped futures waited for, by how long they took in all.

use crate::labels::TotalsKey;
use crate::{FrameId, WaitKind};

/// The wrapped futures that have ended, in classes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Latencies {
    /// The stacks of the classes' waits, innermost first.
    pub stacks: Vec<Vec<FrameId>>,
    /// The classes, in no order. Several may have the same labels and length.
    pub classes: Vec<LatencyClass>,
}

/// Futures that had the same labels, and took about equally long.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct LatencyClass {
    /// The futures' labels.
    pub key: TotalsKey,
    /// How many wrapped futures were around each of these.
    pub depth: u8,
    /// The number of futures.
    pub count: u64,
    /// The time of all these futures, each from its wrapping to its end.
    pub total_ns: u64,
    /// The part of the total that was spent outside polls.
    pub waits: Vec<ClassWait>,
}

/// The time that a class spent at one await.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct ClassWait {
    /// An index into [`Latencies::stacks`].
    pub stack: usize,
    /// The kind of wait, unless the stack tells it.
    pub wait: Option<WaitKind>,
    /// The time of all futures of the class.
    pub total_ns: u64,
}

impl Latencies {
    /// Adds the classes of another recording, whose frames must be in the same table.
    pub fn add(&mut self, mut others: Self) {
        for wait in others.classes.iter_mut().flat_map(|class| &mut class.waits) {
            wait.stack += self.stacks.len();
        }
        self.stacks.extend(others.stacks);
        self.classes.extend(others.classes);
    }

    /// Whether every wait has a stack.
    pub fn is_sound(&self) -> bool {
        let mut waits = self.classes.iter().flat_map(|class| &class.waits);
        waits.all(|wait| wait.stack < self.stacks.len())
    }
}
