//! Prints the profiles of all tests as a table, and saves them.

use std::collections::HashSet;
use std::path::Path;
use std::process::ExitStatus;

use stackspy_model::{Extent, Limit, Recording};
use stackspy_report::{FileError, FileErrorInternals, Format, load, text, write_whole};
use stackspy_run::Choices;

use super::job::Job;
use crate::folders::profiles_in;
use crate::output::{Outcome, print, wants_colour, warn};
use crate::profiling::settings::Settings;
use crate::progress;

/// The rows of the table, unless a limit is asked for.
const USUAL_ROWS: Limit = Limit::AtMost(20);

pub fn deliver(
    job: &Job,
    settings: &Settings,
    folder: Option<&Path>,
    status: ExitStatus,
) -> Outcome<()> {
    progress::step("making the tables");
    let loaded =
        profiles_in(&job.folder)?.into_iter().map(|path| load(&path).map(|it| it.recording));
    let mut recordings = loaded.collect::<Result<Vec<_>, _>>()?;
    recordings.sort_by(|a, b| a.facts.name.cmp(&b.facts.name));
    if recordings.is_empty() && !status.success() {
        return Ok(());
    }
    if recordings.is_empty() {
        warn(&format!("no {} has run under the profiler", job.task.name()));
    }
    // The files get no choices, so that those of two runs compare alike.
    let saved = folder.map(|folder| save(&recordings, folder).map(|()| (recordings.len(), folder)));
    print_tables(recordings, settings)?;
    if let Some((count, folder)) = saved.transpose()? {
        warn(&format!(
            "wrote {} to {}",
            text::Number::counted(count as u64, "profile"),
            folder.display()
        ));
    }
    Ok(())
}

fn print_tables(recordings: Vec<Recording>, settings: &Settings) -> Outcome<()> {
    let Settings { choices, environment, kinds, .. } = settings;
    let mut recordings = choices.apply_to_each(recordings, environment)?;
    recordings.iter_mut().for_each(|it| _ = it.presentation.limit.get_or_insert(USUAL_ROWS));
    // Any other choice is about a test's own report.
    let Choices { limit, mine, ref metric, ref exclude, .. } = *choices;
    let for_table = Choices {
        limit,
        mine,
        metric: metric.clone(),
        exclude: exclude.clone(),
        ..Choices::default()
    };
    let colour = wants_colour(environment);
    for &kind in kinds {
        let (table, shown) = text::render_suite(
            &Vec::from_iter(recordings.iter().filter(|it| it.facts.kind == kind)),
            colour,
        );
        print(&format!("{table}\n"))?;
        for recording in shown.into_iter().filter(|_| *choices != for_table) {
            print(&(text::render(recording, colour) + "\n"))?;
        }
    }
    Ok(())
}

/// Replaces the profiles of tests that the folder has. Its other files stay.
fn save(recordings: &[Recording], folder: &Path) -> Outcome<()> {
    std::fs::create_dir_all(folder).map_err(|cause| FileError::writing(folder, cause))?;
    let is_of_test =
        |path: &Path| load(path).is_ok_and(|it| it.recording.facts.extent == Extent::Test);
    let (earlier, others): (Vec<_>, Vec<_>) =
        profiles_in(folder)?.into_iter().partition(|it| is_of_test(it));
    // Some file systems ignore the case of names.
    let key = |path: &Path| path.to_string_lossy().to_lowercase();
    let (mut taken, mut written) =
        (HashSet::<String>::from_iter(others.iter().map(|it| key(it))), HashSet::new());
    for recording in recordings {
        let (stem, kind) = (file_stem(&recording.facts.name), recording.facts.kind.name());
        let numbers = [String::new()].into_iter().chain((2..).map(|number| format!(".{number}")));
        let mut paths = numbers.map(|number| folder.join(format!("{stem}{number}.{kind}.json")));
        if let Some(path) = paths.find(|path| taken.insert(key(path))) {
            write_whole(&path, |out| Format::Json.write(recording, out))?;
            written.insert(path);
        }
    }
    for path in earlier.iter().filter(|&path| !written.contains(path)) {
        std::fs::remove_file(path).map_err(|cause| FileError::writing(path, cause))?;
    }
    Ok(())
}

/// A test's name as every file system and every store of a CI's artifacts takes it.
fn file_stem(name: &str) -> String {
    const LONGEST: usize = 200;
    let safe = |c: char| if c.is_ascii_alphanumeric() || "-_.".contains(c) { c } else { '_' };
    name.replace("::", ".").replace('/', ".").chars().map(safe).take(LONGEST).collect()
}
