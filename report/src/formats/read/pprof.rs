//! Reads the pprof files of any tool.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use hashbrown::HashMap;
use prost::Message;
use stackspy_model::internals::EntryInternals;
use stackspy_model::{
    Extent, Facts, FrameId, FrameTable, Kind, Metric, Recording, Sample, SourceSection,
    StackTraceEntry,
};

use super::foreign::foreign_frame;
use super::limits::DEEPEST_STACK;
use crate::formats::pprof::sample_types;
use crate::formats::pprof_messages::{Location, Profile};

const NEGATIVE: &str =
    "it has negative values, as a difference does; give both profiles to `stackspy diff`";

fn damaged(what: &str, id: u64) -> String {
    format!("it is a damaged pprof file: there is no {what} {id}")
}

/// A decoded file, with its strings as text.
struct PprofFile {
    profile: Profile,
    strings: Vec<String>,
}

impl PprofFile {
    fn decode(bytes: &[u8]) -> Option<Self> {
        let mut profile = Profile::decode(bytes).ok()?;
        let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
        let strings: Vec<_> = profile.strings.drain(..).map(text).collect();
        (!strings.is_empty()).then_some(Self { profile, strings })
    }

    fn text(&self, index: u64) -> Result<&str, String> {
        self.strings.get(index as usize).map(String::as_str).ok_or_else(|| damaged("string", index))
    }

    /// The kind of ours whose sample types the file has, with the column of each metric. Any other
    /// file is weighed by its default type.
    fn columns(&self) -> Result<(Kind, Vec<(Metric, usize)>), String> {
        let types = self
            .profile
            .sample_types
            .iter()
            .map(|ty| Ok((self.text(ty.name)?, self.text(ty.unit)?)));
        let types: Vec<_> = types.collect::<Result<_, String>>()?;
        for kind in [Kind::Live, Kind::Alloc, Kind::Cpu, Kind::Wall] {
            let column = |&(metric, name, unit)| {
                Some((metric, types.iter().position(|&ty| ty == (name, unit))?))
            };
            let columns: Vec<_> = sample_types(kind).iter().filter_map(column).collect();
            // The last sample type is the one that tells the kind.
            if columns.last().map(|&(metric, _)| metric) == sample_types(kind).last().map(|ty| ty.0)
            {
                return Ok((kind, columns));
            }
        }
        let default = self
            .profile
            .sample_types
            .iter()
            .position(|ty| ty.name == self.profile.default_sample_type);
        let column = default.or(types.len().checked_sub(1)).ok_or("it has no sample types")?;
        Ok((Kind::Folded, vec![(Metric::Samples, column)]))
    }

    /// The frames of each location by its id, innermost first.
    fn frames(&self, table: &mut FrameTable) -> Result<HashMap<u64, Vec<FrameId>>, String> {
        let functions: HashMap<_, _> =
            self.profile.functions.iter().map(|function| (function.id, function)).collect();
        let mut frames = HashMap::new();
        for location in &self.profile.locations {
            let mut found = Vec::new();
            for (at, line) in location.lines.iter().enumerate() {
                let function = functions
                    .get(&line.function)
                    .ok_or_else(|| damaged("function", line.function))?;
                let file = Some(self.text(function.file)?).filter(|file| !file.is_empty());
                let section = file.map(|file| {
                    SourceSection::new(file, line.line as u32).with_column(line.column as u32)
                });
                found.push(foreign_frame(
                    self.text(function.name)?,
                    section,
                    at + 1 < location.lines.len(),
                ));
            }
            if found.is_empty() {
                found.push(foreign_frame(&self.unnamed(location)?, None, false));
            }
            let ids =
                found.into_iter().map(|frame| table.intern(&StackTraceEntry::from_data(frame)));
            frames.insert(location.id, ids.collect());
        }
        Ok(frames)
    }

    fn unnamed(&self, location: &Location) -> Result<String, String> {
        let Some(mapping) =
            self.profile.mappings.iter().find(|mapping| mapping.id == location.mapping)
        else {
            return Ok(format!("{:#x}", location.address));
        };
        let file = self.text(mapping.path)?.rsplit('/').next().unwrap_or_default();
        let offset = location.address.wrapping_sub(mapping.start).wrapping_add(mapping.file_offset);
        Ok(format!("{file}+{offset:#x}"))
    }
}

pub(super) fn read(bytes: &[u8], name: &str) -> Result<Recording, String> {
    let file = PprofFile::decode(bytes).ok_or("it is neither text nor a whole pprof file")?;
    let (profile, (kind, columns)) = (&file.profile, file.columns()?);
    let mut table = FrameTable::default();
    let locations = file.frames(&mut table)?;
    let mut samples = Vec::with_capacity(profile.samples.len());
    for sample in &profile.samples {
        let mut stack = Vec::new();
        for id in &sample.locations {
            stack.extend(locations.get(id).ok_or_else(|| damaged("location", *id))?);
            if stack.len() > DEEPEST_STACK {
                return Err(format!("a stack has more frames than the limit of {DEEPEST_STACK}"));
            }
        }
        let value = |&(metric, column): &(Metric, usize)| match sample.values.get(column) {
            None => Err(damaged("value in column", column as u64)),
            Some(&value) if value > i64::MAX as u64 => Err(NEGATIVE.to_owned()),
            Some(&value) => Ok((metric, value)),
        };
        let (mut thread, mut labels) = (None, Vec::new());
        for label in &sample.labels {
            match (file.text(label.key)?, file.text(label.text)?) {
                ("thread", name) => thread = Some(Arc::from(name)),
                // `scope` is no label of the user's, and a label without a text has a number in its
                // place.
                ("scope", _) | (_, "") => {}
                pair => labels.push(pair),
            }
        }
        samples.push(Sample {
            stack,
            thread,
            labels: labels.into_iter().collect(),
            values: columns.iter().map(value).collect::<Result<_, _>>()?,
            ..Sample::default()
        });
    }
    let since_epoch = Some(Duration::from_nanos(profile.time_nanos)).filter(|time| !time.is_zero());
    let facts = Facts {
        kind,
        name: name.to_owned(),
        extent: Extent::Process,
        started: since_epoch.map(|time| SystemTime::UNIX_EPOCH + time),
        duration: Duration::from_nanos(profile.duration_nanos),
        sample_every: Some(profile.period).filter(|&bytes| kind.is_memory() && bytes > 1),
        ..Facts::default()
    };
    Ok(Recording { facts, frames: table.into_frames(), samples, ..Recording::default() })
}
