//! Decides whether the preloaded library sees a program's heap. A heap that it sees in part would
//! look small and plausible, so in doubt there is no report.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use stackspy_model::internals::EntryInternals;
use stackspy_model::{Metric, Recording, Sample};
use stackspy_run::handover::{MOST_SLOTS, Signature, Size, Slot};

use super::allocators::{ALLOCATORS, Allocator, Meaning};
use super::file::ProgramFile;

const AROUND_IT: &str = "put stackspy's allocator line around its allocator, and set STACKSPY=live";

/// How a program's heap can be seen.
#[derive(Default)]
pub enum Heap {
    /// All of it comes from `malloc`.
    #[default]
    ThroughMalloc,
    /// Rust's part comes from an allocator that is called through these slots.
    ThroughSlots { slots: Vec<Slot>, notes: Vec<String> },
    /// The file of a Rust program does not tell whether its global allocator calls `malloc`.
    Doubtful {
        /// The program's functions that are not Rust's, in order, as far as it has symbols.
        foreign: Vec<Range<u64>>,
        /// Whether a recording has shown that it does.
        is_confirmed: AtomicBool,
    },
    /// It cannot be seen. The text says why, and what to do.
    Unseen(String),
}

impl Heap {
    pub(super) fn of(program: &ProgramFile) -> Self {
        let is_rust = program.has_rust();
        let unseen = |cause: String| {
            let advice = if is_rust { AROUND_IT } else { "build it with the system's allocator" };
            Self::Unseen(format!("{cause}. To see its heap, {advice}"))
        };
        for allocator in &ALLOCATORS {
            if let Some(prefix) =
                program.functions.iter().find_map(|it| allocator.prefix_in(it.symbol))
            {
                return Self::of_linked(program, allocator, prefix).unwrap_or_else(unseen);
            }
            if program.functions.is_empty() && program.has_text(allocator.text) {
                let cause = format!("it has {} linked in, and is stripped", allocator.name);
                return match is_rust {
                    true => Self::Unseen(format!(
                        "{cause}. To see its heap, build it with strip = false, or {AROUND_IT}"
                    )),
                    false => unseen(cause),
                };
            }
        }
        // The `malloc` of `track_malloc!` calls ours.
        if program.exports("malloc") && !program.has_section(".note.stackspy") {
            return unseen("it has a malloc of its own".to_owned());
        }
        if let Some(library) = bypassing_library(program) {
            return unseen(format!("it gets blocks from {library} without malloc"));
        }
        if !is_rust || has_default_allocator(program) {
            return Self::ThroughMalloc;
        }
        let foreign = program
            .functions
            .iter()
            .filter(|it| !it.symbol.starts_with("_R") && it.rust_path().is_none());
        let mut foreign = Vec::from_iter(foreign.map(|it| it.addresses.clone()));
        foreign.sort_by_key(|function| function.start);
        Self::Doubtful { foreign, is_confirmed: AtomicBool::new(false) }
    }

    fn of_linked(
        program: &ProgramFile,
        allocator: &Allocator,
        prefix: &str,
    ) -> Result<Self, String> {
        let name = allocator.name;
        let mut meanings = HashMap::<u64, Vec<_>>::new();
        for function in &program.functions {
            if let Some(meaning) = allocator.meaning(prefix, function.symbol) {
                meanings
                    .entry(function.addresses.start)
                    .or_default()
                    .push((function.symbol, meaning));
            }
        }
        let mut slots = Vec::new();
        for (offset, address) in program.slots() {
            // Several names may stand for one function.
            let aliases = meanings.get(&address).map_or(&[][..], Vec::as_slice);
            match aliases.iter().min_by_key(|(_, meaning)| *meaning == Meaning::Unknown) {
                Some(&(_, Meaning::Known(signature))) => slots.push(Slot { offset, signature }),
                Some((symbol, Meaning::Unknown)) => {
                    return Err(format!(
                        "it calls {name}'s {symbol}, which stackspy does not know"
                    ));
                }
                _ => {}
            }
        }
        let has =
            |is_wanted: fn(Signature) -> bool| slots.iter().any(|slot| is_wanted(slot.signature));
        if !has(|it| matches!(it, Signature::Allocate(_)))
            || !has(|it| it == Signature::Free)
            || slots.len() > MOST_SLOTS
        {
            return Err(format!("it has {name} linked in, and calls that directly"));
        }
        let mut notes = Vec::new();
        if has(|it| matches!(it, Signature::Allocate(Size::Words(_)))) {
            notes.push(format!("this {name} is told small sizes in words, so those are rounded up to a multiple of 8 bytes."));
        }
        if program.exports("malloc") && !program.has_section(".note.stackspy") {
            notes.push(format!("this heap lacks all that C code allocates, since {name} has taken the place of malloc."));
        }
        Ok(Self::ThroughSlots { slots, notes })
    }

