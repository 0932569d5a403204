//! What is known of generated code. Lookups run in the signal handler and the allocator hook.

use std::ops::Range;

use super::prologues;
use super::unwinding::Unwinding;
use crate::guest::GuestFrame;
use crate::ranges::{RangeReader, Ranges};
use crate::{Mark, RawFrame};

pub(crate) static CODE: Ranges<CodeTable> = Ranges::new();

/// Ranges of offsets, each with a value. They are sorted once the table is finished.
type OffsetRanges<T> = Vec<(Range<usize>, T)>;

fn at_offset<T>(ranges: &OffsetRanges<T>, offset: usize) -> Option<&T> {
    let before = ranges.partition_point(|(offsets, _)| offsets.start <= offset);
    let (offsets, value) = ranges[..before].last()?;
    offsets.contains(&offset).then_some(value)
}

pub(crate) struct CodeTable {
    usual_unwinding: Unwinding,
    unwindings: OffsetRanges<Unwinding>,
    /// The instructions that [`prologues`] has found, each with its rule.
    without_frame_pointer: Vec<(usize, Unwinding)>,
    /// For each named range of the code, its indices into `frames`.
    places: OffsetRanges<Range<usize>>,
    frames: Vec<RawFrame>,
}

impl CodeTable {
    pub(super) fn new(usual_unwinding: Unwinding) -> Self {
        let (unwindings, without_frame_pointer, places, frames) = Default::default();
        Self { usual_unwinding, unwindings, without_frame_pointer, places, frames }
    }

    pub(super) fn add_frames(
        &mut self,
        offsets: Range<usize>,
        frames: impl IntoIterator<Item = GuestFrame>,
    ) {
        let first = self.frames.len();
        self.frames.extend(frames.into_iter().map(|frame| frame.0.with_inlined(true)));
        let (older, new) = self.frames.split_at_mut(first);
        let Some(outermost) = new.last_mut() else { return };
        *outermost = outermost.with_inlined(false);
        match self.places.last_mut() {
            _ if offsets.is_empty() => self.frames.truncate(first),
            Some((last, indices))
                if last.end == offsets.start && older[indices.clone()] == *new =>
            {
                last.end = offsets.end;
                self.frames.truncate(first);
            }
            _ => self.places.push((offsets, first..self.frames.len())),
        }
    }

    pub(super) fn add_unwinding(&mut self, offsets: Range<usize>, unwinding: Unwinding) {
        if !offsets.is_empty() {
            self.unwindings.push((offsets, unwinding));
        }
    }

    pub(super) fn finish(&mut self, code: &[u8], tier: Option<u8>) {
        self.unwindings.sort_by_key(|(offsets, _)| offsets.start);
        self.places.sort_by_key(|(offsets, _)| offsets.start);
        if let Some(tier) = tier {
            self.frames.iter_mut().for_each(|frame| *frame = frame.with_tier(tier));
        }
        let others = self.unwindings.iter().map(|&(_, unwinding)| unwinding);
        if others.chain([self.usual_unwinding]).any(|it| it == Unwinding::FramePointer) {
            self.without_frame_pointer = prologues::find(code);
        }
        self.places.shrink_to_fit();
        self.frames.shrink_to_fit();
    }
}

/// One address of generated code.
#[derive(Clone, Copy)]
pub(crate) struct CodePlace<'a> {
    table: &'a CodeTable,
    offset: usize,
}

impl<'a> CodePlace<'a> {
    pub(crate) fn at(address: usize, reader: &'a RangeReader) -> Option<Self> {
        let entry = CODE.find(address, reader)?;
        Some(Self { table: &entry.value, offset: address - entry.range.start })
    }

    /// The guest frames at the address, innermost first. There is at least one.
    pub(crate) fn frames(self) -> &'a [RawFrame] {
        const UNNAMED: &[RawFrame] = &[RawFrame::mark(Mark::Trampoline)];
        let CodeTable { places, frames, .. } = self.table;
        at_offset(places, self.offset).map_or(UNNAMED, |indices| &frames[indices.clone()])
    }

    /// How to unwind from the address, if it lies inside a call.
    pub(crate) fn unwinding(self) -> Unwinding {
        *at_offset(&self.table.unwindings, self.offset).unwrap_or(&self.table.usual_unwinding)
    }

    /// How to unwind from the address, if its instruction is about to run.
    pub(crate) fn unwinding_if_interrupted(self) -> Unwinding {
        let (unwinding, exceptions) = (self.unwinding(), &self.table.without_frame_pointer);
        match exceptions.binary_search_by_key(&self.offset, |&(offset, _)| offset) {
            Ok(at) if unwinding == Unwinding::FramePointer => exceptions[at].1,
            _ => unwinding,
        }
    }
}
