//! The one frame type of all reports, and the place in a source that it points to.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use stackspy_process::Unrecorded;

use crate::Tag;

/// A range of a source file. Lines and columns start at 1, and both ends are included.
///
/// ```
/// # use stackspy_model as stackspy;
/// let function = stackspy::SourceSection::new("fib.my", 3).with_end(8, 1).with_language("my");
/// assert_eq!(function.to_string(), "fib.my:3");
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SourceSection {
    source: Arc<str>,
    language: Option<Arc<str>>,
    start: (u32, u32),
    end: (u32, u32),
    internal: bool,
}

impl SourceSection {
    /// One line of `source`, which is a path or any other name. Line 0 means unknown.
    pub fn new(source: impl Into<Arc<str>>, line: u32) -> Self {
        let (start, end) = ((line, 0), (line, 0));
        Self { source: source.into(), language: None, start, end, internal: false }
    }

    /// Sets the column of the first character.
    #[must_use]
    pub fn with_column(mut self, column: u32) -> Self {
        self.start.1 = column;
        self
    }

    /// Sets the line and column of the last character. Column 0 means unknown.
    #[must_use]
    pub fn with_end(mut self, line: u32, column: u32) -> Self {
        self.end = (line, column);
        self
    }

    /// Names the language of the source.
    #[must_use]
    pub fn with_language(mut self, language: impl Into<Arc<str>>) -> Self {
        self.language = Some(language.into());
        self
    }

    /// Marks the source as part of the runtime, such as its prelude, and not the user's.
    #[must_use]
    pub fn with_internal(mut self, internal: bool) -> Self {
        self.internal = internal;
        self
    }

    /// The path or name of the source.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// The language, for guest code.
    pub fn language(&self) -> Option<&str> {
        self.language.as_deref()
    }

    /// The first line, or 0 if unknown.
    pub fn line(&self) -> u32 {
        self.start.0
    }

    /// The column of the first character.
    pub fn column(&self) -> Option<u32> {
        Some(self.start.1).filter(|&column| column != 0)
    }

    /// The last line.
    pub fn end_line(&self) -> u32 {
        self.end.0
    }

    /// The column of the last character.
    pub fn end_column(&self) -> Option<u32> {
        Some(self.end.1).filter(|&column| column != 0)
    }

    /// Whether the source belongs to the runtime.
    pub fn is_internal(&self) -> bool {
        self.internal
    }
}

/// Prints `file:line:column`, as far as known.
impl fmt::Display for SourceSection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.start {
            (0, _) => write!(f, "{}", self.source),
            (line, 0) => write!(f, "{}:{line}", self.source),
            (line, column) => write!(f, "{}:{line}:{column}", self.source),
        }
    }
}

/// Whose code a frame is. The variants are words in saved files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(rename_all = "snake_case")
)]
pub enum Origin {
    /// Native code of the program or of its dependencies.
    #[default]
    Program,
    /// The standard library, libtest, hashbrown or libc.
    Library,
    /// Native code that a guest runtime has declared its own.
    Interpreter,
    /// A guest-language frame.
    Guest,
    /// No code: a note in the stack, such as the mark of a cut.
    Marker,
}

/// Who wrote native code, as its module tells.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Author {
    /// The module does not tell.
    #[default]
    Unknown,
    /// The program's author.
    User,
    /// The author of a crate or a shared library that the program uses.
    Dependency,
}

/// An executable or shared library.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ModuleInfo {
    /// The file that the module was loaded from.
    pub path: String,
    /// The build id in hexadecimal; empty if the module has none.
    pub build_id: String,
    /// For a module without a build id, a checksum of its headers and unwind tables.
    pub checksum: Option<u64>,
    /// Where the module's code lies, if its file could be read.
    pub code: Option<Segment>,
}

impl ModuleInfo {
    /// The last part of the module's path.
    pub fn file_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// A name like `module+0x1234`. Given the offset of a function's start, its samples add up.
    pub fn name_by_offset(&self, offset: u64) -> String {
        let place = offset & !(CodeAddress::STATIC | CodeAddress::THREAD_LOCAL);
        format!("{}+{place:#x}", self.file_name())
    }

    /// The one name of all functions that cannot be told apart, since the module's file is gone.
    pub fn name_of_all(&self) -> String {
        format!("[{}]", self.file_name())
    }
}

/// A part of a module's file that is loaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Segment {
    /// The segment's first address, as the file states it.
    pub address: u64,
    /// Where the segment starts in the file.
    pub file_offset: u64,
    /// The segment's size.
    pub bytes: u64,
}

/// A place in a module, which can be named later from the module's debug info.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CodeAddress {
    /// The module.
    pub module: Arc<ModuleInfo>,
    /// The address as the module's file states it.
    pub offset: u64,
}

impl CodeAddress {
    /// Set in the offset of a static, which stands in a frame's place as the root of a tree of holders.
    pub const STATIC: u64 = 1 << 46;
    /// Set in the offset of a thread-local, which counts from the start of its module's thread-locals.
    pub const THREAD_LOCAL: u64 = 1 << 45;
}

