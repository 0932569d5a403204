//! Turns captured stacks into named frames: once per distinct address, and only when asked.

use std::path::PathBuf;
use std::sync::MutexGuard;

use hashbrown::HashMap;
use stackspy_report::model::{FrameId, FrameTable};
use stackspy_report::{FrameData, Origin, SourceSection, StackTraceEntry, path, selection};

use crate::RawFrame;
use crate::native::Symbols;
use crate::process::ProcessLock;
use crate::raw_frame::Decoded;

static SYMBOLS: ProcessLock<Symbols> = ProcessLock::new();

/// Gives back the memory of the debug info that reports have read. A later report reads it anew.
pub fn release_symbols() {
    stackspy_report::unrecorded(|| SYMBOLS.lock().release());
}

/// The frames at one captured address, inlined ones first.
#[derive(Default)]
struct Named {
    /// Without the profiler's own.
    frames: Vec<FrameId>,
    /// If the allocator's entry is among them, how many of `frames` lie inside it.
    inside_allocator: Option<usize>,
}

/// Names the stacks of one report. Use it unrecorded.
pub struct Namer {
    symbols: MutexGuard<'static, Symbols>,
    table: FrameTable,
    named: HashMap<RawFrame, Named>,
    working_folder: Option<PathBuf>,
}

impl Namer {
    /// Waits for other reports to finish naming.
    #[expect(clippy::new_without_default, reason = "it takes a lock")]
    pub fn new() -> Self {
        Self {
            symbols: SYMBOLS.lock(),
            table: FrameTable::default(),
            named: HashMap::new(),
            working_folder: std::env::current_dir().ok(),
        }
    }

    /// The frames of a sampled stack, innermost first, without the profiler's own.
    pub fn stack(&mut self, stack: &[RawFrame]) -> Vec<FrameId> {
        let mut frames = Vec::with_capacity(stack.len());
        stack.iter().for_each(|&raw| frames.extend(&self.name(raw).frames));
        frames
    }

    /// Like [`stack`](Self::stack), but starting at the allocator's caller. The cut goes by
    /// position, because `__rust_alloc` carries the user's file and may call the user's wrapper.
    pub fn allocation_stack(&mut self, stack: &[RawFrame]) -> Vec<FrameId> {
        let mut frames = Vec::with_capacity(stack.len());
        for &raw in stack {
            let named = self.name(raw);
            if named.inside_allocator.is_some() {
                frames.clear();
            }
            frames.extend(&named.frames[named.inside_allocator.unwrap_or(0)..]);
        }
        frames
    }

    /// The frames by id, and a hint if the build lacks names or lines.
    pub fn finish(mut self) -> (Vec<StackTraceEntry>, Option<String>) {
        self.symbols.end_report();
        let frames = self.table.into_frames();
        let program = || frames.iter().filter(|frame| frame.data().origin == Origin::Program);
        let hint = if program().next().is_none() || program().any(|f| f.section().is_some()) {
            None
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
        let Self { symbols, table, named, working_folder } = self;
        named.entry(raw).or_insert_with(|| {
            let frames = match raw.decode() {
                Decoded::Absolute(address) => symbols.at_address(address),
                Decoded::InModule { module, offset } => symbols.in_module(module, offset),
                Decoded::Mark(mark) => vec![StackTraceEntry::marker(mark.text()).data().clone()],
            };
            let mut named = Named::default();
            for mut data in frames {
                let path = selection::path_of(&data);
                let is_ours = selection::is_profiler(&path) || is_our_source(&data);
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

fn is_allocator_entry(path: &str) -> bool {
    matches!(path::last_segment(path), "__rust_alloc" | "__rust_alloc_zeroed" | "__rust_realloc")
        || path.starts_with("stackspy_alloc_spy::allocator::")
}

/// For inlined frames that have no path, in a checkout of this project.
fn is_our_source(frame: &FrameData) -> bool {
    let (Some(section), Some(checkout)) =
        (&frame.section, file!().strip_suffix("stacks/src/naming.rs"))
    else {
        return false;
    };
    !frame.name.contains("::")
        && ["alloc-spy", "probe", "report", "sampler", "stacks"]
            .iter()
            .any(|package| section.source().contains(&format!("{checkout}{package}/src/")))
}

/// A native frame's place, relative to `folder` if it lies inside, as the compiler prints it.
fn relative(section: SourceSection, folder: Option<&PathBuf>) -> SourceSection {
    let is_native = section.language().is_none();
    let folder = folder.filter(|folder| is_native && folder.parent().is_some());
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
