//! Names the recordings that the preloaded library hands over, which have only modules and offsets.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use hashbrown::{HashMap, HashSet};
use stackspy_model::internals::EntryInternals;
use stackspy_model::{CodeAddress, ModuleInfo, NamingContext, Recording};

use super::classify::checkout;
use super::elf::{ElfFile, ModuleFiles, ModuleRole};
use super::known::KnownNames;
use super::lack::Lack;
use super::loaded::open_build;
use super::renaming::rename;

/// The files of some processes' modules. They stay mapped, since a file may go when its process ends.
#[derive(Default)]
pub struct ModuleSet {
    modules: HashMap<Arc<ModuleInfo>, Member>,
}

struct Member {
    role: ModuleRole,
    file: Option<ElfFile>,
    names: KnownNames,
    lack: Option<Lack>,
}

fn addresses(recording: &Recording) -> impl Iterator<Item = &CodeAddress> {
    recording.frames.iter().filter_map(|frame| frame.data().code.as_ref())
}

impl ModuleSet {
    /// Opens the modules of a recording, while its process is still there. `program` is the path that
    /// the recording has for the executable.
    pub fn open(&mut self, recording: &Recording, program: &str, process: u32) {
        for CodeAddress { module, .. } in addresses(recording) {
            if self.modules.contains_key(module) {
                continue;
            }
            let is_program = module.path == program;
            // The process may have a root of its own, and its executable may have been deleted.
            let of_process =
                [is_program.then(|| "exe".to_owned()), Some(format!("root{}", module.path))];
            let of_process =
                of_process.into_iter().flatten().map(|it| format!("/proc/{process}/{it}"));
            let mut paths = of_process.chain([module.path.clone()]).map(PathBuf::from);
            let file = paths.find_map(|path| open_build(module, &path));
            let role = ModuleRole::of(module, is_program);
            let is_lacking = file.is_none() && role != ModuleRole::System;
            let lack = is_lacking.then(|| Lack::File { path: module.path.clone() });
            self.modules
                .insert(module.clone(), Member { role, file, names: KnownNames::default(), lack });
        }
    }

    /// Finds the names of all these recordings, in one pass over each file.
    pub fn learn<'a>(&mut self, recordings: impl IntoIterator<Item = &'a Recording>) {
        let mut new: HashMap<&Arc<ModuleInfo>, HashSet<u64>> = HashMap::new();
        for CodeAddress { module, offset } in recordings.into_iter().flat_map(addresses) {
            if self.modules.get(module).is_some_and(|it| !it.names.contains(*offset)) {
                new.entry(module).or_default().insert(*offset);
            }
        }
        for (info, offsets) in new {
            let Some(member) = self.modules.get_mut(info) else { continue };
            let Some(file) = member.file.as_ref().and_then(ElfFile::share) else { continue };
            let files = ModuleFiles::new(
                ModuleInfo::clone(info),
                member.role,
                Some(file),
                Path::new(&info.path),
            );
            let mut offsets = Vec::from_iter(offsets);
            offsets.sort_unstable();
            let unnamed = |offset| info.name_by_offset(offset);
            files.look_up(&offsets, &unnamed, &mut |offset, frames| {
                member.names.insert(offset, &frames)
            });
            member.lack = files.lack().or(member.lack.take());
        }
    }

    /// Names a recording, with source paths relative to `folder`, and adds a note on what it lacks.
    pub fn name(&mut self, recording: &mut Recording, folder: &Path) {
        self.learn([&*recording]);
        let working_folder = folder.to_string_lossy().into_owned();
        let context =
            NamingContext { working_folder, checkout: checkout(), ..NamingContext::default() };
        rename(recording, context.clone(), |CodeAddress { module, offset }| {
            self.modules.get(module)?.names.get(module, *offset)
        });
        if let Some(lack) = self.lack_of(recording) {
            recording.facts.notes.push(lack.note());
            recording.facts.naming = Some(context);
        }
    }

    /// What the heaviest program lacks, or else any library. A shell that only started the program
    /// needs no names.
    fn lack_of(&self, recording: &Recording) -> Option<Lack> {
        let module_of = |id| Some(&recording.frame(id).data().code.as_ref()?.module);
        let member = |module: &Arc<ModuleInfo>| self.modules.get(module);
        let is_program = |module: &&Arc<ModuleInfo>| {
            member(module).is_some_and(|it| it.role == ModuleRole::Program)
        };
        let (metric, mut weights) = (recording.metric(), HashMap::<_, u64>::new());
        for sample in &recording.samples {
            if let Some(program) =
                sample.stack.iter().rev().filter_map(|&id| module_of(id)).find(is_program)
            {
                *weights.entry(program).or_default() += sample.values.get(metric);
            }
        }
        let heaviest = weights.into_iter().max_by_key(|&(module, weight)| (weight, &module.path));
        let of_program = heaviest.and_then(|(program, _)| {
            let is_inside = |frame: &&_| {
                EntryInternals::data(*frame).code.as_ref().is_some_and(|it| it.module == *program)
            };
            let frames = Vec::from_iter(recording.frames.iter().filter(is_inside).cloned());
            member(program)?.lack.clone().or_else(|| Lack::of_frames(&frames))
        });
        let libraries = addresses(recording).map(|code| &code.module).filter(|it| !is_program(it));
        of_program.or_else(|| libraries.filter_map(member).find_map(|it| it.lack.clone()))
    }
}
