//! Joins the options and the `STACKSPY` variables.

use std::path::PathBuf;

use stackspy_model::{Kind, View};
use stackspy_report::Format;
use stackspy_run::{Choices, Environment, Mode, Output};

use crate::output::{Outcome, warn};
use crate::recording_options::RecordingOptions;

/// The variables that would start a run of its own in a program that links stackspy.
pub const STARTING_VARIABLES: [&str; 6] = [
    "STACKSPY",
    "STACKSPY_SCOPE",
    "STACKSPY_OUTPUT",
    "STACKSPY_EVERY",
    "STACKSPY_SIGNAL",
    "STACKSPY_SERVE",
];

/// Each mode that needs no change to the program, with its kind of profile.
const MODES: [(Mode, Kind); 4] = [
    (Mode::Live, Kind::Live),
    (Mode::Alloc, Kind::Alloc),
    (Mode::Cpu, Kind::Cpu),
    (Mode::Wall, Kind::Wall),
];

/// What is recorded, and how it is shown.
#[derive(Clone)]
pub struct Settings {
    /// The kinds of profile, in the order of their reports.
    pub kinds: Vec<Kind>,
    /// The variables for the library, other than `STACKSPY` itself.
    pub variables: Vec<(String, String)>,
    pub environment: Environment,
    pub choices: Choices,
}

impl Settings {
    /// The options win over the variables. `usual` is recorded if neither names anything.
    pub fn new(options: &RecordingOptions, usual: Kind) -> Outcome<Self> {
        let RecordingOptions { sample_every, period, every, signal, serve, .. } = options;
        let given = [sample_every, period, every, signal, serve].into_iter().flatten();
        let inherited = std::env::vars_os()
            .map(|(name, value)| (name.display().to_string(), value.display().to_string()));
        let mut variables =
            Vec::from_iter(inherited.chain(given.map(|it| (it.name.to_owned(), it.value.clone()))));
        let (mut environment, _) =
            Environment::parse(variables.iter().map(|(name, value)| (name.into(), value.into())));
        variables.retain(|(name, _)| {
            name.starts_with("STACKSPY_")
                && !["STACKSPY_SCOPE", "STACKSPY_OUTPUT"].contains(&&**name)
        });

        let named = [options.live || options.holders, options.alloc, options.cpu, options.wall];
        environment.scans_heap =
            options.holders || (environment.scans_heap && !named.contains(&true));
        if environment.scans_heap && environment.sample_every.is_some() {
            return Err("--holders needs every block, so the heap cannot be sampled".into());
        }
        let is_wanted = |&(at, (mode, _)): &(usize, (Mode, Kind))| {
            if named.contains(&true) { named[at] } else { environment.has(mode) }
        };
        let mut kinds = Vec::from_iter(
            MODES.into_iter().enumerate().filter(is_wanted).map(|(_, (_, kind))| kind),
        );
        kinds.dedup_by(|later, first| later.is_memory() && first.is_memory());
        if kinds.is_empty() {
            kinds.push(usual);
        }
        if sample_every.is_some() && !kinds.iter().any(|kind| kind.is_memory()) {
            return Err("--sample-every has no effect without --alloc or --live".into());
        }
        if period.is_some() && !kinds.iter().any(|kind| kind.is_sampled()) && serve.is_none() {
            return Err("--period has no effect without --cpu or --wall".into());
        }
        environment.modes =
            MODES.into_iter().filter(|(_, kind)| kinds.contains(kind)).map(|it| it.0).collect();
        environment.scopes = None;

        let choices = options.shown.choices();
        let mut settings = Self { kinds, variables, environment, choices };
        if settings.choices.by_thread {
            settings.set("STACKSPY_BY_THREAD", "1");
        }
        let Choices { from, to, view, .. } = &settings.choices;
        if from.or(*to).is_some()
            || view.iter().any(|view| matches!(view, View::Timeline | View::Growth))
        {
            settings.set("STACKSPY_VIEW", "timeline");
        }
        Ok(settings)
    }

    /// Gives the library one more variable.
    pub fn set(&mut self, name: &str, value: &str) {
        self.variables.push((name.to_owned(), value.to_owned()));
    }

    /// Has the reports written to these files, unless there are none. It fails for a file or a choice
    /// that would be of no use, since a long run may follow.
    pub fn write_to(&mut self, files: &[PathBuf]) -> Outcome<()> {
        if !files.is_empty() {
            self.environment.outputs = files.to_vec();
        }
        let mut outputs = Vec::new();
        for path in &self.environment.outputs {
            let refusal = |cause: &str| format!("cannot write {}: {cause}", path.display());
            let format = Format::of(path).filter(|format| format.suits(self.kinds[0]));
            outputs.push(Output::Of(format.ok_or_else(|| {
                refusal("the name must end in one of .txt, .json, .folded, .pb.gz, .html, .svg")
            })?));
            let folder = path
                .parent()
                .filter(|it| !it.as_os_str().is_empty() && !it.to_string_lossy().contains('%'));
            if folder.is_some_and(|folder| !folder.is_dir()) {
                return Err(refusal("there is no such folder").into());
            }
        }
        outputs.extend(outputs.is_empty().then_some(Output::Of(Format::Text)));
        if self.choices.from.or(self.choices.to).is_some() && self.kinds == [Kind::Alloc] {
            return Err("--from and --to need a time axis, which --alloc has not".into());
        }
        Ok(self.choices.check_in_advance(&self.kinds, self.environment.scans_heap, &outputs)?)
    }
}

/// Says which of the variables are ignored.
pub fn complain_of_variables() {
    Environment::parse(std::env::vars_os()).1.iter().for_each(|complaint| warn(complaint));
}
