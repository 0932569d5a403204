//! Captures the stack of an allocation: by its shape if that is known, else by a walk, else with
//! the system's unwinder. Runs in the allocator hook.

use std::mem::{MaybeUninit, offset_of};
use std::ops::Range;

use hashbrown::HashMap;

use super::recording::{FRAME_RECORD, Found, Goal, Recording};
use super::rules::Rules;
use super::segments::{Joins, Segment};
use super::shapes::{MOST_REACH, Miss, Shapes, Step};
use super::walk::{self, End, KnownStack, Registers, Walker, Word};
use super::{cpu, modules};
use crate::os::KeepErrno;
use crate::{Depth, Mark, NativeStack, RawFrame, fallback};

/// The stack that a walk may use, with a margin. It is largest when unoptimised.
const ROOM_TO_WALK: usize = 24 << 10;
/// Shapes are kept for this many depths besides the current one.
const SPARE_DEPTHS: usize = 3;

/// A captured stack, with room for what the caller derives from it.
#[derive(Default)]
pub struct Captured<T> {
    /// Kept for as long as the stack is remembered; the default for a new one.
    pub memo: T,
    /// The frames.
    pub stack: NativeStack,
}

/// What is remembered for one depth.
struct Memory<T> {
    depth: Depth,
    shapes: Shapes<Segment<T>>,
    joins: Joins<T>,
    counted: HashMap<RawFrame, bool>,
}

impl<T: Default> Memory<T> {
    fn new(depth: Depth) -> Self {
        Self { depth, shapes: Shapes::new(), joins: Joins::new(), counted: HashMap::new() }
    }
}

/// Captures stacks for one thread at a time.
pub struct Capturer<T> {
    /// The thread's own stack; empty if unknown.
    bounds: Range<usize>,
    memory: Memory<T>,
    spare: Vec<Memory<T>>,
    rules: Rules,
    steps: Vec<Step>,
    /// The addresses of the present stack's segments.
    segments: Vec<usize>,
    /// The last capture, if it was not remembered.
    passing: Captured<T>,
}

impl<T: Default> Default for Capturer<T> {
    fn default() -> Self {
        Self {
            bounds: 0..0,
            memory: Memory::new(Depth::Whole),
            spare: Vec::new(),
            rules: Rules::growing(),
            steps: Vec::new(),
            segments: Vec::new(),
            passing: Captured::default(),
        }
    }
}

impl<T: Default> Capturer<T> {
    /// Call this on each thread before it captures. Shapes carry over between threads.
    pub fn move_to_this_thread(&mut self) {
        self.bounds = own_stack().unwrap_or(0..0);
    }

    /// Sets how far captures reach. [`prepare`](super::prepare) must have been called for it.
    pub fn set_depth(&mut self, depth: &Depth) {
        if self.memory.depth != *depth {
            let memory = match self.spare.iter().position(|spare| spare.depth == *depth) {
                Some(at) => self.spare.remove(at),
                None => Memory::new(depth.clone()),
            };
            self.spare.insert(0, std::mem::replace(&mut self.memory, memory));
            self.spare.truncate(SPARE_DEPTHS);
        }
    }

    /// The callers of the function that made `registers` and keeps them in its frame.
    #[inline(always)]
    pub fn capture(&mut self, registers: &Registers) -> &mut Captured<T> {
        let base = registers as *const Registers as usize;
        if base < self.bounds.start || base + size_of::<Registers>() > self.bounds.end {
            return self.capture_with_system(base);
        }
        // SAFETY: `base` is on this thread's stack. The segment lives until `self` is next borrowed.
        unsafe {
            let segment = self.segment(base, registers);
            if !segment.is_null() && (*segment).next == 0 {
                return &mut (*segment).captured;
            }
            self.capture_segments(segment, registers)
        }
    }

    /// The segment at `base`, or null if it cannot be remembered.
    ///
    /// # Safety
    /// `base` must be that of `registers` or of a later segment, and lie within `bounds`.
    #[inline(always)]
    unsafe fn segment(&mut self, base: usize, registers: &Registers) -> *mut Segment<T> {
        let mut reach = self.bounds.end - base - size_of::<usize>();
        if reach > MOST_REACH as usize {
            reach = MOST_REACH as usize;
        }
        // SAFETY: The thread's stack is mapped from `base` to its end.
        unsafe {
            match self.memory.shapes.recall(base, reach) {
                Ok(shape) => &raw mut (*shape).payload,
                Err(miss) => self.learn_segment(base, registers, miss),
            }
        }
    }

    /// # Safety
    /// `segment` must be what [`segment`](Self::segment) just gave for `registers`.
    #[inline(never)]
    unsafe fn capture_segments(
        &mut self,
        mut segment: *mut Segment<T>,
        registers: &Registers,
    ) -> &mut Captured<T> {
        let (mut base, mut frames) = (std::ptr::from_ref(registers).addr(), 0);
        self.segments.clear();
        // SAFETY: Segments live as long as the shapes, which are forgotten only with the joins.
        unsafe {
            while !segment.is_null() {
                self.segments.push(segment as usize);
                frames += (*segment).captured.stack.frames.len();
                if (*segment).next == 0 || frames > NativeStack::MOST_FRAMES {
                    if self.memory.joins.is_full() {
                        break;
                    }
                    return self.memory.joins.join(&self.segments);
                }
                base += (*segment).next;
                if base + FRAME_RECORD > self.bounds.end {
                    break;
                }
                segment = self.segment(base, registers);
            }
        }
        self.capture_passing(registers, None)
    }

