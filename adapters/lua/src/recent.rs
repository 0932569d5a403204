//! The frames of the instructions that stacks have lately had. Runs in the signal handler and the
//! allocator, for each level.

use stackspy::guest::GuestFrame;

use crate::backend::Proto;
use crate::level::Stamp;

const ENTRIES: usize = 512;

#[derive(Clone, Copy)]
struct Entry {
    proto: usize,
    next: usize,
    stamp: Stamp,
    frame: GuestFrame,
}

/// A cache of frames. Each instruction has one place, which it shares with others. It goes by the
/// address of the next instruction, which a call holds, so the place is loaded while the prototype
/// is still being found.
pub(crate) struct RecentFrames(Box<[Entry; ENTRIES]>);

impl Default for RecentFrames {
    fn default() -> Self {
        let frame = GuestFrame::unknown_native_call();
        Self(Box::new([Entry { proto: 0, next: 0, stamp: Stamp::default(), frame }; ENTRIES]))
    }
}

#[inline(always)]
fn place(next: usize) -> usize {
    next / size_of::<u32>() % ENTRIES
}

impl RecentFrames {
    #[inline(always)]
    pub(crate) fn get(&self, proto: Proto, next: usize) -> Option<GuestFrame> {
        self.get_by_stamp((proto, proto.stamp()), next)
    }

    /// Like [`get`](Self::get), for a caller that has the prototype's stamp already.
    #[inline(always)]
    pub(crate) fn get_by_stamp(
        &self,
        (proto, stamp): (Proto, Stamp),
        next: usize,
    ) -> Option<GuestFrame> {
        let entry = &self.0[place(next)];
        let is_it = entry.proto == proto.address() && entry.next == next;
        (is_it && entry.stamp == stamp).then_some(entry.frame)
    }

    pub(crate) fn set(&mut self, proto: Proto, next: usize, frame: GuestFrame) {
        self.0[place(next)] = Entry { proto: proto.address(), next, stamp: proto.stamp(), frame };
    }

    pub(crate) fn clear(&mut self) {
        self.0.iter_mut().for_each(|entry| entry.proto = 0);
    }
}
