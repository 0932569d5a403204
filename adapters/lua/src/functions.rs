//! Names Lua functions. They have no names of their own, so each is known by its source, its lines
//! and its code, and named after its definition in the source text where that can be read.
//!
//! Lookups that may not learn run in the signal handler, and all else may in the allocator.

use std::cell::OnceCell;
use std::hash::{DefaultHasher, Hasher};
use std::rc::Rc;

use hashbrown::HashMap;
use stackspy::guest::GuestFrame;
use stackspy::probe::Probe;
use stackspy::{SourceSection, Tag};

use crate::backend::{Handle, Proto};
use crate::level::{Native, Stamp};
use crate::library::Library;
use crate::recent::RecentFrames;
use crate::source::{Source, Sources};

/// At this many addresses, the tables that go by address start over.
const MOST_ADDRESSES: usize = 1 << 16;
/// The most functions with one name and place. Further ones share the last one's row.
const MOST_NAMESAKES: usize = 64;

pub(crate) struct Function {
    pub(crate) source: Rc<Source>,
    pub(crate) name: String,
    pub(crate) section: SourceSection,
    pub(crate) frame: GuestFrame,
    pub(crate) probe: OnceCell<Probe>,
}

/// A function as it is loaded now.
pub(crate) struct Loaded {
    stamp: Stamp,
    /// The line of each instruction.
    lines: Box<[u32]>,
    pub(crate) function: Rc<Function>,
}

impl Loaded {
    /// The line of an instruction; 0 if unknown.
    fn line_of(&self, instruction: usize) -> u32 {
        self.lines.get(instruction).copied().unwrap_or(0)
    }

    fn frame_at(&self, instruction: usize) -> GuestFrame {
        self.function.frame.at_line(self.line_of(instruction))
    }
}

/// What stays the same when a chunk is loaded again.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Identity {
    source: usize,
    lines: (u32, u32),
    code: u64,
    /// How many earlier functions of the chunk agree with this one in all other fields.
    twin: usize,
}

#[derive(Default)]
pub(crate) struct Functions {
    pub(crate) library: Library,
    sources: Sources,
    /// The loaded functions by their prototype's address, which the collector may reuse.
    loaded: HashMap<usize, Loaded>,
    known: HashMap<Identity, Rc<Function>>,
    /// The functions by source, first line and name.
    namesakes: HashMap<(usize, u32, String), Vec<Rc<Function>>>,
    /// The mark of each native call, and the frame that stands for it. Only a function that has no
    /// name in the library is also known by its call site.
    native: HashMap<(Native, usize), [GuestFrame; 2]>,
    statements: HashMap<GuestFrame, GuestFrame>,
    pub(crate) recent: RecentFrames,
}

impl Functions {
    #[inline(always)]
    pub(crate) fn get(&self, proto: Proto) -> Option<&Loaded> {
        self.loaded.get(&proto.address()).filter(|loaded| loaded.stamp == proto.stamp())
    }

    /// The frame of an instruction. `None` if its function is new, and may not be learnt.
    #[inline(always)]
    pub(crate) fn frame_at(
        &mut self,
        (proto, instruction): (Proto, usize),
        may_learn: bool,
        call: Option<Handle>,
    ) -> Option<GuestFrame> {
        let recent = self.recent.get(proto, proto.address_after(instruction));
        recent.or_else(|| self.look_up((proto, instruction), may_learn, call))
    }

    #[cold]
    #[inline(never)]
    fn look_up(
        &mut self,
        (proto, instruction): (Proto, usize),
        may_learn: bool,
        call: Option<Handle>,
    ) -> Option<GuestFrame> {
        let frame = match self.get(proto) {
            Some(loaded) => loaded.frame_at(instruction),
            None if may_learn => self.learn(proto, call).frame_at(instruction),
            None => return None,
        };
        self.recent.set(proto, proto.address_after(instruction), frame);
        Some(frame)
    }

    /// Learns a function. `call` may give it a name.
    #[cold]
    pub(crate) fn learn(&mut self, proto: Proto, call: Option<Handle>) -> &Loaded {
        let source = self.sources.of_chunk(proto.chunk_name());
        let identity = identity(&source, proto);
        let name = || match &source.names_on(identity.lines.0)[..] {
            [Some(written)] => Some(written.clone()),
            _ => call?.called_as(),
        };
        self.add(proto, &source, identity, name)
    }

