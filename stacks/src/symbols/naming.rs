//! Turns captured stacks into named frames: once per distinct address, and only when asked.

use std::panic::Location;
use std::path::Path;

use hashbrown::{HashMap, HashSet};
use stackspy_model::internals::EntryInternals;
use stackspy_model::{
    FrameData, FrameId, NamingContext, Origin, Recording, SourceSection, StackTraceEntry, View,
    selection,
};
use stackspy_process::{Locked, ProcessLock, own_heap, startup};

use super::Symbols;
use super::classify::{self, Classifier, Named, StackStart};
use super::lack::Lack;
use crate::guest::declarations;
use crate::guest::placement::{Frames, Supplied};
use crate::raw_frame::Decoded;
use crate::store::{NEVER_SUPPLIED, StackId, Stacks};
use crate::{Mark, RawFrame};

static SYMBOLS: ProcessLock<Symbols> = ProcessLock::new();

/// Gives back the memory of the names that reports have found. A later report finds them anew.
pub fn release_symbols() {
    SYMBOLS.lock().release();
    own_heap::trim();
}

/// Names the stacks of one report. Nothing is recorded while it lives.
pub struct Namer<'a> {
    stacks: &'a Stacks,
    symbols: Locked<'static, Symbols>,
    classifier: Classifier,
    named: HashMap<RawFrame, Named>,
}

impl<'a> Namer<'a> {
    /// Waits for other reports to finish naming.
    pub fn new(stacks: &'a Stacks) -> Self {
        let mut symbols = SYMBOLS.lock();
        let is_native = |frame: &RawFrame| !frame.is_generated() || frame.is_native_call();
        let mut distinct = HashSet::new();
        symbols
            .learn(stacks.all_frames().filter(is_native).filter(|&frame| distinct.insert(frame)));
        let classifier = Classifier::new(NamingContext {
            working_folder: startup::folder().to_string_lossy().into_owned(),
            checkout: classify::checkout(),
            ..declarations::naming_context()
        });
        Self { stacks, symbols, classifier, named: HashMap::new() }
    }

    /// The innermost `limit` frames of a sampled stack. Time in the profiler goes to its caller.
    pub fn sampled_stack(&mut self, stack: StackId, limit: usize) -> Vec<FrameId> {
        let mut frames = self.stack(stack, StackStart::ProfilersCaller);
        if frames.len() > limit {
            frames.truncate(limit);
            frames.push(self.mark(Mark::Cut));
        }
        frames
    }

    /// The frames from the allocator's caller on.
    pub fn allocation_stack(&mut self, stack: StackId) -> Vec<FrameId> {
        self.stack(stack, StackStart::AllocatorsCaller)
    }

    /// The frames inside the outermost wrapped future. Those of its executor are left out.
    pub fn await_stack(&mut self, stack: StackId) -> Vec<FrameId> {
        let mut frames = Vec::from_iter(self.stacks.frames(stack));
        let outermost = frames.iter().rposition(|&raw| self.name(raw).polls_wrapped_future);
        frames.truncate(outermost.unwrap_or(frames.len()));
        self.name_frames(&frames, StackStart::ProfilersCaller)
    }

    /// Whether a thread that is blocked at this stack waits for stackspy.
    pub fn waits_for_profiler(&mut self, stack: StackId) -> bool {
        let stacks = self.stacks;
        stacks.frames(stack).find_map(|raw| self.name(raw).takes_our_locks).unwrap_or(false)
    }

    /// The frame that stands for the line at which a future was wrapped.
    pub fn wrap_site(&mut self, place: &Location) -> FrameId {
        let section = SourceSection::new(place.file(), place.line()).with_column(place.column());
        let section =
            classify::relative(section, Path::new(&self.classifier.context.working_folder));
        let name = "wrapped future".to_owned();
        let data = FrameData { name, section: Some(section), ..FrameData::default() };
        self.classifier.table.intern(&StackTraceEntry::from_data(data))
    }

    /// The frame of a note.
    pub fn mark(&mut self, mark: Mark) -> FrameId {
        self.classifier.table.intern(&StackTraceEntry::marker(mark.text()))
    }

    /// The plain path of a frame that has been named.
    pub fn path(&self, frame: FrameId) -> String {
        selection::path_of(self.classifier.table.frames()[frame as usize].data())
    }

    fn stack(&mut self, stack: StackId, start: StackStart) -> Vec<FrameId> {
        self.name_frames(&Vec::from_iter(self.stacks.frames(stack)), start)
    }

