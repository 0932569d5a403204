//! Reads the pprof files of any tool.

mod file;
mod places;

use std::io::{self, BufRead};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use hashbrown::HashMap;
use stackspy_model::{
    Column, Extent, Facts, FrameId, FrameTable, Kind, Metric, Recording, Sample, Values,
};

use self::file::{PprofFile, damaged};
use super::limits::{DEEPEST_STACK, MemoryLimit, invalid};
use crate::formats::loaded::Loaded;
use crate::formats::pprof_messages;
use crate::formats::sample_types::sample_types;

const MOST_COLUMNS: usize = 256;
/// What a label takes besides its texts: a set of one has a whole node of a tree.
const BYTES_OF_LABEL: usize = 640;

/// Where the values of a file's columns go.
enum Layout {
    /// The file has just the sample types of this kind. Each column has its metric.
    Known(Kind, Vec<Metric>),
    Other(Vec<Column>),
}

impl Layout {
    fn of(file: &PprofFile) -> io::Result<Self> {
        let types = &file.profile.sample_types;
        if !(1..=MOST_COLUMNS).contains(&types.len()) {
            let count = types.len();
            return Err(invalid(format!(
                "it has {count} sample types, and may have 1 to {MOST_COLUMNS}"
            )));
        }
        let mut columns = Vec::new();
        for ty in types {
            let [name, unit] = [ty.name, ty.unit].map(|text| file.text(text));
            let short = |text: &str| text[..text.floor_char_boundary(1024)].to_owned();
            columns.push(Column { name: short(name?), unit: short(unit?) });
        }
        for kind in [Kind::Live, Kind::Alloc, Kind::Cpu, Kind::Wall, Kind::Async, Kind::Folded] {
            let known = sample_types(kind);
            let found = columns.iter().map(|column| (column.name.as_str(), column.unit.as_str()));
            if found.eq(known.iter().map(|&(_, name, unit)| (name, unit))) {
                return Ok(Self::Known(kind, known.iter().map(|&(metric, ..)| metric).collect()));
            }
        }
        Ok(Self::Other(columns))
    }

    /// A sample's values, each taken through `part`.
    fn values(&self, sample: &pprof_messages::Sample, part: fn(i64) -> u64) -> io::Result<Values> {
        let count = match self {
            Self::Known(_, metrics) => metrics.len(),
            Self::Other(columns) => columns.len(),
        };
        let found = sample
            .values
            .get(..count)
            .ok_or_else(|| damaged("value in column", sample.values.len() as u64))?;
        let found = found.iter().map(|&value| part(value.cast_signed()));
        Ok(match self {
            Self::Known(_, metrics) => metrics.iter().copied().zip(found).collect(),
            Self::Other(_) => Values::of_columns(found),
        })
    }
}

/// Reads a profile. One with negative values becomes two: what shrank, and what grew.
pub(super) fn read(input: impl BufRead, name: &str) -> io::Result<Loaded> {
    let mut memory = MemoryLimit::default();
    let file = PprofFile::decode(input, &mut memory)?;
    let (layout, mut table) = (Layout::of(&file)?, FrameTable::default());
    let locations = places::frames(&file, &mut table, &mut memory)?;
    let blank = Recording {
        facts: facts(&file, name),
        frames: table.into_frames(),
        ..Recording::default()
    };
    let mut recording = |part: fn(i64) -> u64, mut recording: Recording| {
        for found in &file.profile.samples {
            let values = layout.values(found, part)?;
            memory.take(size_of::<Sample>() + values.bytes())?;
            recording
                .samples
                .push(Sample { values, ..sample(&file, found, &locations, &mut memory)? });
        }
        recording.samples.shrink_to_fit();
        set_layout(&mut recording, &file, &layout);
        io::Result::Ok(recording)
    };
    let mut values = file.profile.samples.iter().flat_map(|sample| &sample.values);
    let is_net_change = values.any(|value| value.cast_signed() < 0);
    let shrank =
        is_net_change.then(|| recording(|value| value.min(0).unsigned_abs(), blank.clone()));
    let grew = recording(|value| value.max(0).unsigned_abs(), blank)?;
    Ok(Loaded { recording: grew, earlier: shrank.transpose()?, is_net_change })
}

fn facts(file: &PprofFile, name: &str) -> Facts {
    let since_epoch =
        Some(Duration::from_nanos(file.profile.time_nanos)).filter(|time| !time.is_zero());
    Facts {
        name: name.to_owned(),
        extent: Extent::Process,
        started: since_epoch.map(|time| SystemTime::UNIX_EPOCH + time),
        duration: Duration::from_nanos(file.profile.duration_nanos),
        ..Facts::default()
    }
}

/// Gives a recording its kind, and has the file's default sample type lead.
fn set_layout(recording: &mut Recording, file: &PprofFile, layout: &Layout) {
    let (profile, facts) = (&file.profile, &mut recording.facts);
    let named = profile.sample_types.iter().position(|ty| ty.name == profile.default_sample_type);
    let default = named.unwrap_or(profile.sample_types.len() - 1);
    match layout {
        Layout::Known(kind, metrics) => {
            facts.kind = *kind;
            facts.default_metric = Some(metrics[default]);
            facts.sample_every =
                Some(profile.period).filter(|&bytes| kind.is_memory() && bytes > 1);
        }
        Layout::Other(columns) => {
            (facts.kind, facts.columns.all) = (Kind::Pprof, columns.clone());
            recording.choose_column(default);
        }
    }
}

/// A sample's stack, thread and labels.
fn sample(
    file: &PprofFile,
    found: &pprof_messages::Sample,
    locations: &HashMap<u64, Vec<FrameId>>,
    memory: &mut MemoryLimit,
) -> io::Result<Sample> {
    let frames_at =
        |id: &u64| locations.get(id).map(Vec::as_slice).ok_or_else(|| damaged("location", *id));
    let frames: Vec<&[FrameId]> =
        found.locations.iter().map(frames_at).collect::<Result<_, _>>()?;
    let depth: usize = frames.iter().map(|frames| frames.len()).sum();
    if depth > DEEPEST_STACK {
        return Err(invalid(format!("a stack has more frames than the limit of {DEEPEST_STACK}")));
    }
    memory.take(depth * size_of::<FrameId>())?;
    let (mut thread, mut labels) = (None, Vec::new());
    for label in &found.labels {
        match (file.text(label.key)?, file.text(label.text)?) {
            ("thread", name) => {
                memory.take(name.len())?;
                thread = Some(Arc::from(name));
            }
            // `scope` is no label of the user's, and a label without a text has a number in its
            // place.
            ("scope", _) | (_, "") => {}
            (key, text) => {
                memory.take(BYTES_OF_LABEL + key.len() + text.len())?;
                labels.push((key, text));
            }
        }
    }
    Ok(Sample {
        stack: frames.concat(),
        thread,
        labels: labels.into_iter().collect(),
        ..Sample::default()
    })
}