/// All that is known of a frame. Unlike [`StackTraceEntry`], it compares every field.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct FrameData {
    /// The function's path, or the guest root's name.
    pub name: String,
    /// The place that runs, or else all of a guest's root or statement.
    pub section: Option<SourceSection>,
    /// All of a guest's root or statement, if `section` is one line in it.
    pub whole_section: Option<SourceSection>,
    /// For a closure or an `async` block, a line that tells it from the others of its function, which
    /// may have the same name. It is the first line, where the debug info has that.
    pub closure_line: Option<u32>,
    /// Whose code the frame is.
    pub origin: Origin,
    /// Whether the frame was inlined into its caller; `None` if unknown.
    pub inlined: Option<bool>,
    /// The tier that ran a guest frame; `None` if unknown or native.
    pub tier: Option<u8>,
    /// The tags of a guest frame; empty for native frames.
    pub tags: Vec<Tag>,
    /// The first generic argument of a library function.
    pub type_argument: Option<String>,
    /// Where native code lies.
    pub code: Option<CodeAddress>,
    /// Who wrote native code, where neither its source file nor its name tells.
    pub author: Author,
    /// Whether the function belongs to an interpreter wherever the interpreter calls it.
    pub serves_interpreter: bool,
    /// The kind of guest value that the function makes.
    pub makes: Option<String>,
}

impl FrameData {
    /// This guest frame while a line runs. Line 0 is unknown.
    pub fn at_line(&self, line: u32) -> Self {
        let Some(whole) = self.section.as_ref().filter(|_| line != 0) else { return self.clone() };
        let section = SourceSection { start: (line, 0), end: (line, 0), ..whole.clone() };
        Self { section: Some(section), whole_section: Some(whole.clone()), ..self.clone() }
    }

    /// Whether this is native code that is called after its module alone.
    pub fn is_unnamed(&self) -> bool {
        self.code.as_ref().is_some_and(|CodeAddress { module, .. }| {
            let rest = self.name.strip_prefix(module.file_name());
            rest.is_some_and(|rest| rest.starts_with("+0x"))
                || (self.name.starts_with('[') && self.name == module.name_of_all())
        })
    }

    /// For a guest frame, what all its lines have in common.
    pub fn definition(&self) -> Option<&SourceSection> {
        self.whole_section.as_ref().or(self.section.as_ref())
    }
}

/// One frame of a stack: a native function, or a root, statement or expression of a guest.
///
/// Entries are equal when name and section are, so a function is one row whatever its tier.
#[derive(Clone, Debug)]
pub struct StackTraceEntry(Unrecorded<Arc<FrameData>>);

impl StackTraceEntry {
    /// A native function's path, or a guest root's name. A statement or expression has the name
    /// of the root around it.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Where the frame is in its source, if the build or the runtime tells.
    pub fn section(&self) -> Option<&SourceSection> {
        self.0.section.as_ref()
    }

    /// The tags of a guest frame.
    pub fn tags(&self) -> &[Tag] {
        &self.0.tags
    }

    /// The tier that ran a guest frame, where 0 is the interpreter.
    pub fn tier(&self) -> Option<u8> {
        self.0.tier
    }

    /// Whether the frame belongs to a guest language.
    pub fn is_guest(&self) -> bool {
        self.0.origin == Origin::Guest
    }

    /// Whether the frame is machine code of the process. Notes such as `[stack cut]` are neither
    /// native nor guest.
    pub fn is_native(&self) -> bool {
        !matches!(self.0.origin, Origin::Guest | Origin::Marker)
    }

    /// Whether the frame is known to have run in tier 0.
    pub fn is_interpreted(&self) -> bool {
        self.0.tier == Some(0)
    }

    /// Whether the frame is known to have run in a tier above 0.
    pub fn is_compiled(&self) -> bool {
        self.0.tier.is_some_and(|tier| tier > 0)
    }

    /// Whether the frame is known to have been inlined into its caller.
    pub fn is_inlined(&self) -> bool {
        self.0.inlined == Some(true)
    }

    /// Whether the frame is interpreted, or known not to have been inlined.
    pub fn is_compilation_root(&self) -> bool {
        self.is_interpreted() || self.0.inlined == Some(false)
    }

    /// The plain name, file and line.
    pub fn to_plain(&self) -> (&str, Option<&str>, Option<u32>) {
        let line = self.section().map(SourceSection::line).filter(|&line| line != 0);
        (self.name(), self.section().map(SourceSection::source), line)
    }
}

/// What stackspy's own crates need of a frame. `stackspy` does not export it.
pub trait EntryInternals: Sized {
    /// The entry that has these fields.
    fn from_data(data: FrameData) -> Self;

    /// A note in a stack.
    fn marker(text: &str) -> Self;

    /// All the frame's fields.
    fn data(&self) -> &FrameData;

    /// Whose code the frame is.
    fn origin(&self) -> Origin {
        self.data().origin
    }

    /// The name and the section, which decide whether two entries are equal.
    fn sort_key(&self) -> (&str, Option<&SourceSection>) {
        (&self.data().name, self.data().section.as_ref())
    }
}

#[doc(hidden)]
impl EntryInternals for StackTraceEntry {
    fn from_data(data: FrameData) -> Self {
        Self(Unrecorded::new(|| Arc::new(data)))
    }

    fn marker(text: &str) -> Self {
        let name = format!("[{text}]");
        Self::from_data(FrameData { name, origin: Origin::Marker, ..FrameData::default() })
    }

    fn data(&self) -> &FrameData {
        &self.0
    }
}

impl PartialEq for StackTraceEntry {
    fn eq(&self, other: &Self) -> bool {
        self.sort_key() == other.sort_key()
    }
}

impl Eq for StackTraceEntry {}

impl Hash for StackTraceEntry {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.sort_key().hash(state);
    }
}

/// Prints `name (file:line)`, as far as known.
impl fmt::Display for StackTraceEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.to_plain() {
            (name, Some(file), Some(line)) => write!(f, "{name} ({file}:{line})"),
            (name, Some(file), None) => write!(f, "{name} ({file})"),
            (name, None, _) => f.write_str(name),
        }
    }
}
