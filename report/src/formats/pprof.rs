//! Writes the gzipped protocol buffer that `go tool pprof`, Pyroscope and Parca read.

use std::io::{self, Write};
use std::sync::Arc;

use flate2::write::GzEncoder;
use prost::Message;
use stackspy_model::internals::EntryInternals;
use stackspy_model::{FrameId, Interner, Kind, Metric, ModuleInfo, Recording, Segment};

use super::pprof_messages::{Function, Label, Line, Location, Mapping, Profile, Sample, ValueType};
use super::time::{nanoseconds, unix_nanoseconds};
use crate::text::escape;
use crate::views::selector::Selector;

/// Frames keep offsets and no addresses, so each module gets a range of this size to itself.
const MODULE_SPAN: u64 = 1 << 40;

pub(super) fn sample_types(kind: Kind) -> &'static [(Metric, &'static str, &'static str)] {
    const HEAP: [(Metric, &str, &str); 4] = [
        (Metric::Allocations, "alloc_objects", "count"),
        (Metric::Bytes, "alloc_space", "bytes"),
        (Metric::LiveBlocks, "inuse_objects", "count"),
        (Metric::LiveBytes, "inuse_space", "bytes"),
    ];
    const SAMPLES: (Metric, &str, &str) = (Metric::Samples, "samples", "count");
    match kind {
        Kind::Alloc => &HEAP[..2],
        Kind::Live => &HEAP,
        Kind::Cpu => &[SAMPLES, (Metric::Nanoseconds, "cpu", "nanoseconds")],
        Kind::Wall => &[SAMPLES, (Metric::Nanoseconds, "wall", "nanoseconds")],
        Kind::Trace => &[(Metric::Executions, "executions", "count")],
        Kind::Folded => &[SAMPLES],
    }
}

struct Strings(Interner<String>);

impl Strings {
    fn index(&mut self, text: &str) -> u64 {
        self.0.intern(escape(text)) as u64
    }

    fn value_type(&mut self, name: &str, unit: &str) -> ValueType {
        ValueType { name: self.index(name), unit: self.index(unit) }
    }
}

pub(super) fn write(recording: &Recording, out: &mut dyn Write) -> io::Result<()> {
    let facts = &recording.facts;
    let types = match recording.metric() {
        Metric::Millionths => &[(Metric::Millionths, "weight", "millionths")],
        _ => sample_types(facts.kind),
    };
    // A heap profile tells of one moment. With a duration, servers would take it for a difference.
    let (began, duration) = (unix_nanoseconds(facts), nanoseconds(facts.duration));
    let (time, duration) = match facts.kind.is_memory() {
        true => (began.map(|began| began.saturating_add(duration)), 0),
        false => (began, duration),
    };
    let mut strings = Strings(Interner::default());
    strings.index("");
    let mut profile = Profile {
        sample_types: types.iter().map(|(_, name, unit)| strings.value_type(name, unit)).collect(),
        time_nanos: time.unwrap_or(0),
        duration_nanos: duration,
        comments: facts.notes.iter().map(|note| strings.index(note)).collect(),
        ..Profile::default()
    };
    let last_type = profile.sample_types.last().cloned();
    let chosen =
        types.iter().position(|&(metric, ..)| Some(metric) == recording.presentation.metric);
    profile.default_sample_type = profile.sample_types[chosen.unwrap_or(types.len() - 1)].name;
    (profile.period_type, profile.period) = match facts.sampling {
        _ if facts.kind.is_memory() => {
            (Some(strings.value_type("space", "bytes")), facts.sample_every.unwrap_or(1))
        }
        sampling => (last_type, sampling.map_or(1, |sampling| nanoseconds(sampling.period))),
    };

    // A location is one address: the functions inlined there, and the one that holds them.
    let is_one_location = |&inner: &FrameId, &outer: &FrameId| {
        let [inner, outer] = [inner, outer].map(|id| recording.frame(id).data());
        inner.inlined == Some(true) && inner.code.is_some() && inner.code == outer.code
    };
    let mut locations = Interner::default();
    for (sample, frames) in Selector::new(recording).exported() {
        let ours = [("scope", Some(facts.name.as_str())), ("thread", sample.thread.as_deref())];
        let ours = ours.into_iter().filter(|(key, _)| sample.labels.get(key).is_none());
        let labels = ours.filter_map(|(key, text)| Some((key, text?))).chain(sample.labels.pairs());
        profile.samples.push(Sample {
            locations: frames
                .chunk_by(is_one_location)
                .map(|at| locations.intern(at.to_vec()) as u64 + 1)
                .collect(),
            values: types
                .iter()
                .map(|&(metric, ..)| sample.values.get(metric).min(i64::MAX as u64))
                .collect(),
            labels: labels
                .map(|(key, text)| Label { key: strings.index(key), text: strings.index(text) })
                .collect(),
        });
    }
    add_places(&mut profile, recording, locations.values(), &mut strings);
    profile.strings = strings.0.into_values().into_iter().map(String::into_bytes).collect();

    let mut gzip = GzEncoder::new(out, flate2::Compression::fast());
    gzip.write_all(&profile.encode_to_vec())?;
    gzip.finish().map(drop)
}