    /// # Safety
    /// As for [`segment`](Self::segment), and `miss` must be what the shapes just answered.
    #[cold]
    #[inline(never)]
    unsafe fn learn_segment(
        &mut self,
        base: usize,
        registers: &Registers,
        miss: Miss<Segment<T>>,
    ) -> *mut Segment<T> {
        let _errno = KeepErrno::now();
        if self.memory.shapes.is_full() || !self.has_room(registers) {
            return std::ptr::null_mut();
        }
        let (end, found) = self.walk(base, registers, None, true);
        if end == End::Lost || found.is_unrepeatable {
            return std::ptr::null_mut();
        }
        let captured = Captured { memo: T::default(), stack: self.passing.stack.clone() };
        // SAFETY: The caller vouches for `miss`, and the new shape is live.
        unsafe {
            let shape = self.memory.shapes.insert(
                miss,
                base,
                &self.steps,
                Segment { next: found.next, captured },
            );
            shape.map_or(std::ptr::null_mut(), |shape| &raw mut (*shape).payload)
        }
    }

    /// The callers of the function that made `registers`, up to the first whose stack pointer is
    /// at least `end`, whatever the depth. The stack is not remembered.
    pub fn capture_up_to(&mut self, registers: &Registers, end: usize) -> &NativeStack {
        &self.capture_passing(registers, Some(end)).stack
    }

    fn has_room(&self, registers: &Registers) -> bool {
        registers.sp.saturating_sub(self.bounds.start) >= ROOM_TO_WALK
    }

    #[cold]
    #[inline(never)]
    fn capture_passing(&mut self, registers: &Registers, end: Option<usize>) -> &mut Captured<T> {
        let _errno = KeepErrno::now();
        let base = std::ptr::from_ref(registers).addr();
        if self.memory.shapes.is_full() || self.memory.joins.is_full() {
            self.memory = Memory::new(self.memory.depth.clone());
        }
        self.passing.memo = T::default();
        if !self.bounds.contains(&registers.sp) {
            return self.capture_with_system(base);
        }
        if !self.has_room(registers) {
            self.passing.stack.clear();
            self.passing.stack.push(RawFrame::mark(Mark::NoRoom), 0);
        } else if self.walk(base, registers, end, false).0 == End::Lost {
            // Generated code may have registered tables that serve its exceptions and mislead a walk.
            if !modules::knows_all()
                || !self.passing.stack.frames.last().is_some_and(|last| last.is_absolute())
            {
                return self.capture_with_system(base);
            }
            self.passing.stack.push(RawFrame::mark(Mark::Gap), usize::MAX);
        }
        &mut self.passing
    }

    /// Fills `passing` and `steps`, from `registers` or from the frame record at a later `base`.
    /// The registers must lie within `bounds`.
    fn walk(
        &mut self,
        base: usize,
        registers: &Registers,
        end: Option<usize>,
        in_segments: bool,
    ) -> (End, Found) {
        self.passing.stack.clear();
        self.steps.clear();
        let goal = match (end, &self.memory.depth) {
            (None, Depth::Context(selection)) => Goal::Context(selection, &mut self.memory.counted),
            (None, Depth::Whole) if in_segments => Goal::Segment,
            _ => Goal::Address(end.unwrap_or(usize::MAX)),
        };
        // SAFETY: The thread's stack is mapped from its stack pointer to its end.
        let known = unsafe { KnownStack::new(registers.sp..self.bounds.end) };
        let [fp_slot, pc_slot] =
            [offset_of!(Registers, fp), offset_of!(Registers, pc)].map(|at| base + at);
        let [fp, pc] = [fp_slot, pc_slot].map(|slot| known.read_word(slot).unwrap_or(0));
        let start = match base == std::ptr::from_ref(registers).addr() {
            true => *registers,
            false => {
                Registers { fp, pc: cpu::code_address(pc).wrapping_sub(1), sp: base + FRAME_RECORD }
            }
        };
        let (rules, stack, steps) = (&mut self.rules, &mut self.passing.stack, &mut self.steps);
        let mut walker =
            Recording { base, goal, known, rules, stack, steps, found: Found::default() };
        walker.depends_on(pc_slot, pc, Word::Code);
        (walk::walk(start, fp_slot, None, &mut walker), walker.found)
    }

    #[cold]
    #[inline(never)]
    fn capture_with_system(&mut self, base: usize) -> &mut Captured<T> {
        let _errno = KeepErrno::now();
        fallback::capture(base, &mut self.passing.stack, modules::frame);
        self.passing.memo = T::default();
        &mut self.passing
    }
}

fn own_stack() -> Option<Range<usize>> {
    let _errno = KeepErrno::now();
    let mut attributes = MaybeUninit::uninit();
    let (mut start, mut size) = (std::ptr::null_mut(), 0);
    // SAFETY: The attributes are used only after they were filled, and destroyed once.
    unsafe {
        if libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) != 0 {
            return None;
        }
        libc::pthread_attr_getstack(attributes.as_ptr(), &mut start, &mut size);
        libc::pthread_attr_destroy(attributes.as_mut_ptr());
    }
    Some(start.addr()..start.addr() + size)
}
