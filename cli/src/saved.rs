//! `stackspy show` and `stackspy diff`, which read saved profiles.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use stackspy_model::Extent;
use stackspy_report::{
    Comparison, Format, Loaded, ProfileContents, Suites, compare_suites, is_stream,
    save_difference, text,
};
use stackspy_run::{Choices, Environment, Output};

use crate::inputs::{Inputs, make_comparable};
use crate::options::Options;
use crate::output::{Outcome, print, wants_colour, warn};
use crate::{folders, progress};

pub fn show(files: &[PathBuf], outputs: &[PathBuf], options: &Options) -> Outcome {
    let (task, mut inputs) = (Task::new(options), Inputs::new(options)?);
    let loaded = inputs.merge(&files[0], &files[1..])?;
    inputs.finish()?;
    task.show(loaded, outputs)
}

pub fn diff(
    old: &Path,
    new: Option<&Path>,
    fail_over: Option<f64>,
    page: Option<&Path>,
    options: &Options,
) -> Outcome {
    let (task, mut inputs) = (Task::new(options), Inputs::new(options)?);
    if let Some(new) = new.filter(|new| old.is_dir() || new.is_dir()) {
        if page.is_some() || !options.symbols.is_empty() {
            return Err("-o and --symbols are for two profiles, and not for folders".into());
        }
        return task.diff_folders(&mut inputs, [old, new], fail_over);
    }
    let loaded = inputs.pair(old, new)?;
    inputs.finish()?;
    task.diff(loaded, fail_over, page)
}

fn begin_to_write(path: &Path) {
    // A device or a pipe may lead to the terminal.
    match is_stream(path) {
        true => progress::end(),
        false => progress::step(format!("writing {}", path.display())),
    }
}

/// Prints a comparison, and gives the gate's exit status.
fn judge(comparison: &Comparison, fail_over: Option<f64>) -> Outcome {
    print(&comparison.text)?;
    let Some(allowed) = fail_over else { return Ok(ExitCode::SUCCESS) };
    let excesses = comparison
        .excesses(allowed)
        .map_err(|cause| format!("--fail-over cannot judge: {cause}"))?;
    excesses.iter().for_each(|excess| warn(excess));
    Ok(if excesses.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// What is to be done with the profiles that have been read.
struct Task {
    choices: Choices,
    environment: Environment,
    colour: bool,
}

impl Task {
    fn new(options: &Options) -> Self {
        let (environment, complaints) = Environment::parse(std::env::vars_os());
        complaints.iter().for_each(|complaint| warn(complaint));
        Self { choices: options.choices(), colour: wants_colour(&environment), environment }
    }

    fn show(&self, loaded: Loaded, files: &[PathBuf]) -> Outcome {
        let is_page = |path: &PathBuf| Format::of(path) == Some(Format::Html);
        match (loaded.earlier.is_some(), loaded.is_net_change, files) {
            (true, _, []) => return self.diff(loaded, None, None),
            (_, true, [page]) if is_page(page) => return self.diff(loaded, None, Some(page)),
            (_, true, _) => {
                return Err("the file has negative values, which only a page can hold".into());
            }
            (true, ..) => warn("the file has two weights on each line; writing the second"),
            (false, ..) => {}
        }
        progress::step("making the report");
        let recording = self.choices.apply(loaded.recording, &self.environment)?;
        // A name of no format gets its message when it is saved.
        let formats = files.iter().map(|path| Format::of(path).unwrap_or(Format::Json));
        let formats = formats.chain(files.is_empty().then_some(Format::Text));
        self.choices.check(&[&recording], &Vec::from_iter(formats.map(Output::Of)))?;
        if files.is_empty() {
            print(&text::render(&recording, self.colour))?;
        }
        let profile = recording.into_profile();
        for path in files {
            begin_to_write(path);
            profile.save(path)?;
        }
        Ok(ExitCode::SUCCESS)
    }

    /// Prints what changed, and gives the gate's exit status.
    fn diff(&self, loaded: Loaded, fail_over: Option<f64>, page: Option<&Path>) -> Outcome {
        progress::step("comparing");
        let mut old = self.choices.apply(loaded.earlier.unwrap_or_default(), &self.environment)?;
        let new = self.choices.apply(loaded.recording, &self.environment)?;
        let names = format!("{} with {}", old.facts.name, new.facts.name);
        make_comparable(&mut old, &new)
            .map_err(|cause| format!("cannot compare {names}: {cause}"))?;
        let outputs =
            [Output::Difference].into_iter().chain(page.map(|_| Output::Of(Format::Html)));
        self.choices.check(&[&old, &new], &Vec::from_iter(outputs))?;
        if let Some(page) = page {
            begin_to_write(page);
            save_difference(&old, &new, page)?;
            progress::step("comparing");
        }
        let comparison = stackspy_report::compare([old, new], loaded.is_net_change, self.colour);
        judge(&comparison, fail_over)
    }

    /// Like [`diff`](Self::diff), for two folders with a profile for each test.
    fn diff_folders(
        &self,
        inputs: &mut Inputs,
        folders: [&Path; 2],
        fail_over: Option<f64>,
    ) -> Outcome {
        let Choices { limit, ref metric, mine, ref exclude, .. } = self.choices;
        let usable = Choices {
            limit,
            metric: metric.clone(),
            mine,
            exclude: exclude.clone(),
            ..Choices::default()
        };
        if self.choices != usable {
            return Err(
                "only --limit, --metric, --mine and --exclude have an effect on folders".into()
            );
        }
        let mut read = |folder| -> Outcome<_> {
            let mut recordings = Vec::new();
            for path in folders::profiles_in(folder)? {
                let mut recording = inputs.single(&path)?;
                // Only the profile of a test has a name that tells it from the others.
                if recording.facts.extent != Extent::Test {
                    recording.facts.name =
                        path.file_name().unwrap_or_default().display().to_string();
                }
                recordings.push(recording);
            }
            let mut profiles = BTreeMap::new();
            for recording in self.choices.apply_to_each(recordings, &self.environment)? {
                let key = (recording.facts.name.clone(), recording.facts.kind.name());
                if let Some(twin) = profiles.insert(key, recording) {
                    return Err(format!(
                        "{} has two profiles of {}",
                        folder.display(),
                        twin.facts.name
                    )
                    .into());
                }
            }
            Ok(profiles)
        };
        let (mut old, mut suites) = (read(folders[0])?, Suites::default());
        for (key, new) in read(folders[1])? {
            let Some(mut earlier) = old.remove(&key) else {
                suites.added.push(new);
                continue;
            };
            make_comparable(&mut earlier, &new)
                .map_err(|cause| format!("cannot compare {}: {cause}", key.0))?;
            suites.pairs.push([earlier, new]);
        }
        progress::step("comparing");
        suites.removed.extend(old.into_values());
        judge(&compare_suites(&suites, fail_over, self.colour), fail_over)
    }
}
