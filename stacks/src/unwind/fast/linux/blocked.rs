//! Walks the stack of another thread, which is blocked in the kernel.
//!
//! Hazards: the thread may wake, end or unload a library at any time, so memory comes in through
//! a reader that may fail, and modules are held in place. The kernel tells neither the frame
//! pointer nor the link register. Where a rule needs one, the nearest *frame record* is searched:
//! the saved frame pointer and the return address, side by side.

use hashbrown::HashMap;
use stackspy_process::threads::ThreadId;

use super::{abi, eh_frame, modules};
use crate::guest::generated::table::CodePlace;
use crate::guest::outside::{Copied, GuestStates};
use crate::guest::{Position, PushedFrameMerger, interrupted};
use crate::labels::ActiveLabels;
use crate::ranges::RangeReader;
use crate::unwind::fast::cpu;
use crate::unwind::fast::registers::Registers;
use crate::unwind::fast::rule_cache::Rules;
use crate::unwind::fast::rules::{Code, Rule, Standing};
use crate::unwind::fast::walk::{self, WalkEnd, Walker};
use crate::{Mark, RawFrame};

const WORD: usize = size_of::<usize>();
/// How far above its lowest possible place a frame record is searched.
const SEARCHED_BYTES: usize = 32 << 10;
/// The most places that are tried with a whole walk.
const MOST_TRIES: usize = 16;
const PROLOGUE_WORDS: usize = 16;

/// The memory of this process, of which any part may be gone.
pub trait Memory {
    /// The word at an aligned address, if that can be read.
    fn word(&mut self, address: usize) -> Option<usize>;
}

/// Where a thread has entered the kernel.
#[derive(Clone, Copy, Debug)]
pub struct Stopped {
    /// The program counter.
    pub pc: usize,
    /// The stack pointer.
    pub sp: usize,
}

/// A blocked thread's stack. The stack is valid if the thread stood still during the walk.
pub struct BlockedStack {
    /// Native and pushed guest frames, innermost first.
    pub frames: Vec<RawFrame>,
    /// The ticket under which a deferred runtime will supply its frames; 0 if there is none.
    pub ticket: u32,
    /// Whether the runtime supplies them only once the thread itself has
    /// [asked](super::interrupted::ask_for_guest_stack).
    pub needs_wake: bool,
    /// The labels that the thread is inside.
    pub labels: ActiveLabels,
}

/// Walks blocked threads. Only our own threads may use it, since it may take the loader's lock.
pub struct BlockedWalker {
    rules: Rules,
    /// The least distance from a frame's stack pointer to its frame pointer.
    least_below_fp: HashMap<RawFrame, usize>,
    limit: usize,
}

/// The native frames of one try, each with its position.
struct Attempt {
    frames: Vec<(Code, Position)>,
    end: WalkEnd,
}

impl BlockedWalker {
    /// A walker that keeps `limit` frames. Make it on a thread of the host's.
    pub fn new(limit: usize) -> Self {
        interrupted::announce_again();
        Self::of_native_frames(limit)
    }

    pub(super) fn of_native_frames(limit: usize) -> Self {
        modules::prepare();
        Self { rules: Rules::growing(), least_below_fp: HashMap::new(), limit }
    }

    /// The native frames of a thread, each with its stack pointer.
    pub(super) fn positions(
        &mut self,
        at: Stopped,
        memory: &mut dyn Memory,
    ) -> Vec<(RawFrame, usize)> {
        self.native(at, memory).frames.iter().map(|(code, at)| (code.frame, at.sp)).collect()
    }

    /// The stack of a thread.
    pub fn walk(&mut self, thread: ThreadId, at: Stopped, memory: &mut dyn Memory) -> BlockedStack {
        let native = self.native(at, memory);
        let mut guest = Copied::with_room_for(self.limit + 1);
        let (ticket, needs_wake) = {
            let states = GuestStates::lock();
            states.copy(thread, &mut guest);
            let asked = guest.has_deferred_runtime.then(|| states.ask_for_stack(thread));
            asked.flatten().unwrap_or_default()
        };
        let (mut pushed, mut frames) = (PushedFrameMerger(&guest.pushed), Vec::new());
        let mut emit = |frame| {
            frames.push(frame);
            true
        };
        // Unknown code may be an emulator's, on a stack whose addresses say nothing about the
        // order.
        let is_foreign = native.frames[0].0.frame.is_absolute();
        for (code, at) in native.frames {
            if !is_foreign {
                pushed.inside(at, &mut emit);
            }
            emit(code.frame);
        }
        if native.end == WalkEnd::Lost {
            emit(RawFrame::mark(Mark::Gap));
        }
        pushed.rest(emit);
        if frames.len() > self.limit {
            frames.truncate(self.limit);
            frames.push(RawFrame::mark(Mark::Cut));
        }
        BlockedStack { frames, ticket, needs_wake, labels: guest.labels }
    }

