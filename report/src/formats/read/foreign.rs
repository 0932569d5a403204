//! Makes frames from the names in another tool's file.

use stackspy_model::internals::EntryInternals;
use stackspy_model::{FrameData, Origin, SourceSection, StackTraceEntry, path, source};

/// What a frame takes in a recording and its views, besides its texts.
pub(super) const BYTES_OF_FRAME: usize = 512;

/// A frame of another tool's file, which may be of any language.
pub(super) fn foreign_frame(
    name: &str,
    section: Option<SourceSection>,
    is_inlined: bool,
) -> FrameData {
    let file = section.as_ref().map(SourceSection::source);
    let is_library = match file {
        Some(file) => source::is_library(file),
        None => name.contains("::") && path::is_library_name(name),
    };
    FrameData {
        name: name.to_owned(),
        origin: if is_library { Origin::Library } else { Origin::Program },
        inlined: file.is_some_and(|file| file.ends_with(".rs")).then_some(is_inlined),
        section,
        ..FrameData::default()
    }
}

pub(super) fn foreign_entry(name: &str) -> StackTraceEntry {
    StackTraceEntry::from_data(foreign_frame(name, None, false))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crate_with_the_name_of_a_primitive_is_the_programs() {
        let origins =
            ["<str>::len", "str::parse"].map(|name| foreign_frame(name, None, false).origin);
        assert_eq!(origins, [Origin::Library, Origin::Program]);
    }
}
