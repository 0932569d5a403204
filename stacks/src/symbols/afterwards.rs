//! Names the frames of a saved profile from the files that its program lacked.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;

use hashbrown::HashMap;
use stackspy_model::internals::EntryInternals;
use stackspy_model::{CodeAddress, FrameData, ModuleInfo, Recording, Segment};

use super::elf::{ElfFile, ModuleFiles, ModuleRole, hexadecimal};
use super::lack::Lack;
use super::renaming::rename;

/// An unstripped program or library, or its debug file.
pub struct SymbolFile {
    files: ModuleFiles,
    /// Where the file has its code.
    code: Option<Segment>,
}

impl SymbolFile {
    /// Opens the file. This fails unless it is an ELF file with a build id and symbols.
    pub fn open(path: &Path) -> io::Result<Self> {
        let refusal = |cause: &str| io::Error::new(io::ErrorKind::InvalidData, cause);
        let file = ElfFile::map(path)?;
        if file.build_id().is_empty() {
            return Err(refusal(
                "it has no build id to match a profile by; link with -Wl,--build-id",
            ));
        }
        let info = ModuleInfo { build_id: hexadecimal(file.build_id()), ..ModuleInfo::default() };
        let files = ModuleFiles::new(info, ModuleRole::Program, Some(file), path);
        match files.lack() {
            Some(Lack::Symbols { .. } | Lack::ForeignSymbols { .. }) => {
                Err(refusal("it is stripped too"))
            }
            _ => Ok(Self { code: files.info.code, files }),
        }
    }

    /// The file's build id, in hexadecimal.
    pub fn build_id(&self) -> &str {
        &self.files.info.build_id
    }

    /// Names the frames of this build anew, and says whether the recording has any.
    pub fn name(&mut self, recording: &mut Recording) -> bool {
        let build_id = self.build_id().to_owned();
        let is_of_build = |code: &&CodeAddress| code.module.build_id == build_id;
        let frames = recording.frames.iter().map(|frame| frame.data());
        let mut codes = frames.clone().filter_map(|frame| frame.code.as_ref());
        let Some(first) = codes.find(is_of_build) else { return false };
        let looked_up = self.look_up(&first.module, frames);
        let context = recording.facts.naming.clone().unwrap_or_default();
        rename(recording, context, |code| {
            looked_up.get(&Some(code).filter(is_of_build)?.offset).cloned()
        });
        let lack = self.files.lack().or_else(|| Lack::of_frames(&recording.frames));
        let notes = &mut recording.facts.notes;
        if let Some(at) = notes.iter().position(|note| Lack::is_note_on(note, &build_id)) {
            notes.splice(at..=at, lack.as_ref().map(Lack::note));
        }
        true
    }

    /// The functions at each offset that some frame has in `module`.
    fn look_up<'a>(
        &mut self,
        module: &Arc<ModuleInfo>,
        frames: impl Iterator<Item = &'a FrameData>,
    ) -> HashMap<u64, Vec<FrameData>> {
        let shift = self.shift_from(module);
        let mut saved_names = BTreeMap::new();
        for frame in frames.filter(|frame| frame.inlined != Some(true)) {
            if let Some(code) =
                frame.code.as_ref().filter(|it| it.module.build_id == module.build_id)
            {
                saved_names.insert(code.offset.wrapping_add(shift), &frame.name);
            }
        }
        let code = if shift == 0 { module.code } else { self.code };
        self.files.stand_for(Arc::new(ModuleInfo { code, ..ModuleInfo::clone(module) }));
        let (offsets, mut found) = (Vec::from_iter(saved_names.keys().copied()), HashMap::new());
        let mut keep = |offset: u64, frames| _ = found.insert(offset.wrapping_sub(shift), frames);
        self.files.look_up(&offsets, &|offset| saved_names[&offset].clone(), &mut keep);
        found
    }

    /// What turns a profile's offsets into the file's addresses. Ours are those already, and the
    /// pprof files of other tools have the addresses at which the module was loaded.
    fn shift_from(&self, module: &ModuleInfo) -> u64 {
        const PAGE: u64 = 4096;
        match (module.code, self.code) {
            (Some(saved), Some(own)) if saved.address / PAGE != own.address / PAGE => {
                let start_of_file = |code: Segment| code.address.wrapping_sub(code.file_offset);
                start_of_file(own).wrapping_sub(start_of_file(saved))
            }
            _ => 0,
        }
    }
}