    /// The frames from `start` on, innermost first, with a supplied guest stack among them.
    fn name_frames(&mut self, stack: &[RawFrame], start: StackStart) -> Vec<FrameId> {
        let (supplied, mark, native) = split_supplied(stack);
        let (mut frames, mut from_hooks) = (Vec::with_capacity(stack.len()), Vec::new());
        for &raw in native {
            let before = frames.len();
            let named = self.name(raw);
            // A hook may have reached further down the stack than our own frames do.
            let kept = named.first_of_stack(start).map(|_| from_hooks.iter().map(|&at| frames[at]));
            let kept: Option<Vec<_>> = kept.map(Iterator::collect);
            named.add_to(&mut frames, start);
            if let Some(kept) = kept {
                from_hooks = (0..kept.len()).collect();
                frames.splice(..0, kept);
            }
            from_hooks.extend(raw.is_pushed_by_hook().then_some(before));
        }
        for &at in from_hooks.iter().rev() {
            Frames(self.classifier.table.frames()).move_to_hooks_caller(&mut frames, at);
        }
        let entries =
            || frames.iter().map(|&id| self.classifier.table.frames()[id as usize].data());
        // With the interpreter known and absent from a whole, named stack, no guest was running.
        let is_outside = || {
            self.classifier.knows_interpreter()
                && entries().all(|frame| matches!(frame.origin, Origin::Program | Origin::Library))
                && entries().any(|frame| frame.name.contains("::"))
        };
        let guest = match mark {
            None => &[],
            Some(Mark::Supplied) => supplied,
            Some(_) if is_outside() => &[],
            Some(_) => NEVER_SUPPLIED,
        };
        if guest.is_empty() {
            frames.shrink_to_fit();
            return frames;
        }
        let guest: Vec<_> = guest.iter().filter_map(|&raw| self.supplied(raw)).collect();
        Frames(self.classifier.table.frames()).place(&frames, &guest)
    }

    fn supplied(&mut self, raw: RawFrame) -> Option<Supplied> {
        if raw.is_native_call() && matches!(raw.decode(), Decoded::UnknownNativeCall) {
            return Some(Supplied::UnknownNativeCall);
        }
        let &id = self.name(raw).frames.last()?;
        let frame = &self.classifier.table.frames()[id as usize];
        Some(if frame.is_native() {
            Supplied::NativeCall(frame.name().to_owned())
        } else {
            Supplied::Frame(id)
        })
    }

    /// Gives the recording its frames, and a note if the build lacks names or lines.
    pub fn finish(mut self, recording: &mut Recording) {
        recording.frames = self.classifier.table.into_frames();
        let shows_rust = !recording.presentation.views.contains(&View::Guest);
        let of_frames = || Lack::of_frames(&recording.frames).filter(|_| shows_rust);
        let lack = self.symbols.end_report().or_else(of_frames);
        if let Some(lack) = lack {
            recording.facts.notes.push(lack.note());
            recording.facts.naming = Some(self.classifier.context);
        }
    }

    fn name(&mut self, raw: RawFrame) -> &Named {
        let Self { symbols, classifier, named, .. } = self;
        named.entry(raw).or_insert_with(|| {
            let mut single = |entry| Named::single(classifier.table.intern(&entry));
            match raw.decode() {
                Decoded::Guest(data) => single(StackTraceEntry::from_data(*data)),
                Decoded::Mark(Mark::Trampoline) | Decoded::UnknownNativeCall => Named::default(),
                Decoded::Mark(mark) => single(StackTraceEntry::marker(mark.text())),
                Decoded::Absolute(address) | Decoded::NativeCall(address) => {
                    classifier.classify(symbols.at_address(address))
                }
                Decoded::InModule { module, offset } => {
                    classifier.classify(symbols.in_module(module, offset))
                }
            }
        })
    }
}

/// A stored stack's supplied frames, the mark that ends them, and all its other frames.
fn split_supplied(stack: &[RawFrame]) -> (&[RawFrame], Option<Mark>, &[RawFrame]) {
    use Mark::{GuestUnknown, GuestWaiting, Supplied};
    let ends_supplied =
        |frame: &RawFrame| matches!(frame.as_mark(), Some(Supplied | GuestWaiting | GuestUnknown));
    match stack.iter().position(ends_supplied) {
        Some(at) => (&stack[..at], stack[at].as_mark(), &stack[at + 1..]),
        None => (&[], None, stack),
    }
}
