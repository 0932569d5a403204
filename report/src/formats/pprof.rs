//! Writes the gzipped protocol buffer that `go tool pprof`, Pyroscope and Parca read.

use std::io::{self, Write};

use flate2::write::GzEncoder;
use prost::Message;
use stackspy_model::internals::EntryInternals;
use stackspy_model::{FrameId, Interner, Kind, Metric, Recording, Values};

use super::pprof_messages::{Label, Profile, Sample, ValueType};
use super::pprof_places;
use super::sample_types::sample_types;
use super::time::{nanoseconds, unix_nanoseconds};
use crate::text::escape;
use crate::views::selector::Selector;

/// The functions from which on pprof cuts a stack, once it has named the frames that we could not.
const ALLOCATOR_FRAMES: &str = ".*__rust_(alloc|alloc_zeroed|realloc)|.*stackspy_alloc_spy.*hook.*";

struct Strings(Interner<String>);

impl Strings {
    fn index(&mut self, text: &str) -> u64 {
        self.0.intern(escape(text)) as u64
    }

    fn value_type(&mut self, name: &str, unit: &str) -> ValueType {
        ValueType { name: self.index(name), unit: self.index(unit) }
    }
}

/// Where a column's values come from.
#[derive(Clone, Copy, PartialEq)]
enum Source {
    Metric(Metric),
    /// The column with this index in the file that was read.
    Column(usize),
}

impl Source {
    fn value_in(self, values: &Values) -> u64 {
        match self {
            Self::Metric(metric) => values.get(metric),
            Self::Column(index) => values.column(index),
        }
    }
}

/// The source, name and unit of each column, and the index of the default.
fn columns(recording: &Recording) -> (Vec<(Source, &str, &str)>, usize) {
    let facts = &recording.facts;
    if facts.kind == Kind::Pprof {
        let columns = facts.columns.all.iter().enumerate();
        let columns =
            columns.map(|(at, it)| (Source::Column(at), it.name.as_str(), it.unit.as_str()));
        return (columns.collect(), facts.columns.chosen);
    }
    let types = match recording.metric() {
        Metric::Millionths => &[(Metric::Millionths, "weight", "millionths")],
        _ => sample_types(facts.kind),
    };
    let chosen = recording.presentation.metric.or(facts.default_metric);
    let default = types.iter().position(|&(metric, ..)| Some(metric) == chosen);
    let columns = types.iter().map(|&(metric, name, unit)| (Source::Metric(metric), name, unit));
    (columns.collect(), default.unwrap_or(types.len() - 1))
}

pub(super) fn write(recording: &Recording, out: &mut dyn Write) -> io::Result<()> {
    let facts = &recording.facts;
    let (types, default) = columns(recording);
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
    profile.default_sample_type = profile.sample_types[default].name;
    (profile.period_type, profile.period) = match facts.sampling {
        _ if facts.kind.is_memory() => {
            (Some(strings.value_type("space", "bytes")), facts.sample_every.unwrap_or(1))
        }
        sampling => (last_type, sampling.map_or(1, |sampling| nanoseconds(sampling.period))),
    };
    if facts.kind.is_memory() && recording.frames.iter().any(|frame| frame.data().is_unnamed()) {
        profile.drop_frames = strings.index(ALLOCATOR_FRAMES);
    }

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
                .map(|&(source, ..)| source.value_in(&sample.values).min(i64::MAX as u64))
                .collect(),
            labels: labels
                .map(|(key, text)| Label { key: strings.index(key), text: strings.index(text) })
                .collect(),
        });
    }
    if facts.kind.is_sampled() && profile.samples.iter().any(|sample| sample.values[0] > 0) {
        profile.period = count_periods(&mut profile.samples);
    }
    pprof_places::add(&mut profile, recording, locations.values(), &mut |text| strings.index(text));
    profile.strings = strings.0.into_values().into_iter().map(String::into_bytes).collect();

    let mut gzip = GzEncoder::new(out, flate2::Compression::fast());
    gzip.write_all(&profile.encode_to_vec())?;
    gzip.finish().map(drop)
}

/// Gives each stack as many samples as its time holds periods, and returns the period. Servers
/// multiply the two, and a sample of ours stands for more time where the clock fires less often.
fn count_periods(samples: &mut [Sample]) -> u64 {
    let total =
        |column: usize| samples.iter().map(|it| u128::from(it.values[column])).sum::<u128>();
    let period = (total(1) / total(0).max(1)).max(1);
    let mut uncounted = period / 2;
    for sample in samples {
        uncounted += u128::from(sample.values[1]);
        sample.values[0] = (uncounted / period) as u64;
        uncounted %= period;
    }
    period.min(i64::MAX as u128) as u64
}
