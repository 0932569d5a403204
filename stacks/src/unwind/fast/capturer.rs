//! Captures the stack of an allocation in the cheapest way that is exact.
//! Runs in the allocator hook.

use std::ops::Range;

use stackspy_process::os::KeepErrno;
use stackspy_process::thread_stack;

use super::last_stack::LastStack;
use super::quick_walk::{QuickWalkError, WalkStart, WalkStep, list_steps};
use super::registers::Registers;
use super::rule_finder::RuleFinder;
use super::shapes::{Recognised, Searched, Shapes, StopCondition};
use super::walk::KnownStack;
use super::{checked_walk, modules, plain_walk, proof};
use crate::guest::{self, PushedFrame};
use crate::unwind::walked::{MOST_FRAMES, Walked};
use crate::unwind::{Depth, Memo, fallback};
use crate::{Fingerprint, Fingerprinter, RawFrame};

/// Shapes are kept for this many depths besides the current one.
const SPARE_DEPTHS: usize = 3;
/// The most steps of a walk: enough for the frames that are kept, the cut, and our own.
const MOST_STEPS: usize = MOST_FRAMES + 2;
/// The most steps of a whole stack whose shape is kept. A deeper stack is likely to be a recursion,
/// whose shapes are too many.
const MOST_REPEATED_STEPS: usize = 128;

/// Which part of the capturer has the frames of the last capture.
#[derive(Clone, Copy)]
enum FramesFrom {
    LastStack,
    Shapes,
    Repeated,
    Walked,
}

/// Captures stacks for one thread at a time.
///
/// A whole stack is told from the thread's last one, and a context is recognised by its shape. A
/// thread that has met generated code captures whole stacks only. A stack with a signal frame, a
/// fiber or a library that can be unloaded is walked plainly. On a stack that is not known, each
/// page is checked first. The system's unwinder takes over only at a frame that no rule can express.
pub struct Capturer {
    /// The thread's own stack; empty if unknown.
    bounds: Range<usize>,
    depth: Depth,
    source: FramesFrom,
    shapes: Shapes,
    last: LastStack,
    /// At and below this point of capture, a stack has been too deep for `last`.
    too_deep: usize,
    /// The shapes of whole stacks that come again and again.
    repeated: Shapes,
    /// At and below this point of capture, a stack has been too deep for `repeated`.
    too_deep_to_repeat: usize,
    rules: RuleFinder,
    steps: Box<[WalkStep]>,
    walked: Walked,
    spare_shapes: Vec<(Depth, Shapes)>,
}

impl Default for Capturer {
    fn default() -> Self {
        let depth = Depth::whole();
        Self {
            bounds: 0..0,
            source: FramesFrom::Walked,
            shapes: Shapes::default(),
            last: LastStack::new(Fingerprinter::of_process()),
            too_deep: 0,
            repeated: Shapes::default(),
            too_deep_to_repeat: 0,
            rules: RuleFinder::new(depth.counted.clone()),
            steps: Box::default(),
            walked: Walked::default(),
            spare_shapes: Vec::new(),
            depth,
        }
    }
}

impl Capturer {
    /// Call this on each thread before it captures. Shapes carry over between threads.
    ///
    /// # Safety
    /// Until the next move, the capturer may capture only on this thread, and only with the
    /// registers of a function that has not returned.
    pub unsafe fn move_to_this_thread(&mut self) {
        self.move_to(thread_stack::bounds());
    }

    /// `bounds` must stay mapped from each point of capture on, until the next move.
    pub(super) fn move_to(&mut self, bounds: Range<usize>) {
        self.forget_whole_stacks();
        (self.bounds, self.rules.own.generated) = (bounds, None);
        (self.too_deep, self.too_deep_to_repeat) = (0, 0);
    }

    /// A thread of Windows may switch to a fiber at any time, and free the stack that it was on.
    #[cfg(windows)]
    #[inline(always)]
    fn has_left_stack(&self) -> bool {
        self.bounds != thread_stack::bounds()
    }

    #[cold]
    fn forget_whole_stacks(&mut self) {
        let _errno = KeepErrno::now();
        self.last.forget();
        self.repeated = Shapes::default();
    }

    /// Forgets what was known of code that has been unregistered, and of a stack that has been left.
    #[inline(always)]
    fn forget_stale(&mut self) {
        #[cfg(windows)]
        if self.has_left_stack() {
            self.move_to(thread_stack::bounds());
        }
        if let Some(generated) = &mut self.rules.own.generated
            && generated.forget_if_stale()
        {
            self.forget_whole_stacks();
        }
    }

    /// Sets how far captures reach, and returns how far they did.
    pub fn set_depth(&mut self, depth: Depth) -> Depth {
        let depth = if proof::IS_POSSIBLE { depth } else { Depth::whole() };
        if self.depth == depth {
            return depth;
        }
        let spare = self.spare_shapes.iter().position(|(spare, _)| *spare == depth);
        let shapes = spare.map_or_else(Shapes::default, |at| self.spare_shapes.remove(at).1);
        self.source = FramesFrom::Walked;
        self.rules.count_as(&depth.counted);
        let old_depth = std::mem::replace(&mut self.depth, depth);
        let old_shapes = std::mem::replace(&mut self.shapes, shapes);
        self.spare_shapes.insert(0, (old_depth.clone(), old_shapes));
        self.spare_shapes.truncate(SPARE_DEPTHS);
        old_depth
    }

