//! Reads the pprof files of any tool.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use hashbrown::HashMap;
use prost::Message;
use stackspy_model::internals::EntryInternals;
use stackspy_model::{
    CodeAddress, Extent, Facts, FrameData, FrameId, FrameTable, Kind, Metric, ModuleInfo,
    Recording, Sample, Segment, SourceSection, StackTraceEntry,
};

use super::foreign::foreign_frame;
use super::limits::DEEPEST_STACK;
use crate::formats::pprof::sample_types;
use crate::formats::pprof_messages::{Mapping, Profile};
use crate::formats::pprof_places::{MODULE_SPAN, NO_LIMIT};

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
        let mut mappings = HashMap::new();
        for mapping in &self.profile.mappings {
            mappings.insert(mapping.id, (mapping, Arc::new(self.module(mapping)?)));
        }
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
            let code = mappings.get(&location.mapping).map(|(mapping, module)| {
                let inside = location.address.wrapping_sub(mapping.start);
                let offset = inside.wrapping_add(module.code.map_or(0, |code| code.address));
                CodeAddress { module: module.clone(), offset }
            });
            if found.is_empty() {
                let name = match mappings.get(&location.mapping) {
                    Some((mapping, module)) => {
                        let inside = location.address.wrapping_sub(mapping.start);
                        module.name_by_offset(inside.wrapping_add(mapping.file_offset))
                    }
                    None => format!("{:#x}", location.address),
                };
                found.push(foreign_frame(&name, None, false));
            }
            // Only a build id tells which file can name an address later.
            let code = code.filter(|code| !code.module.build_id.is_empty());
            let entry =
                |frame| StackTraceEntry::from_data(FrameData { code: code.clone(), ..frame });
            frames.insert(
                location.id,
                found.into_iter().map(|frame| table.intern(&entry(frame))).collect(),
            );
        }
        Ok(frames)
    }

    /// A mapping's module. In our own files, the segment gets the address that its file states.
    fn module(&self, mapping: &Mapping) -> Result<ModuleInfo, String> {
        let code = ((mapping.start, mapping.limit) != (0, NO_LIMIT)).then(|| Segment {
            address: mapping.start % MODULE_SPAN,
            file_offset: mapping.file_offset,
            bytes: mapping.limit.saturating_sub(mapping.start),
        });
        let [path, build_id] =
            [mapping.path, mapping.build_id].map(|text| self.text(text).map(str::to_owned));
        Ok(ModuleInfo { path: path?, build_id: build_id?, code })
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
