//! Captures the stack of an allocation: by its shape if that is known, else by a walk, else with
//! the system's unwinder. Runs in the allocator hook.

use std::mem::{MaybeUninit, offset_of};
use std::ops::Range;

use hashbrown::HashMap;
use stackspy_process::os::KeepErrno;

use super::modules;
use super::rules::{Place, Rules};
use super::shapes::{MOST_REACH, Miss, Shapes, Step};
use super::walk::{self, End, KnownStack, Registers, Walker, Word};
use crate::symbols::elf;
use crate::unwind::fallback;
use crate::{Depth, Mark, NativeStack, RawFrame};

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
    shapes: Shapes<Captured<T>>,
    counted: HashMap<RawFrame, bool>,
}

impl<T> Memory<T> {
    fn new(depth: Depth) -> Self {
        Self { depth, shapes: Shapes::new(), counted: HashMap::new() }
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
        let mut reach = self.bounds.end - base - size_of::<usize>();
        if reach > MOST_REACH as usize {
            reach = MOST_REACH as usize;
        }
        // SAFETY: `base` is on this thread's stack, which is mapped from there to its end. The
        // shape lives until `self` is next borrowed.
        unsafe {
            match self.memory.shapes.recall(base, reach) {
                Ok(shape) => &mut (*shape).payload,
                Err(miss) => self.capture_by_walk(registers, miss),
            }
        }
    }

    /// # Safety
    /// `miss` must be what the shapes just answered.
    #[cold]
    #[inline(never)]
    unsafe fn capture_by_walk(
        &mut self,
        registers: &Registers,
        miss: Miss<Captured<T>>,
    ) -> &mut Captured<T> {
        let base = std::ptr::from_ref(registers).addr();
        if self.walk(registers, None) {
            let _errno = KeepErrno::now();
            let captured = Captured { memo: T::default(), stack: self.passing.stack.clone() };
            // SAFETY: The caller vouches for `miss`. The shape lives until `self` is next borrowed.
            unsafe {
                if let Some(shape) = self.memory.shapes.insert(miss, base, &self.steps, captured) {
                    return &mut (*shape).payload;
                }
            }
        }
        &mut self.passing
    }

    /// The callers of the function that made `registers`, up to the first whose stack pointer is
    /// at least `end`, whatever the depth. The stack is not remembered.
    pub fn capture_up_to(&mut self, registers: &Registers, end: usize) -> &NativeStack {
        self.walk(registers, Some(end));
        &self.passing.stack
    }

    /// Fills `passing`, and says whether `steps` would recognise the same stack again.
    fn walk(&mut self, registers: &Registers, end: Option<usize>) -> bool {
        let _errno = KeepErrno::now();
        let base = std::ptr::from_ref(registers).addr();
        self.passing.memo = T::default();
        self.passing.stack.clear();
        self.steps.clear();
        if self.bounds.contains(&registers.sp) {
            if registers.sp - self.bounds.start < ROOM_TO_WALK {
                self.passing.stack.push(RawFrame::mark(Mark::NoRoom), 0);
                return false;
            }
            let mut walker = Recording {
                base,
                end: end.unwrap_or(usize::MAX),
                // SAFETY: The thread's stack is mapped from its stack pointer to its end.
                known: unsafe { KnownStack::new(registers.sp..self.bounds.end) },
                rules: &mut self.rules,
                depth: if end.is_some() { &Depth::Whole } else { &self.memory.depth },
                counted: &mut self.memory.counted,
                count: 0,
                stack: &mut self.passing.stack,
                steps: &mut self.steps,
                is_repeatable: end.is_none(),
            };
            walker.depends_on(base + offset_of!(Registers, pc), registers.pc, Word::Code);
            if walk::walk(*registers, base + offset_of!(Registers, fp), None, &mut walker)
                != End::Lost
            {
                return walker.is_repeatable;
            }
            // Generated code may have registered tables that serve its exceptions and mislead a walk.
            if modules::knows_all()
                && self.passing.stack.frames.last().is_some_and(|last| last.is_absolute())
            {
                self.passing.stack.push(RawFrame::mark(Mark::Gap), usize::MAX);
                return false;
            }
        }
        self.capture_with_system(base);
        false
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

/// A walk that notes its frames and the steps that would recognise it.
struct Recording<'a> {
    base: usize,
    /// The walk stops at the first frame whose stack pointer is at least this.
    end: usize,
    known: KnownStack,
    rules: &'a mut Rules,
    depth: &'a Depth,
    counted: &'a mut HashMap<RawFrame, bool>,
    count: usize,
    stack: &'a mut NativeStack,
    steps: &'a mut Vec<Step>,
    /// False once the stack runs through a module that may be unloaded. No such shape is kept.
    is_repeatable: bool,
}

impl Walker for Recording<'_> {
    fn read(&mut self, slot: usize) -> Option<usize> {
        self.known.read_word(slot)
    }

    fn place(&mut self, address: usize) -> Place {
        self.rules.place(address)
    }

    fn frame(&mut self, place: Place, sp: usize) -> bool {
        self.is_repeatable &= place.is_permanent;
        // The first frame holds the registers, and is ours.
        if sp <= self.base {
            return true;
        }
        let has_room = self.stack.push(place.frame, sp - self.base) && sp < self.end;
        let Depth::Context(selection) = self.depth else { return has_room };
        let counts = self.counted.entry(place.frame).or_insert_with(|| {
            elf::own_name(place.frame)
                .is_some_and(|(name, is_v0)| selection.proves_counted(&name, is_v0))
        });
        self.count += usize::from(*counts);
        has_room && self.count < selection.size()
    }

    fn depends_on(&mut self, slot: usize, value: usize, word: Word) {
        match Step::new(self.base, slot, value, word) {
            Some(step) => self.steps.push(step),
            None => self.is_repeatable = false,
        }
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
