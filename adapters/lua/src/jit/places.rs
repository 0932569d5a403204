//! Tells which functions and lines each range of a trace's machine code stands for.
//!
//! The recorder tells where each instruction of the trace comes from. The machine code is known
//! only from one snapshot to the next, so such a range gets what its instructions have in common.
//! If some of them allocate, only those count.

use std::ops::Range;
use std::rc::Rc;

use stackspy::guest::{GeneratedCode, GuestFrame, Unwinding};

use super::layout::{Instruction, NATIVE_FRAME, Snapshot, Trace};

/// The frames of an instruction, innermost first, as far as the trace's own function.
pub(super) type Place = Rc<[GuestFrame]>;
/// The recorded places, by the rising number of the first instruction that each has led to.
pub(super) type Recorded = Vec<(usize, Place)>;

const LOOP: u8 = 17;
const CODE_UNIT: usize = if cfg!(target_arch = "aarch64") { 4 } else { 1 };

impl Instruction {
    fn has_code(&self) -> bool {
        const SUNK: [u8; 2] = [0xfd, 0xfe];
        // The operations from 12 to 30 only guide the compiler.
        !matches!(self.operation, 12..=30) && !SUNK.contains(&self.register)
    }

    /// Whether the instruction makes a key, string, table, cdata or buffer, converts to a string,
    /// or calls a function that allocates.
    fn allocates(&self) -> bool {
        self.has_code() && matches!(self.operation, 59 | 79..=84 | 86 | 87 | 93 | 96)
    }
}

/// A trace that has just been compiled.
pub(super) struct Compiled<'a> {
    trace: &'a Trace,
    code: &'a [u8],
    snapshots: &'a [Snapshot],
    recorded: &'a Recorded,
}

impl<'a> Compiled<'a> {
    /// # Safety
    /// The trace must be whole, and stay alive.
    pub(super) unsafe fn new(trace: &'a Trace, recorded: &'a Recorded) -> Self {
        // SAFETY: The caller vouches for the trace, and so for its arrays.
        let (code, snapshots) = unsafe {
            let code = std::slice::from_raw_parts(trace.code, trace.code_bytes as usize);
            (code, std::slice::from_raw_parts(trace.snapshots, trace.snapshot_count.into()))
        };
        Self { trace, code, snapshots, recorded }
    }

    fn instruction(&self, number: usize) -> &Instruction {
        assert!(number < self.trace.next_instruction as usize);
        // SAFETY: Callers count from a snapshot's first instruction, so the number is the trace's.
        unsafe { &*self.trace.instructions.wrapping_add(number) }
    }

    fn instructions_of(&self, snapshot: usize) -> Range<usize> {
        let first =
            |index| self.snapshots.get(index).map(|it: &Snapshot| it.first_instruction.into());
        let end = self.trace.next_instruction as usize;
        first(snapshot).unwrap_or(end)..first(snapshot + 1).unwrap_or(end)
    }

    fn code_of(&self, snapshot: usize) -> Range<usize> {
        let start = |index| {
            let offset = |it: &Snapshot| usize::from(it.code_offset) * CODE_UNIT;
            self.snapshots.get(index).map_or(self.code.len(), offset)
        };
        start(snapshot)..start(snapshot + 1)
    }

    /// The bytecode at which the interpreter would go on from a snapshot.
    fn bytecode_of(&self, snapshot: &Snapshot) -> u64 {
        let offset = snapshot.map_offset as usize + usize::from(snapshot.entries);
        // SAFETY: That word follows the snapshot's entries.
        unsafe { self.trace.snapshot_map.add(offset).cast::<u64>().read_unaligned() }
    }

    /// For each snapshot, the recorded instructions that its code comes from. A loop is compiled
    /// twice, and its second copy has the snapshots of the first, or some of them.
    fn origins(&self) -> Vec<Range<usize>> {
        let mut origins: Vec<_> =
            (0..self.snapshots.len()).map(|at| self.instructions_of(at)).collect();
        let all =
            origins.first().map_or(0, |first| first.start)..self.trace.next_instruction as usize;
        let Some(end) = all.clone().find(|&number| self.instruction(number).operation == LOOP)
        else {
            return origins;
        };
        let first_copy = origins.partition_point(|origin| origin.start < end);
        let (mut original, mut starts) = (0, vec![all.start]);
        for copy in self.snapshots.iter().skip(first_copy + 1) {
            let is_same =
                |&at: &usize| self.bytecode_of(&self.snapshots[at]) == self.bytecode_of(copy);
            let found = (original + 1..first_copy).find(is_same);
            original = found.unwrap_or(first_copy);
            starts.push(found.map_or(end, |at| origins[at].start));
        }
        starts.push(end);
        for (origin, span) in origins[first_copy..].iter_mut().zip(starts.windows(2)) {
            *origin = span[0]..span[1];
        }
        origins
    }

