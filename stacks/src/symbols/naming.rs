//! Turns captured stacks into named frames: once per distinct address, and only when asked.

use std::path::PathBuf;

use hashbrown::HashMap;
use stackspy_process::{Locked, ProcessLock};
use stackspy_report::internals::EntryInternals;
use stackspy_report::model::{FrameId, FrameTable, path};
use stackspy_report::settings::environment::Patterns;
use stackspy_report::settings::selection;
use stackspy_report::{FrameData, Origin, SourceSection, StackTraceEntry};

use super::Symbols;
use crate::guest::placement::{self, Supplied};
use crate::raw_frame::Decoded;
use crate::store::{NEVER_SUPPLIED, StackId, Stacks};
use crate::{Mark, RawFrame};

static SYMBOLS: ProcessLock<Symbols> = ProcessLock::new();

/// Gives back the memory of the debug info that reports have read. A later report reads it anew.
pub fn release_symbols() {
    SYMBOLS.lock().release();
}

/// The frames at one captured address, inlined ones first.
#[derive(Default)]
struct Named {
    /// Without the profiler's own.
    frames: Vec<FrameId>,
    /// If the allocator's entry is among them, how many of `frames` lie inside it.
    inside_allocator: Option<usize>,
    /// The same for a function of ours that never calls the program's code.
    inside_profiler: Option<usize>,
}

/// Names the stacks of one report. Nothing is recorded while it lives.
pub struct Namer<'a> {
    stacks: &'a Stacks,
    symbols: Locked<'static, Symbols>,
    table: FrameTable,
    named: HashMap<RawFrame, Named>,
    working_folder: Option<PathBuf>,
    interpreter: Option<Patterns>,
}

impl<'a> Namer<'a> {
    /// Waits for other reports to finish naming.
    pub fn new(stacks: &'a Stacks) -> Self {
        Self {
            stacks,
            symbols: SYMBOLS.lock(),
            table: FrameTable::default(),
            named: HashMap::new(),
            working_folder: std::env::current_dir().ok(),
            interpreter: placement::interpreter(),
        }
    }

    /// The innermost `limit` frames of a sampled stack. Time in the profiler goes to its caller.
    pub fn sampled_stack(&mut self, stack: StackId, limit: usize) -> Vec<FrameId> {
        let mut frames = self.stack(stack, |named| named.inside_profiler);
        if frames.len() > limit {
            frames.truncate(limit);
            frames.extend(&self.name(RawFrame::mark(Mark::Cut)).frames);
        }
        frames
    }

    /// The frames from the allocator's caller on. The cut goes by position, because
    /// `__rust_alloc` carries the user's file and may call the user's wrapper.
    pub fn allocation_stack(&mut self, stack: StackId) -> Vec<FrameId> {
        self.stack(stack, |named| named.inside_allocator)
    }

    /// The frames outside the last cut, innermost first, with a supplied guest stack among them.
    fn stack(&mut self, stack: StackId, cut: fn(&Named) -> Option<usize>) -> Vec<FrameId> {
        let stack: Vec<_> = self.stacks.frames(stack).collect();
        let (supplied, mark, native) = split_supplied(&stack);
        let mut frames = Vec::with_capacity(stack.len());
        for &raw in native {
            let named = self.name(raw);
            if cut(named).is_some() {
                frames.clear();
            }
            frames.extend(&named.frames[cut(named).unwrap_or(0)..]);
        }
        let entries = || frames.iter().map(|&id| self.table.frames()[id as usize].data());
        // With the interpreter known and absent from a whole, named stack, no guest was running.
        let is_outside = || {
            self.interpreter.is_some()
                && entries().all(|frame| matches!(frame.origin, Origin::Program | Origin::Library))
                && entries().any(|frame| frame.name.contains("::"))
        };
        let guest = match mark {
            None => &[],
            Some(Mark::Supplied) => supplied,
            Some(_) if is_outside() => &[],
            Some(Mark::SuppliedIfInside) => supplied,
            Some(_) => NEVER_SUPPLIED,
        };
        if guest.is_empty() {
            return frames;
        }
        let guest: Vec<_> = guest.iter().filter_map(|&raw| self.supplied(raw)).collect();
        placement::place(&frames, &guest, self.table.frames())
    }

    fn supplied(&mut self, raw: RawFrame) -> Option<Supplied> {
        let &id = self.name(raw).frames.last()?;
        let frame = &self.table.frames()[id as usize];
        Some(if frame.is_native() {
            Supplied::NativeCall(frame.name().to_owned())
        } else {
            Supplied::Frame(id)
        })
    }

