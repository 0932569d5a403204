//! Tells the type of a block from the library frames that have allocated it.

use stackspy_model::internals::EntryInternals;
use stackspy_model::{FrameId, Origin, Recording, Sample, StackTraceEntry, path};

use super::idiom;
use super::selector::Selector;

/// How a block is laid out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Storage {
    /// The frames do not tell.
    #[default]
    Unknown,
    /// The buffer of a `Vec`, or of what wraps one.
    Vec,
    /// The buffer of a `VecDeque`.
    Deque,
    /// A boxed slice.
    Slice,
    /// A hash table.
    Table,
    /// An `Rc` or an `Arc`, which starts with its counts.
    Counted,
    /// A task of tokio's.
    Task,
    /// A `Box`, or a node of a collection.
    Value,
}

impl Storage {
    /// All variants, in their order.
    pub const ALL: [Self; 8] = [
        Self::Unknown,
        Self::Vec,
        Self::Deque,
        Self::Slice,
        Self::Table,
        Self::Counted,
        Self::Task,
        Self::Value,
    ];
}

/// Blocks of one type, from one place in the source.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct BlockGroup {
    /// How the blocks are laid out.
    pub storage: Storage,
    /// The type, as the user would write it. It has `_` for an element that is not known.
    pub(crate) name: Option<String>,
    /// The innermost visible frame.
    pub(crate) site: Option<StackTraceEntry>,
    /// The user's nearest frame, if the site is in a dependency.
    pub(crate) caller: Option<StackTraceEntry>,
}

pub(crate) const UNKNOWN_TYPE: &str = "[unknown type]";

impl BlockGroup {
    pub(crate) fn of(selector: &Selector, stack: &[FrameId]) -> Self {
        let (visible, frame) = (selector.visible(stack), |id| selector.recording.frame(id).clone());
        let caller =
            selector.users_caller(&Sample { stack: stack.to_vec(), ..Sample::default() }, &visible);
        let (name, storage) = type_of(selector, stack);
        Self { storage, name, site: visible.first().copied().map(frame), caller: caller.map(frame) }
    }

    pub(crate) fn type_name(&self) -> &str {
        self.name.as_deref().unwrap_or(UNKNOWN_TYPE)
    }
}

/// The group of each sample of a live heap.
pub fn block_groups(recording: &Recording) -> Vec<BlockGroup> {
    let selector = Selector::new(recording);
    recording.samples.iter().map(|sample| BlockGroup::of(&selector, &sample.stack)).collect()
}

