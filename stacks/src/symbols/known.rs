//! Keeps the names of a module's addresses for later reports, in little memory.

use std::sync::Arc;

use hashbrown::{HashMap, HashSet};
use stackspy_model::{Author, CodeAddress, FrameData, ModuleInfo, Origin, SourceSection};

/// What [`FrameData`] holds of a native frame, with its texts shared.
struct KnownFrame {
    name: Arc<str>,
    file: Option<Arc<str>>,
    line: u32,
    column: u32,
    closure_line: Option<u32>,
    type_argument: Option<Arc<str>>,
    origin: Origin,
    author: Author,
}

/// The functions at those offsets of one module that have been named.
#[derive(Default)]
pub(super) struct KnownNames {
    texts: HashSet<Arc<str>>,
    frames: HashMap<u64, Box<[KnownFrame]>>,
}

impl KnownNames {
    pub(super) fn contains(&self, offset: u64) -> bool {
        self.frames.contains_key(&offset)
    }

    /// How many offsets are known.
    pub(super) fn count(&self) -> usize {
        self.frames.len()
    }

    /// Keeps the functions at an offset, which come inlined ones first.
    pub(super) fn insert(&mut self, offset: u64, frames: &[FrameData]) {
        let mut shared =
            |text: &str| self.texts.get_or_insert_with(text, |text| text.into()).clone();
        let keep = |frame: &FrameData| KnownFrame {
            name: shared(&frame.name),
            file: frame.section.as_ref().map(|section| shared(section.source())),
            line: frame.section.as_ref().map_or(0, SourceSection::line),
            column: frame.section.as_ref().and_then(SourceSection::column).unwrap_or(0),
            type_argument: frame.type_argument.as_deref().map(&mut shared),
            closure_line: frame.closure_line,
            origin: frame.origin,
            author: frame.author,
        };
        self.frames.insert(offset, frames.iter().map(keep).collect());
    }

    /// The functions at an offset, as they were inserted.
    pub(super) fn get(&self, module: &Arc<ModuleInfo>, offset: u64) -> Option<Vec<FrameData>> {
        let frames = self.frames.get(&offset)?;
        let restore = |(at, frame): (usize, &KnownFrame)| FrameData {
            name: frame.name.to_string(),
            section: frame
                .file
                .clone()
                .map(|file| SourceSection::new(file, frame.line).with_column(frame.column)),
            closure_line: frame.closure_line,
            origin: frame.origin,
            inlined: Some(at + 1 < frames.len()),
            type_argument: frame.type_argument.as_deref().map(str::to_owned),
            code: Some(CodeAddress { module: module.clone(), offset }),
            author: frame.author,
            ..FrameData::default()
        };
        Some(frames.iter().enumerate().map(restore).collect())
    }
}