    fn native(&mut self, at: Stopped, memory: &mut dyn Memory) -> Attempt {
        // With a frame pointer of 0, the walk is lost at the first frame that needs it.
        let first = self.try_from(Registers { pc: at.pc, sp: at.sp, fp: 0 }, memory);
        let Some(lowest) = self.lowest_record(at, &first, memory) else { return first };
        // The prologue of generated code is not read, so the size of its frame is not known.
        let is_in_generated_code =
            first.frames.last().is_some_and(|(code, _)| code.frame.is_generated());
        let mut tries = 0;
        for record in (lowest..lowest.saturating_add(SEARCHED_BYTES)).step_by(WORD) {
            let Some(word) = memory.word(record + WORD).filter(|_| tries < MOST_TRIES) else {
                break;
            };
            let caller = cpu::code_address(word).wrapping_sub(1);
            if matches!(
                code_at(&mut self.rules, caller, Standing::InCall).rule,
                Rule::Unknown | Rule::WithoutTables
            ) && CodePlace::at(caller, &RangeReader::new()).is_none()
            {
                continue;
            }
            tries += 1;
            // In a frame of fixed size, the lowest place is the true one. Any other may be left
            // over from an earlier call, and must prove itself.
            match self.try_record(at, &first, record, memory) {
                Some(found) if found.end != WalkEnd::Lost => return found,
                Some(found) if record == lowest && !is_in_generated_code => return found,
                _ => {}
            }
        }
        first
    }

    /// Where the frame record can be at the lowest, if the walk was lost for want of a register.
    fn lowest_record(
        &mut self,
        at: Stopped,
        first: &Attempt,
        memory: &mut dyn Memory,
    ) -> Option<usize> {
        let &(code, Position { sp, .. }) =
            first.frames.last().filter(|_| first.end == WalkEnd::Lost)?;
        // Inlined frames share the position of the frame that they lie in.
        let inner = &first.frames[..first.frames.partition_point(|(_, at)| at.sp < sp)];
        let leaves_fp_alone =
            |(code, _): &(Code, Position)| matches!(code.rule, Rule::Call { saved_fp: None, .. });
        match code.rule {
            _ if needs_link_register(first) => Some(sp),
            Rule::Call { from_fp: true, .. } if inner.iter().all(leaves_fp_alone) => {
                let address = match inner.last() {
                    Some((Code { rule: Rule::Call { return_address, .. }, .. }, _)) => {
                        let slot = sp.wrapping_add_signed((*return_address)? as isize);
                        cpu::code_address(memory.word(slot)?).wrapping_sub(1)
                    }
                    _ => at.pc,
                };
                let known = self.least_below_fp.entry(code.frame);
                sp.checked_add(*known.or_insert_with(|| least_below_fp(address, memory)))
            }
            _ => None,
        }
    }

    /// Walks as if the frame pointer pointed to `record`.
    fn try_record(
        &mut self,
        at: Stopped,
        first: &Attempt,
        record: usize,
        memory: &mut dyn Memory,
    ) -> Option<Attempt> {
        if !needs_link_register(first) {
            return Some(self.try_from(Registers { pc: at.pc, sp: at.sp, fp: record }, memory));
        }
        // The record is the caller's, which itself stays unknown. The walk goes on beyond it.
        let fp = memory.word(record).filter(|&fp| fp > record)?;
        let pc = cpu::code_address(memory.word(record + WORD)?).wrapping_sub(1);
        let sp = match code_at(&mut self.rules, pc, Standing::InCall).rule {
            Rule::Call { from_fp: false, size, saved_fp: Some(saved_fp), .. } => {
                fp.wrapping_add_signed(-(saved_fp as isize + size as isize))
            }
            _ => record + 2 * WORD,
        };
        let mut found = self.try_from(Registers { pc, sp, fp }, memory);
        found.frames.insert(0, first.frames[0]);
        Some(found).filter(|found| found.end != WalkEnd::Lost)
    }

