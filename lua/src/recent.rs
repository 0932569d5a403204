//! The frames of the instructions that stacks have lately had. Runs in the signal handler and the
//! allocator, for each level.

use stackspy::guest::GuestFrame;

use crate::backend::Proto;
use crate::level::Stamp;

const ENTRIES: usize = 512;

#[derive(Clone, Copy)]
struct Entry {
    proto: usize,
    instruction: usize,
    stamp: Stamp,
    frame: GuestFrame,
}

/// Each instruction has one place, which it shares with others.
pub(crate) struct RecentFrames(Box<[Entry; ENTRIES]>);

impl Default for RecentFrames {
    fn default() -> Self {
        let frame = GuestFrame::unknown_native_call();
        Self(Box::new(
            [Entry { proto: 0, instruction: 0, stamp: Stamp::default(), frame }; ENTRIES],
        ))
    }
}

#[inline(always)]
fn place(proto: Proto, instruction: usize) -> usize {
    (proto.address() / 8).wrapping_add(instruction) % ENTRIES
}

impl RecentFrames {
    #[inline(always)]
    pub(crate) fn get(&self, proto: Proto, instruction: usize) -> Option<GuestFrame> {
        let entry = &self.0[place(proto, instruction)];
        let is_it = entry.proto == proto.address() && entry.instruction == instruction;
        (is_it && entry.stamp == proto.stamp()).then_some(entry.frame)
    }

    pub(crate) fn set(&mut self, proto: Proto, instruction: usize, frame: GuestFrame) {
        self.0[place(proto, instruction)] =
            Entry { proto: proto.address(), instruction, stamp: proto.stamp(), frame };
    }

    pub(crate) fn clear(&mut self) {
        self.0.iter_mut().for_each(|entry| entry.proto = 0);
    }
}