/// The part of the library that a frame lies in.
#[derive(Clone, Copy, PartialEq)]
enum Part {
    RawVec,
    Vec,
    Boxed,
    Table,
    Counted(&'static str),
    /// A collection whose nodes are boxes.
    Nodes(&'static str),
    /// A type that wraps a `Vec` of any element.
    Wrapper(&'static str),
    /// A type that wraps a `Vec<u8>`.
    Text(&'static str),
    /// `core`, which only passes calls on.
    Core,
    Other,
}

/// Each part with what its paths start with, and its files lie in. The first that fits counts.
const PARTS: [(Part, &str, &str); 21] = [
    (Part::RawVec, "alloc::raw_vec::", "alloc/src/raw_vec"),
    (Part::Table, "hashbrown::", "hashbrown"),
    (Part::Counted("Rc"), "alloc::rc::", "alloc/src/rc.rs"),
    (Part::Counted("Arc"), "alloc::sync::", "alloc/src/sync.rs"),
    (Part::Nodes("BTreeMap"), "alloc::collections::btree::", "collections/btree/"),
    (Part::Nodes("LinkedList"), "alloc::collections::linked_list::", "collections/linked_list"),
    (Part::Nodes("channel"), "std::sync::mpmc::", "sync/mpmc/"),
    (Part::Wrapper("VecDeque"), "alloc::collections::vec_deque::", "collections/vec_deque/"),
    (Part::Wrapper("BinaryHeap"), "alloc::collections::binary_heap::", "collections/binary_heap/"),
    (Part::Text("String"), "alloc::string::", "alloc/src/string.rs"),
    (Part::Text("String"), "alloc::str::", "alloc/src/str.rs"),
    (Part::Text("String"), "alloc::fmt::", "alloc/src/fmt.rs"),
    (Part::Text("PathBuf"), "std::path::", "std/src/path.rs"),
    (Part::Text("OsString"), "std::ffi::os_str::", "ffi/os_str.rs"),
    (Part::Text("CString"), "alloc::ffi::c_str::", "ffi/c_str.rs"),
    (Part::Boxed, "alloc::boxed::", "alloc/src/boxed"),
    (Part::Vec, "alloc::vec::", "alloc/src/vec/"),
    (Part::Vec, "alloc::slice::", "alloc/src/slice.rs"),
    (Part::Vec, "slice::", "alloc/src/slice.rs"),
    (Part::Text("String"), "str::", "alloc/src/str.rs"),
    (Part::Core, "core::", "core/src/"),
];

struct Step<'a> {
    part: Part,
    method: &'a str,
    element: Option<String>,
    has_lines: bool,
}

impl<'a> Step<'a> {
    fn of(frame: &StackTraceEntry, path: &'a str) -> Self {
        let file = frame.section().map(|section| section.source().replace('\\', "/"));
        let is_in = |(_, prefix, folder): &&(Part, &str, &str)| match &file {
            Some(file) => file.contains(folder),
            None => path.starts_with(prefix),
        };
        let method = path::last_segment(path);
        let part = match method {
            "exchange_malloc" => Part::Boxed,
            "read_to_string" | "read_line" | "to_string" => Part::Text("String"),
            _ => PARTS.iter().find(is_in).map_or(Part::Other, |&(part, ..)| part),
        };
        // `vec![0u8; n]` has code of its own, which names the element in no type argument.
        let fills_bytes = frame.name().starts_with("<u8 as alloc::vec::spec_from_elem::");
        let element =
            idiom::element_of(frame, path).or_else(|| fills_bytes.then(|| "u8".to_owned()));
        Self { part, method, element, has_lines: file.is_some() }
    }
}

/// The name of a block's type, and its layout.
pub(crate) fn type_of(selector: &Selector, stack: &[FrameId]) -> (Option<String>, Storage) {
    if let Some(kind) = selector.made_in(stack) {
        return (Some(kind.to_owned()), Storage::Unknown);
    }
    let frame = |id: FrameId| (selector.recording.frame(id), selector.path(id));
    let library = stack.iter().take_while(|&&id| frame(id).0.origin() == Origin::Library).count();
    let (library, callers) = stack.split_at(library);
    let frames = library.iter().map(|&id| frame(id));
    if frames.clone().any(|(_, path)| path.starts_with("operator new")) {
        return (idiom::translate(frames).element, Storage::Value);
    }
    let steps = Vec::from_iter(frames.clone().map(|(frame, path)| Step::of(frame, path)));
    let Some(first) = steps.iter().position(|step| !matches!(step.part, Part::Other | Part::Core))
    else {
        return of_task(frames, callers.first().map(|&id| frame(id).1)).unwrap_or_default();
    };
    // What lies beyond a clone is the container of the value that is cloned.
    let end =
        steps[first..].iter().position(|step| step.method == "clone" && step.part != Part::Vec);
    let steps = &steps[first..end.map_or(steps.len(), |end| first + end + 1)];
    match steps[0].part {
        Part::Table => of_table(steps),
        Part::RawVec | Part::Vec => of_buffer(steps),
        _ => {
            of_task(frames, callers.first().map(|&id| frame(id).1)).unwrap_or_else(|| of_box(steps))
        }
    }
}

/// The element that the first steps name, up to one that has only passed the call on. The outermost
/// counts, since the compiler merges inner functions whose code is the same.
fn element(steps: &[Step]) -> Option<String> {
    let own = steps.iter().take_while(|step| step.part != Part::Core);
    let end = own.clone().position(|step| step.method == "clone").map_or(usize::MAX, |at| at + 1);
    own.take(end).filter_map(|step| step.element.clone()).last()
}

fn generic(container: &str, element: Option<String>) -> Option<String> {
    Some(format!("{container}<{}>", element.as_deref().unwrap_or("_")))
}

/// A map's or a set's name, from its pairs.
fn of_pairs(family: &str, pair: Option<String>) -> Option<String> {
    match pair
        .as_deref()
        .map(|pair| pair.strip_prefix('(').and_then(|pair| pair.strip_suffix(')')).ok_or(pair))
    {
        Some(Ok(pair)) => match pair.strip_suffix(", ()") {
            Some(key) => Some(format!("{family}Set<{key}>")),
            None => Some(format!("{family}Map<{pair}>")),
        },
        Some(Err(element)) if family == "Hash" => Some(format!("HashTable<{element}>")),
        Some(Err(key)) => Some(format!("{family}Set<{key}>")),
        None => Some(format!("{family}Map<_>")),
    }
}

fn of_table(steps: &[Step]) -> (Option<String>, Storage) {
    let own =
        steps.iter().take_while(|step| matches!(step.part, Part::Table | Part::Core | Part::Other));
    (of_pairs("Hash", own.filter_map(|step| step.element.clone()).last()), Storage::Table)
}

fn of_buffer(steps: &[Step]) -> (Option<String>, Storage) {
    let element = element(steps);
    let may_be_text = element.as_deref().is_none_or(|element| element == "u8");
    let wrappers = steps
        .iter()
        .map(|step| step.part)
        .filter(|part| !matches!(part, Part::RawVec | Part::Vec | Part::Core | Part::Other));
    let is_boxed = steps.iter().any(|step| step.method.starts_with("into_boxed_"));
    let is_filled = steps.iter().any(|step| step.method == "from_elem" && step.element.is_some());
    let is_path = wrappers.clone().any(|part| part == Part::Text("PathBuf"));
    match wrappers.clone().next() {
        Some(Part::Text(_)) if may_be_text && is_boxed => {
            (Some("Box<str>".to_owned()), Storage::Slice)
        }
        Some(Part::Text(name)) if may_be_text => {
            (Some(if is_path { "PathBuf" } else { name }.to_owned()), Storage::Vec)
        }
        Some(Part::Wrapper("VecDeque")) => (generic("VecDeque", element), Storage::Deque),
        Some(Part::Wrapper(name)) => (generic(name, element), Storage::Vec),
        part if is_boxed || part == Some(Part::Boxed) => {
            (generic("Box", element.map(|it| format!("[{it}]"))), Storage::Slice)
        }
        _ if steps.iter().any(|step| step.part == Part::Vec && step.has_lines) || is_filled => {
            (generic("Vec", element), Storage::Vec)
        }
        // Without lines, any closure or `clone` may be inlined into a function of `Vec`'s, with its boxes.
        _ if steps[0].part != Part::RawVec => (None, Storage::Unknown),
        // A `String` that has called may be inlined too. A deque that grows has a frame of its own.
        _ if steps.iter().any(|step| step.part == Part::Vec || step.method == "grow_one") => {
            (None, Storage::Vec)
        }
        _ => (None, Storage::Unknown),
    }
}

fn of_box(steps: &[Step]) -> (Option<String>, Storage) {
    let inside = |call: &str| element(steps).map(|element| idiom::unwrap_storage(call, &element));
    let owner = steps
        .iter()
        .map(|step| step.part)
        .find(|part| !matches!(part, Part::Boxed | Part::Core | Part::Other));
    let is_plain_box = steps.iter().any(|step| {
        step.part == Part::Boxed
            && matches!(step.method, "new" | "pin" | "default" | "clone" | "from")
    });
    match owner {
        Some(Part::Counted(name)) => {
            // The functions for slices have the element as their argument.
            let is_slice = steps.iter().any(|step| step.method.starts_with("allocate_for_slice"));
            let value = inside("").map(|value| match &*value {
                "u8" if is_slice => "str or [u8]".to_owned(),
                _ if is_slice && !value.starts_with('[') => format!("[{value}]"),
                _ => value,
            });
            (generic(name, value), Storage::Counted)
        }
        Some(Part::Nodes("BTreeMap")) => (of_pairs("BTree", inside("")), Storage::Value),
        Some(Part::Nodes(name)) => {
            let node = |ty: String| path::first_type_argument(&ty).map(str::to_owned);
            (generic(name, inside("").and_then(node)), Storage::Value)
        }
        _ if !steps.iter().any(|step| step.part == Part::Boxed && step.has_lines) => {
            (None, Storage::Unknown)
        }
        _ if is_plain_box => (generic("Box", inside("")), Storage::Value),
        // `vec!` makes a boxed array, and turns that into a `Vec`.
        _ if element(steps).is_none_or(|element| element.starts_with('[')) => {
            (generic("Vec", inside("vec!")), Storage::Vec)
        }
        _ => (generic("Box", inside("")), Storage::Value),
    }
}

/// A task's name, if the caller of the library is tokio, making one.
fn of_task<'a>(
    mut library: impl Iterator<Item = (&'a StackTraceEntry, &'a str)>,
    caller: Option<&str>,
) -> Option<(Option<String>, Storage)> {
    const CELL: &str = "tokio::runtime::task::core::Cell<";
    let cell = library.find_map(|(frame, _)| {
        frame.data().type_argument.as_deref().filter(|ty| ty.starts_with(CELL))
    });
    let makes_cell = caller.is_some_and(|path| {
        path.starts_with("tokio::runtime::task::core::Cell") && path.ends_with("::new")
    });
    let name = match cell.and_then(path::first_type_argument) {
        Some(future) => format!("task {}", name_of_future(future)),
        None if makes_cell => "task".to_owned(),
        None => return None,
    };
    Some((Some(name), Storage::Task))
}

/// The function or the type that a future comes from, without the wrappers around it.
fn name_of_future(mut ty: &str) -> String {
    const WRAPPERS: [&str; 5] = [
        "core::pin::Pin<",
        "alloc::boxed::Box<",
        "tracing::instrument::Instrumented<",
        "stackspy_stacks::",
        "tokio::runtime::blocking::",
    ];
    while let Some(inner) =
        path::first_type_argument(ty).filter(|_| WRAPPERS.iter().any(|it| ty.starts_with(it)))
    {
        ty = inner;
    }
    let plain = path::plain(ty);
    let named = Vec::from_iter(plain.split("::").filter(|segment| !segment.starts_with('{')));
    let block = if plain.contains("{async_block") { "::{async block}" } else { "" };
    named[named.len().saturating_sub(2)..].join("::") + block
}
