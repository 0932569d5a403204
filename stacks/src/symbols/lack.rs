//! What a build lacks for good names, and how to get it.

use stackspy_model::internals::EntryInternals;
use stackspy_model::{Origin, StackTraceEntry, path};
use stackspy_process::room::Shortage;

const NO_SYMBOLS: &str = "the program has no symbols";
const NO_LINES: &str = "this build has no files or lines";
const COMPRESSED: &str = "the debug info is compressed";
const NO_SPLIT_FILE: &str = "a part of the split debug info is missing";
const NO_FILE: &str = "the file of a module is gone";
const NO_MEMORY: &str = "some frames have no names";

#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(dead_code, reason = "`backtrace` tells only of some")]
pub(super) enum Lack {
    Symbols {
        build_id: String,
    },
    Lines,
    /// The symbols of a program that is not written in Rust.
    ForeignSymbols {
        build_id: String,
    },
    /// The lines of a program that is not written in Rust.
    ForeignLines,
    /// The file at this path, which has been deleted or replaced.
    File {
        path: String,
    },
    /// Room for more than this many modules.
    Modules {
        most: usize,
    },
    Decompressor,
    SplitFile(String),
    Memory(Shortage),
}

impl Lack {
    /// [`Lack::Lines`], if none of the program's Rust frames has a line.
    pub(super) fn of_frames(frames: &[StackTraceEntry]) -> Option<Self> {
        let is_rust =
            |frame: &&StackTraceEntry| frame.section().is_some() || path::has_module(frame.name());
        let program = frames.iter().filter(|frame| frame.data().origin == Origin::Program);
        let mut rust = program.filter(is_rust).peekable();
        (rust.peek().is_some() && rust.all(|frame| frame.section().is_none()))
            .then_some(Self::Lines)
    }

    pub(super) fn note(&self) -> String {
        match self {
            Self::Symbols { build_id } if build_id.is_empty() => {
                format!("{NO_SYMBOLS}. For names, build it with strip = false.")
            }
            Self::Symbols { build_id } => format!(
                "{NO_SYMBOLS} (build id {build_id}). For names, build it with strip = false, or save a \
                 .json or .pb.gz profile and run `stackspy show --symbols` with an unstripped copy."
            ),
            Self::Lines => format!(
                "{NO_LINES}, and hides inlined functions. For them, add debug = \"limited\" to the \
                 profile in Cargo.toml."
            ),
            Self::ForeignSymbols { build_id } => format!(
                "{NO_SYMBOLS}{}. For names, install its package of debug symbols, or build it with -g \
                 and do not strip it.",
                if build_id.is_empty() { String::new() } else { format!(" (build id {build_id})") }
            ),
            Self::ForeignLines => {
                format!("{NO_LINES}, and hides inlined functions. For them, compile it with -g.")
            }
            Self::File { path } => format!(
                "{NO_FILE}: {path} was deleted or replaced. Its functions share one row, but for those \
                 that it exports while it is loaded."
            ),
            Self::Modules { most } => format!(
                "the program has loaded more than {most} libraries, or their paths are too long in all. \
                 The code of the later ones is in the row [generated code]."
            ),
            Self::Decompressor => format!(
                "{COMPRESSED}. For files and lines, enable stackspy's `compressed-debug-info` feature."
            ),
            Self::SplitFile(file) => format!(
                "{NO_SPLIT_FILE}, such as {file}. For lines and inlined functions, keep the .dwo files \
                 where they were built, or the .dwp file beside the program."
            ),
            Self::Memory(shortage) => format!(
                "{NO_MEMORY}, since {shortage} to read them. For names, run `stackspy show \
                 --symbols` with the program's file on a .json or .pb.gz profile."
            ),
        }
    }

    /// Whether a note tells of a lack that a file of this build may fill.
    #[cfg(feature = "symbol-files")]
    pub(super) fn is_note_on(note: &str, build_id: &str) -> bool {
        (note.starts_with(NO_SYMBOLS) && note.contains(build_id))
            || [NO_LINES, COMPRESSED, NO_SPLIT_FILE, NO_FILE, NO_MEMORY]
                .iter()
                .any(|start| note.starts_with(start))
    }
}
