//! Makes frames from the locations of a pprof file.

use std::io;
use std::sync::Arc;

use hashbrown::HashMap;
use stackspy_model::internals::EntryInternals;
use stackspy_model::{
    CodeAddress, FrameData, FrameId, FrameTable, ModuleInfo, Segment, SourceSection,
    StackTraceEntry,
};

use super::file::{PprofFile, damaged};
use crate::formats::pprof_messages::Mapping;
use crate::formats::pprof_places::{MODULE_SPAN, NO_LIMIT};
use crate::formats::read::foreign::{BYTES_OF_FRAME, foreign_frame};
use crate::formats::read::limits::MemoryLimit;

/// The frames of each location by its id, innermost first.
pub(super) fn frames(
    file: &PprofFile,
    table: &mut FrameTable,
    memory: &mut MemoryLimit,
) -> io::Result<HashMap<u64, Vec<FrameId>>> {
    let functions: HashMap<_, _> =
        file.profile.functions.iter().map(|function| (function.id, function)).collect();
    let mut mappings = HashMap::new();
    for mapping in &file.profile.mappings {
        memory.take(file.text(mapping.path)?.len() + file.text(mapping.build_id)?.len())?;
        mappings.insert(mapping.id, (mapping, Arc::new(module(file, mapping)?)));
    }
    let mut frames = HashMap::new();
    for location in &file.profile.locations {
        let mapped = mappings.get(&location.mapping);
        let mapped = mapped.map(|(mapping, module)| {
            (mapping, module, location.address.wrapping_sub(mapping.start))
        });
        // Only a build id tells which file can name an address later.
        let code = mapped.filter(|(_, module, _)| !module.build_id.is_empty()).map(
            |(_, module, inside)| {
                let offset = inside.wrapping_add(module.code.map_or(0, |code| code.address));
                CodeAddress { module: module.clone(), offset }
            },
        );
        let mut add = |frame: FrameData| {
            let path = frame.section.as_ref().map_or("", SourceSection::source);
            // Views keep further forms of each name.
            memory.take(BYTES_OF_FRAME + 3 * frame.name.len() + path.len())?;
            io::Result::Ok(
                table
                    .intern(&StackTraceEntry::from_data(FrameData { code: code.clone(), ..frame })),
            )
        };
        let mut found = Vec::new();
        for (at, line) in location.lines.iter().enumerate() {
            let function =
                functions.get(&line.function).ok_or_else(|| damaged("function", line.function))?;
            let path = Some(file.text(function.file)?).filter(|path| !path.is_empty());
            let section = path.map(|path| {
                SourceSection::new(path, line.line as u32).with_column(line.column as u32)
            });
            let is_inlined = at + 1 < location.lines.len();
            found.push(add(foreign_frame(file.text(function.name)?, section, is_inlined))?);
        }
        if found.is_empty() {
            let name = match mapped {
                Some((mapping, module, inside)) => {
                    module.name_by_offset(inside.wrapping_add(mapping.file_offset))
                }
                None => format!("{:#x}", location.address),
            };
            found.push(add(foreign_frame(&name, None, false))?);
        }
        frames.insert(location.id, found);
    }
    Ok(frames)
}

/// A mapping's module. In our own files, the segment gets the address that its file states.
fn module(file: &PprofFile, mapping: &Mapping) -> io::Result<ModuleInfo> {
    let code = ((mapping.start, mapping.limit) != (0, NO_LIMIT)).then(|| Segment {
        address: mapping.start % MODULE_SPAN,
        file_offset: mapping.file_offset,
        bytes: mapping.limit.saturating_sub(mapping.start),
    });
    let [path, build_id] =
        [mapping.path, mapping.build_id].map(|text| file.text(text).map(str::to_owned));
    Ok(ModuleInfo { path: path?, build_id: build_id?, checksum: None, code })
}
