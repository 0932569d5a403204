//! Reads a saved profile or a folded file, whatever its name, and merges recordings.

use std::io::{self, Read};
use std::path::Path;

use hashbrown::HashMap;

use super::{FileError, folded};
use crate::Values;
use crate::internals::FileErrorInternals;
use crate::model::{FrameId, FrameTable, Kind, Recording, Sample};

const LARGEST_FILE: u64 = 2 << 30;
pub(super) const DEEPEST_STACK: usize = 65_536;

pub(crate) fn load(path: &Path) -> Result<Recording, FileError> {
    let invalid = |cause: String| io::Error::new(io::ErrorKind::InvalidData, cause);
    let read = || {
        let (file, mut bytes) = (std::fs::File::open(path)?, Vec::new());
        // The second test is for pipes, which have no length.
        if file.metadata()?.len() > LARGEST_FILE
            || file.take(LARGEST_FILE + 1).read_to_end(&mut bytes)? as u64 > LARGEST_FILE
        {
            return Err(invalid("it is larger than the limit of 2 GiB".to_owned()));
        }
        let text = String::from_utf8_lossy(&bytes);
        parse(text.trim_start_matches('\u{feff}'), path).map_err(invalid)
    };
    read().map_err(|cause| FileError::reading(path, cause))
}

fn parse(text: &str, path: &Path) -> Result<Recording, String> {
    // A folded stack may start with a brace too, as in `{main};f 1`.
    let after_brace = text.trim_start().strip_prefix('{').map(str::trim_start);
    if after_brace.is_some_and(|rest| rest.is_empty() || rest.starts_with(['"', '}'])) {
        #[cfg(feature = "json")]
        return super::json::read(text);
        #[cfg(not(feature = "json"))]
        return Err(super::needs_feature("JSON", "json").to_string());
    } else if text.contains('\0') {
        Err("it is not UTF-8 text; stackspy reads its own .json files and folded stacks".to_owned())
    } else {
        folded::read(text, &path.file_name().unwrap_or_default().to_string_lossy())
    }
}

type StackAndThread = (Vec<FrameId>, Option<std::sync::Arc<str>>);

/// Adds up recordings of one kind, one at a time, so that only distinct stacks take memory.
pub struct Merger {
    merged: Recording,
    names: Vec<String>,
    frames: FrameTable,
    /// Each with its position in the result.
    stacks: HashMap<StackAndThread, (usize, Values)>,
}

impl Merger {
    /// The settings of the result are those of `first`.
    pub fn new(mut first: Recording) -> Self {
        let (frames, samples) =
            (std::mem::take(&mut first.frames), std::mem::take(&mut first.samples));
        let names = vec![first.facts.name.clone()];
        let mut merger =
            Self { merged: first, names, frames: FrameTable::default(), stacks: HashMap::new() };
        merger.add_stacks(Recording { frames, samples, ..Recording::default() });
        merger
    }

    /// Fails if the kinds differ.
    pub fn add(&mut self, other: Recording) -> Result<(), String> {
        let (facts, more) = (&mut self.merged.facts, &other.facts);
        if facts.kind != more.kind {
            return Err(format!(
                "its kind is {}, and that of the others is {}",
                more.kind.name(),
                facts.kind.name()
            ));
        }
        facts.build = facts.build.filter(|&build| Some(build) == more.build);
        facts.started = facts.started.into_iter().chain(more.started).min();
        facts.duration = facts.duration.saturating_add(more.duration);
        facts.frees = facts.frees.saturating_add(more.frees);
        facts.sample_every = facts.sample_every.max(more.sample_every);
        if let Some((sampling, more)) = facts.sampling.as_mut().zip(more.sampling) {
            sampling.lost = sampling.lost.saturating_add(more.lost);
        }
        let about_peaks = (facts.kind == Kind::Live)
            .then(|| "the peak is the sum of the files' own peaks.".to_owned());
        for note in more.notes.iter().chain(&about_peaks) {
            if !facts.notes.contains(note) {
                facts.notes.push(note.clone());
            }
        }
        self.names.push(more.name.clone());
        self.add_stacks(other);
        Ok(())
    }

    fn add_stacks(&mut self, other: Recording) {
        let ids: Vec<_> = other.frames.iter().map(|frame| self.frames.intern(frame)).collect();
        for Sample { mut stack, thread, values } in other.samples {
            stack.iter_mut().for_each(|id| *id = ids[*id as usize]);
            let position = self.stacks.len();
            self.stacks.entry((stack, thread)).or_insert((position, Values::default())).1 +=
                &values;
        }
    }

    /// The sum.
    pub fn finish(mut self) -> Recording {
        if self.names.len() > 1 {
            self.merged.facts.name = format!("{} and {} more", self.names[0], self.names.len() - 1);
        }
        let mut samples = vec![Sample::default(); self.stacks.len()];
        for ((stack, thread), (position, values)) in self.stacks {
            samples[position] = Sample { stack, thread, values };
        }
        Recording { frames: self.frames.into_frames(), samples, ..self.merged }
    }
}