    /// Looks in a recording without names for a block that only a global allocator would have asked for.
    /// Rust's runtime takes a few small ones from `malloc` in any case.
    pub fn examine(&self, recording: &Recording, program: &str) {
        const LARGEST_OF_RUNTIME: u64 = 256;
        let Self::Doubtful { foreign, is_confirmed } = self else { return };
        let is_from_rust = |sample: &Sample| {
            let code = recording.frame(*sample.stack.first()?).data().code.as_ref()?;
            let before = &foreign[..foreign.partition_point(|it| it.start <= code.offset)];
            Some(
                code.module.path == program && before.last().is_none_or(|it| code.offset >= it.end),
            )
        };
        let is_telling = |Sample { values, .. }: &&Sample| {
            values.get(Metric::Reallocations) > 0
                || values.get(Metric::Bytes) > LARGEST_OF_RUNTIME * values.get(Metric::Allocations)
        };
        if recording
            .samples
            .iter()
            .filter(is_telling)
            .any(|sample| is_from_rust(sample) == Some(true))
        {
            is_confirmed.store(true, Relaxed);
        }
    }

    /// Why the heap must not be reported, and what to do, as far as is known now.
    pub fn objection(&self) -> Option<String> {
        match self {
            Self::Unseen(text) => Some(text.clone()),
            Self::Doubtful { is_confirmed, .. } if !is_confirmed.load(Relaxed) => Some(format!(
                "its Rust code was not seen to call malloc, so it may have an allocator of its own. To see \
                 its heap, {AROUND_IT}"
            )),
            _ => None,
        }
    }
}

/// Whether Rust's own global allocator serves the program, or its `main` is not Rust's.
fn has_default_allocator(program: &ProgramFile) -> bool {
    let has = |end: &str| {
        let mut candidates = program.functions.iter().filter(|it| it.symbol.contains(end));
        candidates
            .any(|it| it.symbol == end || it.rust_path().is_some_and(|path| path.ends_with(end)))
    };
    let has_rusts_main = program.functions.is_empty()
        || program.functions.iter().any(|it| it.symbol.contains("__rust_begin_short_backtrace"));
    has("__rdl_alloc")
        || !has_rusts_main
        || program.libraries().iter().any(|it| it.starts_with("libstd-"))
}

/// A shared allocator that serves C++'s `new`, or the program's own calls, without `malloc`.
fn bypassing_library(program: &ProgramFile) -> Option<String> {
    const LIBRARIES: [&str; 3] = ["libjemalloc", "libmimalloc", "libtcmalloc"];
    let preloaded = std::env::var("LD_PRELOAD").unwrap_or_default();
    let preloaded = preloaded.split([' ', ':']).filter_map(|path| path.rsplit('/').next());
    let mut all = program.libraries().into_iter().chain(preloaded);
    let library = all.find(|name| LIBRARIES.iter().any(|start| name.starts_with(start)))?;
    let bypasses = |name: &str| {
        name.ends_with("mallocx")
            || ["_Znw", "_Zna", "mi_malloc", "tc_malloc"]
                .iter()
                .any(|start| name.starts_with(start))
    };
    program.imports().any(bypasses).then(|| library.to_owned())
}
