//! The file formats, and the extensions that name them.

use std::path::Path;

use stackspy_model::Kind;

/// A file format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// The report as printed.
    Text,
    /// One line per stack.
    Folded,
    /// The saved form.
    Json,
    /// pprof's protocol buffer.
    Pprof,
    /// A page with a flame graph, tables and source.
    Html,
    /// A flame graph.
    Svg,
    /// Coverage.
    Lcov,
    /// Repetitions.
    Csv,
}

const EXTENSIONS: [(&str, Format); 8] = [
    (".txt", Format::Text),
    (".folded", Format::Folded),
    (".json", Format::Json),
    (".pb.gz", Format::Pprof),
    (".html", Format::Html),
    (".svg", Format::Svg),
    (".lcov", Format::Lcov),
    (".csv", Format::Csv),
];

impl Format {
    /// The format that the path's extension names.
    pub fn of(path: &Path) -> Option<Self> {
        Self::split(path).map(|(_, _, format)| format)
    }

    /// A file name's stem, its extension with the dot, and the format.
    pub fn split(path: &Path) -> Option<(&str, &str, Self)> {
        let name = path.file_name()?.to_str()?;
        EXTENSIONS.iter().find_map(|&(known, format)| {
            let (stem, extension) = name.split_at_checked(name.len().checked_sub(known.len())?)?;
            extension.eq_ignore_ascii_case(known).then_some((stem, extension, format))
        })
    }

    /// The format's extension, with its dot.
    pub fn extension(self) -> &'static str {
        EXTENSIONS.iter().find(|(_, format)| *format == self).map_or("", |(extension, _)| extension)
    }

    /// The extensions of all formats, as a list for a message.
    pub fn extensions() -> String {
        EXTENSIONS.map(|(extension, _)| extension).join(", ")
    }

    /// Whether the format can hold a profile of this kind.
    pub fn suits(self, kind: Kind) -> bool {
        self != Self::Csv && (self != Self::Lcov || kind == Kind::Trace)
    }
}