    fn try_from(&mut self, start: Registers, memory: &mut dyn Memory) -> Attempt {
        let Self { rules, limit, .. } = self;
        let mut walker = BlockedWalk { rules, memory, limit: *limit, frames: Vec::new() };
        let end = walk::walk(start, None, &mut walker);
        Attempt { frames: walker.frames, end }
    }
}

fn needs_link_register(first: &Attempt) -> bool {
    cpu::HAS_LINK_REGISTER
        && matches!(
            first.frames[..],
            [(Code { rule: Rule::Call { return_address: None, .. }, .. }, _)]
        )
}

fn code_at(rules: &mut Rules, address: usize, standing: Standing) -> Code {
    modules::hold_in_place(address, || rules.code_at(address, standing))
        .unwrap_or(Code::unknown(address))
}

/// The bytes that the prologue of the function around `address` puts below its frame pointer.
fn least_below_fp(address: usize, memory: &mut dyn Memory) -> usize {
    let Some(Some(setup)) = modules::hold_in_place(address, || eh_frame::frame_setup(address))
    else {
        return 0;
    };
    let skipped = setup.next_address % WORD;
    let addresses = (setup.next_address - skipped..).step_by(WORD).take(PROLOGUE_WORDS);
    let words = addresses.map_while(|address| memory.word(address));
    let code: Vec<u8> = words.flat_map(usize::to_ne_bytes).skip(skipped).collect();
    setup.below_fp + abi::reserved_by_prologue(&code)
}

struct BlockedWalk<'a> {
    rules: &'a mut Rules,
    memory: &'a mut dyn Memory,
    limit: usize,
    frames: Vec<(Code, Position)>,
}

impl Walker for BlockedWalk<'_> {
    fn read(&mut self, slot: usize) -> Option<usize> {
        self.memory.word(slot)
    }

    fn code_at(&mut self, address: usize, standing: Standing) -> Code {
        code_at(self.rules, address, standing)
    }

    fn frame(&mut self, code: Code, at: Position) -> bool {
        self.frames.push((code, at));
        self.frames.len() <= self.limit
    }
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    use super::*;
    use crate::unwind::fast::walk::KnownStack;

    /// This thread's stack and the program's code.
    struct OwnMemory(KnownStack);

    impl Memory for OwnMemory {
        fn word(&mut self, address: usize) -> Option<usize> {
            let is_code =
                || modules::locate(modules::own_address()).unwrap().range.contains(&address);
            // SAFETY: Only prologues are read from the program, and those are mapped.
            self.0
                .read_word(address)
                .or_else(|| is_code().then(|| unsafe { cpu::read_word(address) }))
        }
    }

    #[test]
    fn a_walk_without_the_frame_pointer_finds_the_same_frames() {
        #[inline(never)]
        fn compare() {
            let mut walker = BlockedWalker::new(512);
            let registers = black_box(Registers::here());
            let stack = registers.sp..stackspy_process::thread_stack::bounds().end;
            // SAFETY: The stack is mapped from there to its end.
            let mut memory = OwnMemory(unsafe { KnownStack::new(stack) });
            let frames =
                |of: Attempt| (of.frames.iter().map(|(code, _)| code.frame).collect(), of.end);
            let expected: (Vec<_>, WalkEnd) = frames(walker.try_from(registers, &mut memory));
            let stopped = Stopped { pc: registers.pc, sp: registers.sp };
            assert_eq!(expected.1, WalkEnd::Root);
            assert_eq!(frames(walker.native(stopped, &mut memory)), expected);
        }
        /// A function whose alignment makes it use the frame pointer, whatever the build's flags.
        #[inline(never)]
        fn realigned<const BYTES: usize>() {
            #[repr(align(64))]
            struct Aligned<T>(T);
            let local = Aligned([0u8; BYTES]);
            compare();
            black_box(&local.0);
        }
        for caller in [realigned::<8>, realigned::<5000>, realigned::<100_000>] {
            std::thread::spawn(caller).join().unwrap();
        }
    }
}
