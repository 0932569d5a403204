//! Makes the names of a report's files from a pattern in `STACKSPY_OUTPUT`.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use stackspy_process::{is_forked_child, program_name, startup};
use stackspy_report::Format;

use crate::environment::environment;

/// Stands for `%n` until a write has its number. No file's name can hold this character.
const NUMBER: &str = "\0";

/// The name and the process id of the program that the reports are of, if that is not this one.
static SUBJECT: OnceLock<(String, u32)> = OnceLock::new();

/// Has `%e` and `%p` stand for another program and its process.
pub fn name_files_after(program: &str, process: u32) {
    SUBJECT.get_or_init(|| (program.to_owned(), process));
}

/// The names of one output, which differ in their number if the pattern has `%n`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct FileNames(PathBuf);

impl FileNames {
    /// Fills in the pattern, and adds what else is needed to tell this run's reports apart.
    pub(crate) fn new(pattern: &Path, kind: &str, scope: Option<&str>) -> Self {
        let pattern = pattern.to_string_lossy();
        let mut pieces = pattern.split('%');
        let mut filled = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            match piece.chars().next().and_then(|letter| value_of(letter, kind)) {
                Some(value) => filled.extend([&value, &piece[1..]]),
                None => filled.extend(["%", piece]),
            }
        }
        let mut names = Self(startup::folder().join(filled));
        if let Some(scope) = scope {
            let safe = |c: char| if c.is_alphanumeric() || c == '-' { c } else { '_' };
            names = names.with_part(&scope.chars().take(48).map(safe).collect::<String>());
        }
        if environment().modes.len() > 1 && !pattern.contains("%k") {
            names = names.with_part(kind);
        }
        if scope.is_none() && is_forked_child() && !pattern.contains("%p") {
            names = names.with_part(&format!("pid{}", std::process::id()));
        }
        names
    }

    /// The one name of a file.
    pub(crate) fn just(path: &Path) -> Self {
        Self(path.to_owned())
    }

    /// These names with one more part before the extension.
    pub(crate) fn with_part(&self, part: &str) -> Self {
        match Format::split(&self.0) {
            Some((stem, extension, _)) => {
                Self(self.0.with_file_name(format!("{stem}.{part}{extension}")))
            }
            None => Self(self.0.with_added_extension(part)),
        }
    }

    /// These names with `prefix` in front.
    pub(crate) fn with_prefix(&self, prefix: &str) -> Self {
        let name = self.0.file_name().unwrap_or_default().display();
        Self(self.0.with_file_name(format!("{prefix}{name}")))
    }

    pub(crate) fn are_numbered(&self) -> bool {
        self.0.to_string_lossy().contains(NUMBER)
    }

    /// The name for the write with this number.
    pub(crate) fn numbered(&self, number: u64) -> PathBuf {
        match self.are_numbered() {
            true => self.0.to_string_lossy().replace(NUMBER, &number.to_string()).into(),
            false => self.0.clone(),
        }
    }

    /// The numbers of the files that exist, in the folder of the write with `number`.
    pub(crate) fn existing(&self, number: u64) -> Vec<u64> {
        let name = self.0.file_name().unwrap_or_default().to_string_lossy();
        let Some((start, _)) = name.split_once(NUMBER) else {
            return Vec::from_iter(self.numbered(number).exists().then_some(number));
        };
        let number_of = |entry: std::fs::DirEntry| {
            let found = entry.file_name().into_string().ok()?;
            let rest = found.strip_prefix(start)?;
            let mut numbers =
                (1..=rest.len()).map_while(|end| rest.get(..end)?.parse::<u64>().ok());
            numbers.find(|number| name.replace(NUMBER, &number.to_string()) == found)
        };
        let entries = self.numbered(number).parent().and_then(|folder| folder.read_dir().ok());
        entries.into_iter().flatten().filter_map(|entry| number_of(entry.ok()?)).collect()
    }
}

/// What `%` and this letter stand for.
fn value_of(letter: char, kind: &str) -> Option<String> {
    Some(match letter {
        'e' => SUBJECT.get().map_or_else(program_name, |(program, _)| program.clone()),
        'k' => kind.to_owned(),
        'n' => NUMBER.to_owned(),
        'p' => SUBJECT.get().map_or_else(std::process::id, |&(_, process)| process).to_string(),
        't' => {
            humantime::format_rfc3339_seconds(startup::time()).to_string().replace(['-', ':'], "")
        }
        _ => return None,
    })
}
