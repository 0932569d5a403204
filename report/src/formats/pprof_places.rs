//! The locations, functions and mappings of a pprof file.
//!
//! Servers tell a stack in one profile from those in the next by its addresses alone. So every
//! location has an address of its own, which is the same in all profiles of a process.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::sync::Arc;

use stackspy_model::internals::EntryInternals;
use stackspy_model::{FrameData, FrameId, Interner, ModuleInfo, Recording, Segment};

use super::pprof_messages::{Function, Line, Location, Mapping, Profile};

/// Frames keep offsets and no addresses, so each module gets a range of this size to itself.
pub(super) const MODULE_SPAN: u64 = 1 << 40;
/// Frames that lie in no module, such as a guest's, get addresses from here on.
const END_OF_MODULES: u64 = 1 << 62;
/// The limit of a mapping whose addresses are those of its file.
pub(super) const NO_LIMIT: u64 = u64::MAX;

/// Gives a text its index in the file's strings.
type Strings<'a> = dyn FnMut(&str) -> u64 + 'a;

/// A module of the profile.
struct MappedModule {
    load_address: u64,
    has_unnamed_frames: bool,
}

/// Adds a location for each list of frames at one address, inlined ones first.
pub(super) fn add(
    profile: &mut Profile,
    recording: &Recording,
    locations: &[Vec<FrameId>],
    strings: &mut Strings,
) {
    let (mut functions, mut modules) =
        (Interner::default(), Interner::<Arc<ModuleInfo>>::default());
    let mut mapped = Vec::new();
    // pprof takes the first mapping for the program. It keeps the addresses of its file, which
    // `go tool pprof -disasm` needs.
    if let Some(program) = program_of(recording) {
        modules.intern(program.clone());
        mapped.push(MappedModule { load_address: 0, has_unnamed_frames: false });
    }
    for (id, frames) in (1..).zip(locations) {
        let innermost = recording.frame(frames[0]).data();
        let (mapping, address) = match &innermost.code {
            Some(code) => {
                let index = modules.intern(code.module.clone());
                if index == mapped.len() {
                    let load_address = free_load_address(&code.module, &mapped);
                    mapped.push(MappedModule { load_address, has_unnamed_frames: false });
                }
                mapped[index].has_unnamed_frames |= innermost.is_unnamed();
                (index as u64 + 1, mapped[index].load_address + code.offset % MODULE_SPAN)
            }
            None => (0, address_outside_modules(innermost)),
        };
        let line = |&frame: &FrameId| {
            let frame = recording.frame(frame);
            let (name, file, line) = frame.to_plain();
            let function = functions.intern((strings(name), strings(file.unwrap_or_default())));
            let column = frame.section().and_then(|section| section.column());
            Line {
                function: function as u64 + 1,
                line: line.unwrap_or(0).into(),
                column: column.unwrap_or(0).into(),
            }
        };
        // Other tools name only the locations that have no lines.
        let lines = frames.iter().filter(|_| !innermost.is_unnamed()).map(line).collect();
        profile.locations.push(Location { id, mapping, address, lines });
    }
    let function = |(id, (name, file))| Function { id, name, file };
    profile.functions.extend((1..).zip(functions.into_values()).map(function));
    for (id, (module, mapped)) in (1..).zip(modules.values().iter().zip(&mapped)) {
        profile.mappings.push(mapping(id, module, mapped, strings));
    }
}

/// The module with the Rust code. If no frame has a name to tell by, it is the one that is no library.
fn program_of(recording: &Recording) -> Option<&Arc<ModuleInfo>> {
    let native = || {
        let frames = recording.frames.iter().map(|frame| frame.data());
        frames.filter_map(|frame| Some((&frame.name, &frame.code.as_ref()?.module)))
    };
    let by_name = native().find(|(name, _)| name.contains("::"));
    let (_, module) =
        by_name.or_else(|| native().find(|(_, it)| !it.file_name().contains(".so")))?;
    Some(module)
}

/// A hash that is the same in every profile.
fn stable_hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

fn free_load_address(module: &ModuleInfo, taken: &[MappedModule]) -> u64 {
    const PLACES: u64 = END_OF_MODULES / MODULE_SPAN - 1;
    let wanted = stable_hash((module.file_name(), &module.build_id)) % PLACES;
    let mut addresses = (wanted..wanted + PLACES).map(|place| (1 + place % PLACES) * MODULE_SPAN);
    addresses.find(|&address| taken.iter().all(|it| it.load_address != address)).unwrap_or(0)
}

fn address_outside_modules(frame: &FrameData) -> u64 {
    END_OF_MODULES
        + stable_hash((&frame.name, &frame.section, frame.tier, frame.inlined)) % END_OF_MODULES
}

/// The module's executable segment, by which pprof finds an address in the file.
fn mapping(id: u64, module: &ModuleInfo, mapped: &MappedModule, strings: &mut Strings) -> Mapping {
    const PAGE: u64 = 4096;
    let (path, build_id) = (strings(&module.path), strings(&module.build_id));
    let has_functions = !mapped.has_unnamed_frames;
    let named = Mapping { id, path, build_id, has_functions, ..Mapping::default() };
    if mapped.load_address == 0 && module.code.is_none_or(|code| !code.address.is_multiple_of(PAGE))
    {
        // lld leaves segments unaligned. Go's releases disagree on where such a one starts, and all
        // take this for a mapping whose addresses are the file's.
        return Mapping { start: 0, limit: NO_LIMIT, ..named };
    }
    let code = module.code.unwrap_or(Segment { address: 0, file_offset: 0, bytes: MODULE_SPAN });
    let start = mapped.load_address + code.address % MODULE_SPAN;
    Mapping {
        start: start - start % PAGE,
        limit: (start + code.bytes.min(MODULE_SPAN)).next_multiple_of(PAGE),
        file_offset: code.file_offset - code.file_offset % PAGE,
        ..named
    }
}
