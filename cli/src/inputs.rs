//! Loads profiles, and names them from the files given with `--symbols`.

use std::collections::BTreeSet;
use std::error::Error;
use std::path::{Path, PathBuf};

use stackspy_model::Recording;
use stackspy_model::internals::EntryInternals;
use stackspy_report::{FileError, FileErrorInternals, Loaded, Merger};
use stackspy_stacks::symbols::SymbolFile;

use crate::options::Options;
use crate::progress;

struct Symbols {
    path: PathBuf,
    file: SymbolFile,
    is_used: bool,
}

pub struct Inputs<'a> {
    options: &'a Options,
    symbols: Vec<Symbols>,
    /// The file names and build ids of the profiles' modules.
    modules: BTreeSet<(String, String)>,
}

impl<'a> Inputs<'a> {
    pub fn new(options: &'a Options) -> Result<Self, Box<dyn Error>> {
        let mut symbols = Vec::new();
        for path in &options.symbols {
            symbols.push(Symbols {
                path: path.clone(),
                file: SymbolFile::open(path).map_err(|cause| FileError::reading(path, cause))?,
                is_used: false,
            });
        }
        Ok(Self { options, symbols, modules: BTreeSet::new() })
    }

    pub fn load(&mut self, path: &Path) -> Result<Loaded, Box<dyn Error>> {
        progress::step(format!("reading {}", path.display()));
        let mut loaded = stackspy_report::load(path)?;
        let selected = self.options.choices().select(&mut loaded.recording);
        selected.map_err(|cause| format!("cannot cut {}: {cause}", path.display()))?;
        for Symbols { path, file, is_used } in &mut self.symbols {
            progress::step(format!("naming frames from {}", path.display()));
            *is_used |= file.name(&mut loaded.recording);
        }
        let codes = loaded.recording.frames.iter().filter_map(|frame| frame.data().code.as_ref());
        for module in codes.map(|code| &code.module).filter(|_| !self.symbols.is_empty()) {
            let name = module.path.rsplit('/').next().unwrap_or_default();
            self.modules.insert((name.to_owned(), module.build_id.clone()));
        }
        Ok(loaded)
    }

    pub fn merge(&mut self, first: &Path, others: &[PathBuf]) -> Result<Loaded, Box<dyn Error>> {
        if others.is_empty() {
            return self.load(first);
        }
        let mut merger = Merger::new(self.single(first)?);
        for path in others {
            merger
                .add(self.single(path)?)
                .map_err(|cause| format!("cannot merge {}: {cause}", path.display()))?;
        }
        Ok(merger.finish().into())
    }

    /// The two sides of a comparison: two profiles, or a file that is a difference.
    pub fn pair(&mut self, old: &Path, new: Option<&Path>) -> Result<Loaded, Box<dyn Error>> {
        let Some(new) = new else {
            let loaded = self.load(old)?;
            if loaded.earlier.is_none() {
                let old = old.display();
                return Err(
                    format!("{old} holds one profile; give another to compare it with").into()
                );
            }
            return Ok(loaded);
        };
        let earlier = Some(self.single(old)?);
        Ok(Loaded { earlier, ..self.single(new)?.into() })
    }

    /// Loads one profile. A file that is a difference is refused.
    pub fn single(&mut self, path: &Path) -> Result<Recording, Box<dyn Error>> {
        match self.load(path)? {
            Loaded { recording, earlier: None, .. } => Ok(recording),
            _ => Err(format!(
                "cannot merge or compare {}: it is a difference already; give it alone",
                path.display()
            )
            .into()),
        }
    }

    /// Fails if a file of symbols is of no build that the profiles have.
    pub fn finish(self) -> Result<(), Box<dyn Error>> {
        let Some(unused) = self.symbols.iter().find(|symbols| !symbols.is_used) else {
            return Ok(());
        };
        let described = self.modules.iter().map(|(name, build_id)| match build_id.as_str() {
            "" => format!("{name} without one"),
            _ => format!("{name} with {build_id}"),
        });
        let modules =
            Some(described.collect::<Vec<_>>().join(", ")).filter(|list| !list.is_empty());
        Err(format!(
            "{} is of another build: its build id is {}, and the profile has {}",
            unused.path.display(),
            unused.file.build_id(),
            modules.as_deref().unwrap_or("no modules")
        )
        .into())
    }
}

/// Has the old profile show the new one's column. It fails for profiles that measure unlike things.
pub fn make_comparable(old: &mut Recording, new: &Recording) -> Result<(), String> {
    let (facts, other) = (&old.facts, &new.facts);
    if facts.kind != other.kind {
        return Err(format!("their kinds are {} and {}", facts.kind.name(), other.kind.name()));
    }
    if facts.iterations.is_some() != other.iterations.is_some() {
        return Err("only one is divided by its iterations".to_owned());
    }
    if let Some(shown) = other.columns.shown() {
        let like = facts.columns.all.iter().position(|it| it.factors_beside(shown).is_some());
        let unlike =
            || format!("their columns are {} and {}", facts.columns.list(), other.columns.list());
        old.choose_column(like.ok_or_else(unlike)?);
    }
    Ok(())
}