    /// The frames by id, and a hint if the build lacks names or lines.
    pub fn finish(mut self) -> (Vec<StackTraceEntry>, Option<String>) {
        let needs_decompressor = self.symbols.needs_decompressor();
        self.symbols.end_report();
        let frames = self.table.into_frames();
        let program = || frames.iter().filter(|frame| frame.data().origin == Origin::Program);
        let hint = if program().next().is_none() || program().any(|f| f.section().is_some()) {
            None
        } else if needs_decompressor {
            Some(
                "the debug info is compressed. For files and lines, enable stackspy's \
                 `compressed-debug-info` feature."
                    .to_owned(),
            )
        } else if program().any(|frame| frame.name().contains("::")) {
            Some(
                "this build has no files or lines, and hides inlined functions. For them, add \
                 debug = \"line-tables-only\" to the profile in Cargo.toml."
                    .to_owned(),
            )
        } else {
            let module = program().find_map(|frame| frame.data().code.as_ref());
            let build_id = module.map(|code| format!(" (build id {})", code.module.build_id));
            Some(format!(
                "the program has no symbols{}. For names, build it with strip = false, or give \
                 the offsets to addr2line with an unstripped copy.",
                build_id.unwrap_or_default()
            ))
        };
        (frames, hint)
    }

    fn name(&mut self, raw: RawFrame) -> &Named {
        let Self { symbols, table, named, working_folder, interpreter, .. } = self;
        named.entry(raw).or_insert_with(|| {
            let frames = match raw.decode() {
                Decoded::Guest(data) => {
                    let frames = vec![table.intern(&StackTraceEntry::from_data(data))];
                    return Named { frames, ..Named::default() };
                }
                Decoded::Absolute(address) | Decoded::NativeCall(address) => {
                    symbols.at_address(address)
                }
                Decoded::InModule { module, offset } => symbols.in_module(module, offset),
                Decoded::Mark(mark) => vec![StackTraceEntry::marker(mark.text()).data().clone()],
            };
            let mut named = Named::default();
            for mut data in frames {
                let path = selection::path_of(&data);
                let is_ours = selection::is_profiler(&path) || is_our_source(&data);
                if is_profilers_own_work(&path) {
                    named.inside_profiler = Some(named.frames.len());
                }
                if data.origin == Origin::Program
                    && interpreter.as_ref().is_some_and(|own| own.accepts(&path))
                {
                    data.origin = Origin::Interpreter;
                }
                if is_allocator_entry(&path) {
                    named.inside_allocator = Some(named.frames.len());
                } else if !is_ours {
                    data.section = data.section.map(|at| relative(at, working_folder.as_ref()));
                    named.frames.push(table.intern(&StackTraceEntry::from_data(data)));
                }
            }
            named
        })
    }
}

/// A stored stack's supplied frames, the mark that ends them, and all its other frames.
fn split_supplied(stack: &[RawFrame]) -> (&[RawFrame], Option<Mark>, &[RawFrame]) {
    use Mark::{GuestUnknown, GuestWaiting, Supplied, SuppliedIfInside};
    let ends_supplied = |frame: &RawFrame| {
        matches!(frame.as_mark(), Some(Supplied | SuppliedIfInside | GuestWaiting | GuestUnknown))
    };
    match stack.iter().position(ends_supplied) {
        Some(at) => (&stack[..at], stack[at].as_mark(), &stack[at + 1..]),
        None => (&[], None, stack),
    }
}

fn is_allocator_entry(path: &str) -> bool {
    matches!(path::last_segment(path), "__rust_alloc" | "__rust_alloc_zeroed" | "__rust_realloc")
        || path.starts_with("stackspy_alloc_spy::hook::allocator::")
}

fn is_profilers_own_work(path: &str) -> bool {
    [
        "stackspy_alloc_spy::hook",
        "stackspy_sampler",
        "stackspy_stacks::guest",
        "stackspy_stacks::symbols",
    ]
    .iter()
    .any(|module| path::has_prefix(path, module))
        // That one calls the program's allocator, whose time is its own.
        && !is_allocator_entry(path)
}

/// For inlined frames that have no path, in a checkout of this project.
fn is_our_source(frame: &FrameData) -> bool {
    let (Some(section), Some(checkout)) =
        (&frame.section, file!().strip_suffix("stacks/src/symbols/naming.rs"))
    else {
        return false;
    };
    !frame.name.contains("::")
        && ["alloc-spy", "probe", "process", "report", "sampler", "stacks"]
            .iter()
            .any(|package| section.source().contains(&format!("{checkout}{package}/src/")))
}

/// A native frame's place, relative to `folder` if it lies inside, as the compiler prints it.
fn relative(section: SourceSection, folder: Option<&PathBuf>) -> SourceSection {
    let folder = folder.filter(|folder| folder.parent().is_some());
    match folder.and_then(|folder| std::path::Path::new(section.source()).strip_prefix(folder).ok())
    {
        Some(inside) => SourceSection::new(inside.to_string_lossy(), section.line())
            .with_column(section.column().unwrap_or(0)),
        None => section,
    }
}

/// Whose code a native frame is. The source file has the last word, because names mislead.
pub(crate) fn origin_of(name: &str, section: Option<&SourceSection>, in_libc: bool) -> Origin {
    let is_library = in_libc
        || match section {
            Some(section) => path::is_library_source(section.source()),
            None => path::is_library(&path::plain(name)),
        };
    if is_library { Origin::Library } else { Origin::Program }
}