    /// Captures the callers of the function that made `registers` and keeps them in its frame,
    /// with the pushed guest frames among them. Stacks that differ get different fingerprints.
    #[inline(always)]
    pub fn capture(&mut self, registers: &Registers) -> Fingerprint {
        if guest::is_present() {
            return guest::with_pushed(|pushed| self.capture_with_guests(registers, pushed));
        }
        if self.depth.is_whole() {
            self.whole(registers, &[])
        } else {
            self.by_shape(registers, &[])
        }
    }

    /// Like [`capture`](Self::capture), at the whole depth and inside a runtime that has a stack of
    /// its own. There the same few native stacks come again and again, so each is recognised by its
    /// shape.
    #[inline(always)]
    pub fn capture_inside_runtime(&mut self, registers: &Registers) -> Fingerprint {
        self.forget_stale();
        let is_wanted =
            |start: &WalkStart| start.base > self.too_deep_to_repeat && guest::depth() == 0;
        let found = self.start(registers).filter(is_wanted).and_then(|start| {
            self.repeated.guess(&start, &[]).or_else(|| self.search_repeated(start))
        });
        self.source = FramesFrom::Repeated;
        found.unwrap_or_else(|| self.capture(registers))
    }

    #[inline(never)]
    fn search_repeated(&mut self, start: WalkStart) -> Option<Fingerprint> {
        let stop = StopCondition { counted: usize::MAX, sp: usize::MAX };
        loop {
            let room = self.steps.len().min(MOST_REPEATED_STEPS);
            let walker = (&mut self.rules, &mut self.steps[..room]);
            match self.repeated.search(start, &[], stop, walker) {
                Err(QuickWalkError::Full) if room < MOST_REPEATED_STEPS && self.grow_buffers() => {}
                Err(QuickWalkError::Full) => {
                    self.too_deep_to_repeat = start.base;
                    return None;
                }
                Ok(Searched::Shape(fingerprint)) => return Some(fingerprint),
                Ok(Searched::OnlyWalked(_)) | Err(QuickWalkError::Unusual) => return None,
            }
        }
    }