    /// Learns a function and all inside it anew. Returns them, outermost first.
    pub(crate) fn learn_all(
        &mut self,
        outer: Proto,
        call: Option<Handle>,
    ) -> Vec<(Proto, Rc<Function>)> {
        let (source, mut protos, mut unvisited) =
            (self.sources.of_chunk(outer.chunk_name()), Vec::new(), vec![outer]);
        let mut on_line: HashMap<u32, Vec<usize>> = HashMap::new();
        while let Some(proto) = unvisited.pop() {
            on_line.entry(proto.lines().0).or_default().push(proto.address());
            unvisited.extend(proto.children().into_iter().rev());
            protos.push(proto);
        }
        let mut twins: HashMap<Identity, usize> = HashMap::new();
        let learn = |proto: Proto| {
            let identity = identity(&source, proto);
            let twin = *twins.entry(identity).and_modify(|twin| *twin += 1).or_default();
            let name = || {
                let (names, neighbours) =
                    (source.names_on(proto.lines().0), &on_line[&proto.lines().0]);
                let position = neighbours.iter().position(|&address| address == proto.address());
                let written = position.filter(|_| names.len() == neighbours.len());
                let call = call.filter(|_| proto.address() == outer.address());
                written.and_then(|at| names[at].clone()).or_else(|| call?.called_as())
            };
            (proto, self.add(proto, &source, Identity { twin, ..identity }, name).function.clone())
        };
        protos.into_iter().map(learn).collect()
    }

    fn add(
        &mut self,
        proto: Proto,
        source: &Rc<Source>,
        identity: Identity,
        name: impl FnOnce() -> Option<String>,
    ) -> &Loaded {
        let known = self.known.get(&identity).cloned();
        let function = known.unwrap_or_else(|| self.create(source, identity, name));
        if self.loaded.len() == MOST_ADDRESSES {
            self.loaded.clear();
            self.recent.clear();
        }
        if self.loaded.contains_key(&proto.address()) {
            self.recent.clear();
        }
        let lines = proto.line_of_each_instruction().into();
        let loaded = Loaded { stamp: proto.stamp(), lines, function };
        self.loaded.entry(proto.address()).insert(loaded).into_mut()
    }

    fn create(
        &mut self,
        source: &Rc<Source>,
        identity: Identity,
        name: impl FnOnce() -> Option<String>,
    ) -> Rc<Function> {
        let (name, section) = match identity.lines {
            (0, _) => ("main chunk".to_owned(), source.line(1)),
            (first, last) => (
                name().unwrap_or_else(|| "(anonymous)".to_owned()),
                source.line(first).with_end(last.max(first), 0),
            ),
        };
        let namesakes = self.namesakes.entry((source.number, identity.lines.0, name.clone()));
        let namesakes = namesakes.or_default();
        let name = match namesakes.len() {
            0 => name,
            MOST_NAMESAKES => return namesakes[MOST_NAMESAKES - 1].clone(),
            earlier => format!("{name} #{}", earlier + 1),
        };
        let (frame, source) = (GuestFrame::new(&name, section.clone()), source.clone());
        let function = Rc::new(Function { source, name, section, frame, probe: OnceCell::new() });
        namesakes.push(function.clone());
        self.known.insert(identity, function.clone());
        function
    }

    /// The frame of the statement that runs, for a sampler that asks for those.
    pub(crate) fn statement(&mut self, proto: Proto, instruction: usize) -> Option<GuestFrame> {
        let loaded = self.loaded.get(&proto.address())?;
        let (Function { name, source, .. }, line) =
            (&*loaded.function, loaded.line_of(instruction));
        let make = || GuestFrame::tagged(name, source.line(line), &[Tag::STATEMENT]);
        (line != 0)
            .then(|| *self.statements.entry(loaded.frame_at(instruction)).or_insert_with(make))
    }

    /// The mark of a native call and its frame. `None` if the function is new, and may not be
    /// learnt.
    #[inline(never)]
    pub(crate) fn native_frames(
        &mut self,
        (native, call_site): (Native, usize),
        may_learn: bool,
        call: Option<Handle>,
    ) -> Option<[GuestFrame; 2]> {
        let of_library = self.native.get(&(native, 0)).filter(|_| native.id != 0);
        let known = of_library.or_else(|| self.native.get(&(native, call_site))).copied();
        known.or_else(|| may_learn.then(|| self.learn_native(native, call_site, call)))
    }

    #[cold]
    fn learn_native(
        &mut self,
        native: Native,
        call_site: usize,
        call: Option<Handle>,
    ) -> [GuestFrame; 2] {
        let (name, call_site) = match self.library.get(&native.id) {
            Some(function) => (Some(function.name.clone()), 0),
            None => (call.and_then(Handle::called_as), call_site),
        };
        let section = SourceSection::new("[C]", 0).with_language("lua").with_internal(true);
        let frame = GuestFrame::new(name.as_deref().unwrap_or("(native)"), section);
        let frames = [GuestFrame::native_call(native.address as *const ()), frame];
        if self.native.len() == MOST_ADDRESSES {
            self.native.clear();
        }
        self.native.insert((native, call_site), frames);
        frames
    }
}

fn identity(source: &Source, proto: Proto) -> Identity {
    let mut code = DefaultHasher::new();
    proto.hash_code(&mut code);
    Identity { source: source.number, lines: proto.lines(), code: code.finish(), twin: 0 }
}
