//! The gzipped protocol buffer that `go tool pprof`, Pyroscope and Parca read.

use std::io::{self, Write};
use std::sync::Arc;

use flate2::write::GzEncoder;

use super::numbering::Numbering;
use super::protobuf::{Message, messages};
use super::time::{nanoseconds, unix_nanoseconds};
use crate::internals::EntryInternals;
use crate::model::{FrameId, Kind, Recording};
use crate::text::escape;
use crate::views::selector::Selector;
use crate::{Metric, ModuleInfo};

// Those of pprof's `profile.proto`. Strings are indices into the profile's table.
messages! {
    Profile {
        sample_types: Vec<ValueType> = 1,
        samples: Vec<Sample> = 2,
        mappings: Vec<Mapping> = 3,
        locations: Vec<Location> = 4,
        functions: Vec<Function> = 5,
        strings: Vec<String> = 6,
        time_nanos: u64 = 9,
        duration_nanos: u64 = 10,
        period_type: Option<ValueType> = 11,
        period: u64 = 12,
        comments: Vec<u64> = 13,
        default_sample_type: u64 = 14,
    }
    ValueType {
        name: u64 = 1,
        unit: u64 = 2,
    }
    Sample {
        locations: Vec<u64> = 1,
        values: Vec<u64> = 2,
        labels: Vec<Label> = 3,
    }
    Label {
        key: u64 = 1,
        text: u64 = 2,
    }
    Mapping {
        id: u64 = 1,
        start: u64 = 2,
        limit: u64 = 3,
        path: u64 = 5,
        build_id: u64 = 6,
        has_functions: bool = 7,
    }
    Location {
        id: u64 = 1,
        mapping: u64 = 2,
        address: u64 = 3,
        lines: Vec<Line> = 4,
    }
    Line {
        function: u64 = 1,
        line: u64 = 2,
        column: u64 = 3,
    }
    Function {
        id: u64 = 1,
        name: u64 = 2,
        file: u64 = 4,
    }
}

/// Frames keep offsets and no addresses, so each module gets a range of this size to itself.
const MODULE_SPAN: u64 = 1 << 40;

fn sample_types(kind: Kind) -> &'static [(Metric, &'static str, &'static str)] {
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

struct Strings(Numbering<String>);

impl Strings {
    fn index(&mut self, text: &str) -> u64 {
        self.0.index(escape(text)) as u64
    }

    fn value_type(&mut self, name: &str, unit: &str) -> ValueType {
        ValueType { name: self.index(name), unit: self.index(unit) }
    }
}

pub(super) fn write(recording: &Recording, out: &mut dyn Write) -> io::Result<()> {
    let (facts, types) = (&recording.facts, sample_types(recording.facts.kind));
    let mut strings = Strings(Numbering::new());
    strings.index("");
    let mut profile = Profile {
        sample_types: types.iter().map(|(_, name, unit)| strings.value_type(name, unit)).collect(),
        time_nanos: unix_nanoseconds(facts).unwrap_or(0),
        duration_nanos: nanoseconds(facts.duration),
        comments: facts.notes.iter().map(|note| strings.index(note)).collect(),
        ..Profile::default()
    };
    let last_type = profile.sample_types.last().cloned();
    profile.default_sample_type = last_type.as_ref().map_or(0, |last| last.name);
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
    let mut locations = Numbering::new();
    let scope = Label { key: strings.index("scope"), text: strings.index(&facts.name) };
    for (sample, frames) in Selector::new(recording).exported() {
        let thread = sample
            .thread
            .as_ref()
            .map(|name| Label { key: strings.index("thread"), text: strings.index(name) });
        profile.samples.push(Sample {
            locations: frames
                .chunk_by(is_one_location)
                .map(|at| locations.index(at.to_vec()) as u64 + 1)
                .collect(),
            values: types
                .iter()
                .map(|&(metric, ..)| sample.values.get(metric).min(i64::MAX as u64))
                .collect(),
            labels: [scope.clone()].into_iter().chain(thread).collect(),
        });
    }
    add_places(&mut profile, recording, &locations.0, &mut strings);
    profile.strings = strings.0.0;

    let mut gzip = GzEncoder::new(out, flate2::Compression::fast());
    gzip.write_all(&profile.encode())?;
    gzip.finish().map(drop)
}

fn add_places(
    profile: &mut Profile,
    recording: &Recording,
    locations: &[Vec<FrameId>],
    strings: &mut Strings,
) {
    let (mut functions, mut modules) = (Numbering::new(), Numbering::<Arc<ModuleInfo>>::new());
    // pprof takes the first mapping for the program.
    let of_program = recording.frames.iter().filter(|frame| frame.name().contains("::"));
    of_program
        .filter_map(|frame| frame.data().code.as_ref())
        .take(1)
        .for_each(|code| _ = modules.index(code.module.clone()));
    for (id, frames) in (1..).zip(locations) {
        let line = |&frame: &FrameId| {
            let frame = recording.frame(frame);
            let (name, file, line) = frame.to_plain();
            let function = functions
                .index((strings.index(name), strings.index(file.unwrap_or_default())))
                as u64
                + 1;
            let column = frame.section().and_then(|section| section.column());
            Line { function, line: line.unwrap_or(0).into(), column: column.unwrap_or(0).into() }
        };
        let (mapping, address) =
            recording.frame(frames[0]).data().code.as_ref().map_or((0, 0), |code| {
                let mapping = modules.index(code.module.clone()) as u64 + 1;
                (mapping, mapping * MODULE_SPAN + code.offset % MODULE_SPAN)
            });
        profile.locations.push(Location {
            id,
            mapping,
            address,
            lines: frames.iter().map(line).collect(),
        });
    }
    profile.functions.extend((1..).zip(functions.0).map(|(id, (name, file))| Function {
        id,
        name,
        file,
    }));
    profile.mappings.extend((1..).zip(modules.0).map(|(id, module)| Mapping {
        id,
        start: id * MODULE_SPAN,
        limit: (id + 1) * MODULE_SPAN,
        path: strings.index(&module.path),
        build_id: strings.index(&module.build_id),
        has_functions: true,
    }));
}

#[cfg(test)]
pub(super) fn total(file: &[u8], column: usize) -> u64 {
    let mut bytes = Vec::new();
    std::io::Read::read_to_end(&mut flate2::read::GzDecoder::new(file), &mut bytes).unwrap();
    let value = |sample: &[u8]| {
        let mut packed = super::protobuf::fields(sample, 2)[0];
        (0..=column).map(|_| prost::encoding::decode_varint(&mut packed).unwrap()).last().unwrap()
    };
    super::protobuf::fields(&bytes, 2).into_iter().map(value).sum()
}