    fn place_of(&self, number: usize) -> Option<&'a Place> {
        let after = self.recorded.partition_point(|&(first, _)| first <= number);
        self.recorded.get(after.saturating_sub(1)).map(|(_, place)| place)
    }

    /// Registers the trace's code. The frames stand for inlined functions that cannot be told
    /// apart, and for the trace's own function.
    pub(super) fn register(
        &self,
        [unknown, function]: [GuestFrame; 2],
        parents_extra_stack: u16,
    ) -> GeneratedCode {
        let size = |extra: u16| Unwinding::FixedSize(NATIVE_FRAME.1 + u32::from(extra));
        let extra = self.trace.extra_stack;
        let mut code = GeneratedCode::builder(self.code, size(extra)).tier(1);
        if let Some(head) =
            self.stack_changes(i32::from(parents_extra_stack) - i32::from(extra)).next()
        {
            code = code.unwinding(0..head, size(parents_extra_stack));
        }
        if let Some(tail) = self.stack_changes(extra.into()).last() {
            code = code.unwinding(tail..self.code.len(), size(0));
        }
        for (snapshot, origin) in self.origins().into_iter().enumerate() {
            let allocates =
                self.instructions_of(snapshot).any(|at| self.instruction(at).allocates());
            let counts = if allocates { Instruction::allocates } else { Instruction::has_code };
            let counted = origin.clone().filter(|&number| counts(self.instruction(number)));
            let mut places: Vec<_> = counted.filter_map(|number| self.place_of(number)).collect();
            if places.is_empty() {
                places.extend(self.place_of(origin.start));
            }
            let frames = common_frames(&places, allocates, unknown);
            code = code.frames(self.code_of(snapshot), frames.unwrap_or(vec![unknown, function]));
        }
        code.register()
    }

    /// The offsets after each of x86-64's `add rsp, bytes`.
    fn stack_changes(&self, bytes: i32) -> impl Iterator<Item = usize> {
        let add = match i8::try_from(bytes) {
            Ok(short) => vec![0x48, 0x83, 0xc4, short as u8],
            Err(_) => [[0x48, 0x81, 0xc4].as_slice(), &bytes.to_le_bytes()].concat(),
        };
        let code = if bytes != 0 && cfg!(target_arch = "x86_64") { self.code } else { &[] };
        (0..=code.len()).filter(move |&end| code[..end].ends_with(&add))
    }
}

/// Where places differ only in their lines, the one that has the most instructions stands for all,
/// unless the line must be exact.
fn common_frames(
    places: &[&Place],
    is_exact: bool,
    unknown: GuestFrame,
) -> Option<Vec<GuestFrame>> {
    let function = |frame: &GuestFrame| frame.at_line(0);
    let shortest = *places.iter().min_by_key(|place| place.len())?;
    // A function that is inlined into itself is still known.
    if places.iter().all(|place| place.first().map(function) == shortest.first().map(function))
        && !is_exact
    {
        let count = |place: &&&Place| places.iter().filter(|other| other == place).count();
        return places.iter().max_by_key(count).map(|place| place.to_vec());
    }
    let mut common = Vec::new();
    for (depth, frame) in shortest.iter().rev().enumerate() {
        let mut others = places.iter().map(|place| &place[place.len() - 1 - depth]);
        if others.clone().any(|other| function(other) != function(frame)) {
            break;
        }
        common.push(if others.all(|other| other == frame) { *frame } else { function(frame) });
    }
    if places.iter().any(|place| place.len() > common.len()) {
        common.push(unknown);
    }
    common.reverse();
    Some(common)
}

#[cfg(test)]
mod tests {
    use stackspy::SourceSection;

    use super::*;

    #[test]
    fn a_stretch_gets_what_its_places_have_in_common() {
        let [main, f, g, trace] = ["main", "f", "g", "trace"]
            .map(|name| GuestFrame::new(name, SourceSection::new("a.lua", 1)));
        let common = |places: &[&[GuestFrame]], is_exact| {
            let places: Vec<Place> = places.iter().map(|&frames| frames.into()).collect();
            common_frames(&Vec::from_iter(&places), is_exact, trace).unwrap()
        };
        let (call, [second, third]) = (main.at_line(9), [2, 3].map(|line| f.at_line(line)));
        let lines: [&[_]; 3] = [&[second, call], &[third, call], &[second, call]];
        assert_eq!(common(&lines, false), [second, call]);
        assert_eq!(common(&lines, true), [f, call]);
        assert_eq!(common(&[&[f, call], &[g, call]], false), [trace, call]);
        assert_eq!(common(&[&[f, call], &[main.at_line(8)]], true), [trace, main]);
    }
}