    /// Finds what was [remembered](Self::remember) under this stamp for the present stack, if that
    /// is the one that usually follows the last, and the thread has no guest. This is all that most
    /// captures of a context need.
    #[inline(always)]
    pub fn recognise(&mut self, registers: &Registers, stamp: u64) -> Option<Recognised<'_>> {
        if let Some(start) = self.start(registers)
            && !guest::is_present()
        {
            return self.shapes.recognise(&start, stamp);
        }
        None
    }

    /// Keeps a memo with the stack of the last capture, if that can be recognised.
    #[inline(always)]
    pub fn remember(&mut self, memo: Memo) {
        if let FramesFrom::Shapes = self.source {
            self.shapes.remember(memo);
        }
    }

    /// The frames of the last capture, innermost first. The guest stack must still be the same.
    pub fn frames(&mut self) -> &[RawFrame] {
        guest::with_pushed(|pushed| self.list(pushed));
        match self.source {
            FramesFrom::Shapes => self.shapes.frames(),
            FramesFrom::Repeated => self.repeated.frames(),
            FramesFrom::LastStack => self.last.frames(&mut self.rules.own),
            FramesFrom::Walked => self.walked.frames(),
        }
    }

    /// Moves the frames of a whole stack to `walked`, if they need a cut or have guests among them.
    pub(super) fn list(&mut self, pushed: &[PushedFrame]) {
        if let FramesFrom::LastStack = self.source
            && (!pushed.is_empty() || self.last.frames(&mut self.rules.own).len() > MOST_FRAMES)
        {
            self.last.list(&mut self.rules.own, &mut self.walked);
            self.walked.merge(pushed);
            self.source = FramesFrom::Walked;
        }
    }

    #[inline(always)]
    fn start<'a>(&self, registers: &'a Registers) -> Option<WalkStart<'a>> {
        let (base, end) = (registers as *const Registers as usize, self.bounds.end);
        #[cfg(windows)]
        if self.has_left_stack() {
            return None;
        }
        if base < self.bounds.start || base + size_of::<Registers>() > end {
            return None;
        }
        // SAFETY: `base` is on this thread's stack, which is mapped from there to its end.
        Some(WalkStart { registers, base, stack: unsafe { KnownStack::new(base..end) } })
    }

    #[inline(never)]
    pub(super) fn capture_with_guests(
        &mut self,
        registers: &Registers,
        pushed: &[PushedFrame],
    ) -> Fingerprint {
        let needed = &pushed[pushed.len().saturating_sub(self.depth.guest_frames)..];
        let is_enough = needed.len() == self.depth.guest_frames
            || (pushed.is_empty() && !self.depth.is_whole());
        // A frame that a hook has pushed belongs further out than its anchor.
        let is_from_hook = matches!(needed, [outermost, ..] if outermost.frame.is_pushed_by_hook());
        if is_enough && !is_from_hook && self.rules.own.generated.is_none() {
            self.by_shape(registers, needed)
        } else {
            // An interpreter's own frames do not count, so there is no telling where to stop.
            self.whole(registers, pushed)
        }
    }

    /// Where a walk may stop, if these are the guest frames that the depth needs.
    fn stop(&self, pushed: &[PushedFrame]) -> StopCondition {
        match pushed.iter().map(|pushed| pushed.anchor).max() {
            None => StopCondition { counted: self.depth.native_frames, sp: usize::MAX },
            Some(sp) if pushed.len() == self.depth.guest_frames => {
                StopCondition { counted: usize::MAX, sp }
            }
            Some(_) => StopCondition { counted: usize::MAX, sp: usize::MAX },
        }
    }

    #[inline(never)]
    fn whole(&mut self, registers: &Registers, pushed: &[PushedFrame]) -> Fingerprint {
        self.forget_stale();
        loop {
            let start = match self.start(registers) {
                Some(start) if start.base > self.too_deep => start,
                _ if self.rules.own.generated.is_some() => {
                    return self.walk_plainly(registers, pushed);
                }
                _ => return self.search_shapes(registers, pushed),
            };
            // SAFETY: `last` is forgotten whenever the bounds change, and `start` lies within them.
            match unsafe { self.last.capture(start, &mut self.rules, &mut self.steps) } {
                Ok(()) => break,
                Err(QuickWalkError::Full) if self.grow_buffers() => {}
                Err(QuickWalkError::Full) => self.too_deep = start.base,
                Err(QuickWalkError::Unusual) => return self.walk_plainly(registers, pushed),
            }
        }
        self.source = FramesFrom::LastStack;
        let native = self.last.fingerprint();
        match pushed {
            [] => native,
            _ => native.and(self.last.guest_fingerprint(pushed)),
        }
    }

    /// Grows the buffers, and says whether they could grow. They start small, since there may be
    /// thousands of threads.
    #[cold]
    fn grow_buffers(&mut self) -> bool {
        let _errno = KeepErrno::now();
        let steps = (self.steps.len() * 2).clamp(32, MOST_STEPS);
        let has_grown = steps > self.steps.len();
        if has_grown {
            self.steps = vec![WalkStep::default(); steps].into();
            // A frame has two checks at most.
            self.last.reserve(2 * steps);
        }
        has_grown
    }

    #[inline(never)]
    fn by_shape(&mut self, registers: &Registers, pushed: &[PushedFrame]) -> Fingerprint {
        if let Some(start) = self.start(registers)
            && let Some(fingerprint) = self.shapes.guess(&start, pushed)
        {
            self.source = FramesFrom::Shapes;
            return fingerprint;
        }
        self.search_shapes(registers, pushed)
    }

    #[inline(never)]
    fn search_shapes(&mut self, registers: &Registers, pushed: &[PushedFrame]) -> Fingerprint {
        // The shapes of generated code would outlast that code.
        if self.rules.own.generated.is_some() {
            return self.whole(registers, pushed);
        }
        let stop = self.stop(pushed);
        while let Some(start) = self.start(registers) {
            match self.shapes.search(start, pushed, stop, (&mut self.rules, &mut self.steps)) {
                Ok(Searched::Shape(fingerprint)) => {
                    self.source = FramesFrom::Shapes;
                    return fingerprint;
                }
                Ok(Searched::OnlyWalked(count)) => {
                    let _errno = KeepErrno::now();
                    list_steps(&self.steps[..count], pushed, &mut self.walked);
                    return self.take_walked();
                }
                Err(QuickWalkError::Full) if self.grow_buffers() => {}
                Err(_) => break,
            }
        }
        self.walk_plainly(registers, pushed)
    }

    #[cold]
    #[inline(never)]
    fn walk_plainly(&mut self, registers: &Registers, pushed: &[PushedFrame]) -> Fingerprint {
        let _errno = KeepErrno::now();
        self.walked.clear();
        let (own_stack, stop) = (self.bounds.clone(), self.stop(pushed));
        let (rules, walked) = (&mut self.rules.own, &mut self.walked);
        // SAFETY: These are the bounds of this thread's stack, and the registers of a function that
        // is under way on it.
        let is_walked = unsafe {
            plain_walk::walk(registers, own_stack, stop, rules, walked)
                || checked_walk::walk(registers, rules, walked)
        };
        if !is_walked {
            let base = std::ptr::from_ref(registers).addr();
            fallback::capture(base, &mut self.walked, modules::frame);
        }
        self.walked.merge(pushed);
        self.take_walked()
    }

    /// Makes the frames in `walked` the last capture.
    fn take_walked(&mut self) -> Fingerprint {
        self.source = FramesFrom::Walked;
        self.walked.fingerprint(Fingerprinter::of_process())
    }
}
