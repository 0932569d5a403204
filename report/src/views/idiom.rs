//! Says what allocated in the user's words, from the library frames above the allocator.

use stackspy_model::internals::EntryInternals;
use stackspy_model::{Origin, StackTraceEntry, path};

/// What the program called, such as `Vec::push` of `u32`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Call {
    pub(crate) name: String,
    pub(crate) element: Option<String>,
}

/// Inlined frames may have only a method name and a file, so files tell types too.
const TYPE_OF_FILE: [(&str, &str); 17] = [
    ("/raw_vec/mod.rs", "RawVec"),
    ("/vec_deque/mod.rs", "VecDeque"),
    ("/vec/mod.rs", "Vec"),
    ("/string.rs", "String"),
    ("/boxed.rs", "Box"),
    ("/rc.rs", "Rc"),
    ("alloc/src/sync.rs", "Arc"),
    ("/hash/map.rs", "HashMap"),
    ("/hash/set.rs", "HashSet"),
    ("/btree/map.rs", "BTreeMap"),
    ("/btree/set.rs", "BTreeSet"),
    ("/binary_heap/mod.rs", "BinaryHeap"),
    ("/raw/mod.rs", "RawTable"),
    ("/raw.rs", "RawTable"),
    ("alloc/src/fmt.rs", "fmt"),
    ("alloc/src/alloc.rs", "alloc"),
    ("/path.rs", "Path"),
];

/// Types whose first generic argument is what they hold.
const CONTAINERS: [&str; 8] = ["RawVec", "RawTable", "Vec", "VecDeque", "Box", "Rc", "Arc", "vec"];

/// A library frame, split into the type or module and the function.
struct LibraryFrame<'a> {
    owner: &'a str,
    method: &'a str,
    in_core: bool,
    has_lines: bool,
    type_argument: Option<&'a str>,
}

impl<'a> LibraryFrame<'a> {
    fn new(frame: &'a StackTraceEntry, path: &'a str) -> Self {
        let file = frame.section().map_or("", |section| section.source());
        let file = file.replace('\\', "/");
        let mut segments = path.rsplit("::");
        let method = segments.next().unwrap_or_default();
        let by_file = || TYPE_OF_FILE.iter().find(|(end, _)| file.ends_with(end)).map(|row| row.1);
        Self {
            owner: segments
                .next()
                .filter(|owner| !owner.starts_with("{impl#"))
                .or_else(by_file)
                .unwrap_or_default(),
            method,
            in_core: file.contains("/core/src/") || (file.is_empty() && path.starts_with("core::")),
            has_lines: frame.section().is_some(),
            type_argument: frame.data().type_argument.as_deref(),
        }
    }

    /// The macro or method that is known to lead here.
    fn idiom(&self) -> Option<&'static str> {
        Some(match (self.owner, self.method) {
            (_, "collect" | "from_iter") => "collect",
            ("fmt" | "format", "format" | "format_inner") => "format!",
            // `Box::new` is always inlined, so only debug info shows it.
            (_, "box_new_uninit") if !self.has_lines => "Box::new or vec!",
            (_, "from_elem" | "box_new_uninit" | "into_vec") | ("Box", "new_uninit") => "vec!",
            (_, "_print") => "println!",
            (_, "_eprint") => "eprintln!",
            (_, "to_string" | "spec_to_string") => "to_string",
            (_, "to_owned") => "to_owned",
            (_, "to_vec" | "to_vec_in") => "to_vec",
            (_, "join" | "join_generic_copy")
                if !matches!(self.owner, "Path" | "JoinHandle" | "JoinInner") =>
            {
                "join"
            }
            (_, "exchange_malloc") => "Box::new",
            // Without debug info, an optimised build shows only these methods.
            ("RawVec" | "Vec", "grow_one" | "push_mut") => "Vec::push",
            (_, "do_reserve_and_handle" | "grow_amortized" | "finish_grow") => "Vec growth",
            (_, "try_allocate_in") => "Vec::with_capacity",
            (_, "reserve_rehash") => "HashMap::insert",
            _ => return None,
        })
    }

    fn name(&self) -> String {
        match (self.idiom(), self.owner) {
            (Some(idiom), _) => idiom.to_owned(),
            (None, "" | "alloc") => self.method.to_owned(),
            // The private module in which `std::thread` keeps `sleep` and `park`.
            (None, "functions") => format!("thread::{}", self.method),
            (None, owner) => format!("{owner}::{}", self.method),
        }
    }

    /// Whether the frame says what allocated, and does not just pass the call on as `Into::into`
    /// does.
    fn tells_of_allocation(&self) -> bool {
        self.idiom().is_some() || !(self.in_core || self.method.starts_with('{'))
    }

    fn tells_of_time(&self) -> bool {
        !self.method.starts_with('{')
            && !matches!(self.method, "call" | "call_mut" | "call_once" | "into")
    }
}