fn add_places(
    profile: &mut Profile,
    recording: &Recording,
    locations: &[Vec<FrameId>],
    strings: &mut Strings,
) {
    let (mut functions, mut modules) =
        (Interner::default(), Interner::<Arc<ModuleInfo>>::default());
    // pprof takes the first mapping for the program.
    let mut of_program = recording.frames.iter().filter(|frame| frame.name().contains("::"));
    if let Some(code) = of_program.find_map(|frame| frame.data().code.as_ref()) {
        modules.intern(code.module.clone());
    }
    for (id, frames) in (1..).zip(locations) {
        let line = |&frame: &FrameId| {
            let frame = recording.frame(frame);
            let (name, file, line) = frame.to_plain();
            let function = functions
                .intern((strings.index(name), strings.index(file.unwrap_or_default())))
                as u64
                + 1;
            let column = frame.section().and_then(|section| section.column());
            Line { function, line: line.unwrap_or(0).into(), column: column.unwrap_or(0).into() }
        };
        let (mapping, address) =
            recording.frame(frames[0]).data().code.as_ref().map_or((0, 0), |code| {
                let mapping = modules.intern(code.module.clone()) as u64 + 1;
                (mapping, load_address(mapping) + code.offset % MODULE_SPAN)
            });
        profile.locations.push(Location {
            id,
            mapping,
            address,
            lines: frames.iter().map(line).collect(),
        });
    }
    profile.functions.extend(
        (1..).zip(functions.into_values()).map(|(id, (name, file))| Function { id, name, file }),
    );
    profile
        .mappings
        .extend((1..).zip(modules.into_values()).map(|(id, module)| mapping(id, &module, strings)));
}

/// The first module keeps the addresses of its file, which `go tool pprof -disasm` needs.
fn load_address(mapping: u64) -> u64 {
    (mapping - 1) * MODULE_SPAN
}

/// The module's executable segment, by which pprof finds an address in the file.
fn mapping(id: u64, module: &ModuleInfo, strings: &mut Strings) -> Mapping {
    const PAGE: u64 = 4096;
    let (path, build_id) = (strings.index(&module.path), strings.index(&module.build_id));
    let named = Mapping { id, path, build_id, has_functions: true, ..Mapping::default() };
    let code = module.code.unwrap_or(Segment { address: 0, file_offset: 0, bytes: MODULE_SPAN });
    if load_address(id) == 0 && !code.address.is_multiple_of(PAGE) {
        // lld leaves segments unaligned. Go's releases disagree on where such a one starts, and all
        // take this for a mapping whose addresses are the file's.
        return Mapping { start: 0, limit: u64::MAX, ..named };
    }
    let start = load_address(id) + code.address % MODULE_SPAN;
    Mapping {
        start: start - start % PAGE,
        limit: (start + code.bytes.min(MODULE_SPAN)).next_multiple_of(PAGE),
        file_offset: code.file_offset - code.file_offset % PAGE,
        ..named
    }
}