/// What the program called to spend time in these frames, which come innermost first with their
/// plain paths.
pub(crate) fn callee<'a>(
    frames: impl DoubleEndedIterator<Item = (&'a StackTraceEntry, &'a str)>,
) -> Option<String> {
    let mut steps = frames.rev().map(|(frame, path)| (frame, path, LibraryFrame::new(frame, path)));
    let (frame, path, step) = steps.find(|(_, _, step)| step.tells_of_time())?;
    Some(if frame.origin() == Origin::Library { step.name() } else { path::short(path).to_owned() })
}

/// Translates the library frames between the allocator and the program, innermost first, each
/// with its plain path.
pub(crate) fn translate<'a>(frames: impl Iterator<Item = (&'a StackTraceEntry, &'a str)>) -> Call {
    let frames = Vec::from_iter(frames);
    if frames.iter().any(|(_, path)| path.starts_with("operator new")) {
        let element = frames.iter().rev().find_map(|(frame, _)| cpp_container(frame.name()));
        return Call { name: "new".to_owned(), element };
    }
    let steps = Vec::from_iter(frames.iter().map(|(frame, path)| LibraryFrame::new(frame, path)));
    let telling = steps.iter().rev().find(|step| step.tells_of_allocation());
    let name = telling.map_or_else(|| "alloc".to_owned(), LibraryFrame::name);
    let is_text = name.ends_with('!') && !name.ends_with("vec!")
        || name == "to_string"
        || steps.iter().any(|step| step.owner == "String");
    // The search goes outermost first, since the compiler merges inner functions whose code is the
    // same.
    let element = steps
        .iter()
        .rev()
        .filter(|step| CONTAINERS.contains(&step.owner))
        .find_map(|step| step.type_argument.filter(|ty| !ty.ends_with("Global")))
        .map(path::short_type)
        // A lone capital is a generic parameter that the build left unfilled.
        .filter(|ty| !is_text && ty.len() > 1);
    let element = element.map(|ty| unwrap_storage(&name, &ty));
    Call { name, element }
}

/// What a library frame says that its container holds, in short.
pub(super) fn element_of(frame: &StackTraceEntry, path: &str) -> Option<String> {
    let step = LibraryFrame::new(frame, path);
    let argument = step
        .type_argument
        .filter(|ty| CONTAINERS.contains(&step.owner) && !ty.ends_with("Global"))?;
    // A lone capital is a generic parameter that the build left unfilled.
    Some(path::short_type(argument)).filter(|ty| ty.len() > 1)
}

/// The template that a function of C++'s library belongs to, with its first argument: `vector<long>`.
fn cpp_container(function: &str) -> Option<String> {
    let (template, _) = function.split_once('<')?;
    match path::last_segment(template) {
        "basic_string" => Some("string".to_owned()),
        internal if internal.starts_with('_') => None,
        template => {
            let argument = path::short_type(path::first_type_argument(function)?.trim_end());
            let is_string = argument.starts_with("basic_string<");
            Some(format!("{template}<{}>", if is_string { "string" } else { &argument }))
        }
    }
}

/// The type inside one that the user never wrote: the header of an `Rc`, the array of a `vec!`,
/// or the node of a `BTreeMap`.
pub(super) fn unwrap_storage(call: &str, ty: &str) -> String {
    let inside = |wrappers: [&str; 2]| {
        wrappers.into_iter().find_map(|wrapper| ty.strip_prefix(wrapper)?.strip_suffix('>'))
    };
    if let Some(pair) = inside(["LeafNode<", "InternalNode<"]) {
        return pair.strip_suffix(", SetValZST").map_or_else(|| format!("({pair})"), str::to_owned);
    }
    let in_array = || Some(ty.strip_prefix('[')?.rsplit_once(';').filter(|_| call == "vec!")?.0);
    inside(["RcInner<", "ArcInner<"]).or_else(in_array).unwrap_or(ty).to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;
    use stackspy_model::{FrameData, SourceSection};

    #[test]
    fn msvcs_names_and_paths_give_the_same_words() {
        let call = |frames: &[(&str, &str)]| {
            let frame = |&(name, file): &(&str, &str)| {
                let name = path::from_msvc(name);
                let file = format!("/rustc/59807616e\\library\\{file}");
                let section = Some(SourceSection::new(file, 1));
                let data =
                    FrameData { name, section, origin: Origin::Library, ..FrameData::default() };
                (path::plain(&data.name), StackTraceEntry::from_data(data))
            };
            let frames: Vec<_> = frames.iter().map(frame).collect();
            translate(frames.iter().map(|(path, frame)| (frame, path.as_str()))).name
        };
        let into = (
            "core::convert::impl$3::into<ref$<str$>,alloc::string::String>",
            "core\\src\\convert\\mod.rs",
        );
        assert_eq!(
            call(&[("alloc::string::impl$6::clone", "alloc\\src\\string.rs"), into]),
            "String::clone"
        );
        let push = "alloc::vec::Vec<u8,alloc::alloc::Global>::push<u8,alloc::alloc::Global>";
        assert_eq!(call(&[(push, "alloc\\src\\vec\\mod.rs")]), "Vec::push");
    }
}
