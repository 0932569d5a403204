//! Refuses a choice that would have no effect on a profile, or on any of its outputs.

use stackspy_model::internals::ViewInternals;
use stackspy_model::polls::Polls;
use stackspy_model::scan::Scan;
use stackspy_model::timeline::{Step, Timeline};
use stackspy_model::{Build, Extent, Facts, Kind, Recording, Resident, Sample, View, WaitKind};
use stackspy_report::{Format, text};

use super::Choices;
use crate::variables::Environment;

/// What is made of a recording.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Output {
    /// A report or a file.
    Of(Format),
    /// The text of a comparison.
    Difference,
}

const TEXT: Output = Output::Of(Format::Text);
const FOLDED: Output = Output::Of(Format::Folded);
const SVG: Output = Output::Of(Format::Svg);
const PPROF: Output = Output::Of(Format::Pprof);
const PAGE: Output = Output::Of(Format::Html);
const DIFFERENCE: Output = Output::Difference;
/// The outputs that have stacks. JSON is in no list, since it saves every choice for later.
const WITH_STACKS: &[Output] = &[TEXT, FOLDED, SVG, PPROF, PAGE, DIFFERENCE];
const WITH_PARTS: &[Output] = &[TEXT, FOLDED, SVG, PAGE, DIFFERENCE];

fn outputs_with(view: View) -> &'static [Output] {
    match view {
        View::Guest | View::Native | View::Holders | View::Lost | View::Awaits => WITH_STACKS,
        View::Polls | View::Tasks => &[TEXT, PAGE],
        View::Types | View::Lifetimes | View::Resident | View::Capacity => &[TEXT, PAGE],
        View::Sites | View::Contexts | View::Histogram => &[TEXT, PAGE, DIFFERENCE],
        View::CallTree | View::Tiers | View::Timeline | View::Growth | View::Blocked => {
            &[TEXT, PAGE]
        }
        _ => &[TEXT],
    }
}

fn name_of(view: View) -> &'static str {
    View::NAMES.iter().find(|(_, named)| *named == view).map_or("", |(name, _)| name)
}

impl Choices {
    /// Fails unless each choice has an effect on some output. The recordings must have been through
    /// [`apply`](Self::apply): there is one, or the two of a comparison.
    pub fn check(&self, recordings: &[&Recording], outputs: &[Output]) -> Result<(), String> {
        self.check_effects(recordings[0], outputs)?;
        self.check_labels(recordings)?;
        recordings.iter().try_for_each(|recording| self.check_kind(recording))
    }

    /// Like [`check`](Self::check), before anything is recorded. It fails unless each choice can have
    /// an effect on a profile of some of these kinds.
    pub fn check_in_advance(
        &self,
        kinds: &[Kind],
        scans_heap: bool,
        outputs: &[Output],
    ) -> Result<(), String> {
        let Self { context_size, metric, view, focus, .. } = self.clone();
        let for_all = Self {
            context_size: None,
            metric: None,
            view: Vec::new(),
            focus: Vec::new(),
            ..self.clone()
        };
        // Each of these may be meant for one instrument only.
        let mut singles = vec![
            for_all,
            Self { metric, ..Self::default() },
            Self { context_size, ..Self::default() },
        ];
        singles.extend(view.iter().map(|&view| Self { view: vec![view], ..Self::default() }));
        singles.push(Self { focus, context_size, view, ..Self::default() });
        for (at, choices) in singles.iter().enumerate() {
            let check = |&kind: &Kind| {
                let recording =
                    choices.apply(stand_in(kind, scans_heap), &Environment::default())?;
                choices.check_effects(&recording, outputs)?;
                // The last set holds the others' choices only since the focus depends on them.
                if at + 1 < singles.len() { choices.check_kind(&recording) } else { Ok(()) }
            };
            kinds
                .iter()
                .map(check)
                .reduce(|first, next| first.or_else(|cause| next.or(Err(cause))))
                .transpose()?;
        }
        Ok(())
    }

    fn check_effects(&self, recording: &Recording, outputs: &[Output]) -> Result<(), String> {
        for (option, effective) in self.effects(recording) {
            let has_effect =
                |output: &Output| *output == Output::Of(Format::Json) || effective.contains(output);
            if !outputs.iter().any(has_effect) {
                let is_of_contexts = option == "focus" && recording.facts.kind.is_memory();
                let hint = if is_of_contexts {
                    ". It needs --view contexts, or --context-size for other stacks"
                } else {
                    ""
                };
                return Err(format!("--{option} has no effect on {}{hint}", describe(outputs)));
            }
        }
        Ok(())
    }

    /// Each option that was given, with the outputs that it has an effect on.
    fn effects(&self, recording: &Recording) -> Vec<(String, &'static [Output])> {
        let is_in_pprof = stackspy_report::has_sample_type(&recording.facts, recording.metric());
        let weighed: &[Output] =
            if is_in_pprof { WITH_STACKS } else { &[TEXT, FOLDED, SVG, PAGE, DIFFERENCE] };
        let [with_size, with_focus] = outputs_with_contexts(recording);
        let options: [(&str, bool, &[Output]); 10] = [
            ("context-size", self.context_size.is_some(), with_size),
            ("exclude", !self.exclude.is_empty(), WITH_STACKS),
            ("focus", !self.focus.is_empty(), with_focus),
            ("mine", self.mine, WITH_STACKS),
            ("limit", self.limit.is_some(), &[TEXT, DIFFERENCE]),
            ("metric", self.metric.is_some(), weighed),
            ("by-thread", self.by_thread, WITH_PARTS),
            ("by-label", self.by_label.is_some(), WITH_PARTS),
            ("no-source", self.no_source, &[PAGE]),
            ("iterations", self.iterations.is_some(), &[TEXT, PAGE, DIFFERENCE]),
        ];
        let given = options.into_iter().filter(|&(_, is_given, _)| is_given);
        let views =
            self.view.iter().map(|&view| (format!("view {}", name_of(view)), outputs_with(view)));
        given.map(|(name, _, outputs)| (name.to_owned(), outputs)).chain(views).collect()
    }

    fn check_labels(&self, recordings: &[&Recording]) -> Result<(), String> {
        let is_empty = |it: &&Recording| it.samples.is_empty() && it.label_totals.0.is_empty();
        if let Some(empty) =
            recordings.iter().copied().find(is_empty).filter(|_| !self.label.is_empty())
        {
            return Err(format!("there is nothing in {}", empty.facts.name));
        }
        match &self.by_label {
            Some(key) if !recordings.iter().any(|it| it.label_keys().contains(key.trim())) => {
                Err(text::describe_absent_label(recordings[0], key))
            }
            _ => Ok(()),
        }
    }

    fn check_kind(&self, recording: &Recording) -> Result<(), String> {
        let kind = recording.facts.kind;
        let has_threads = || recording.samples.iter().any(|sample| sample.thread.is_some());
        let unsuited = [
            ("context-size", self.context_size.is_some() && !kind.is_memory()),
            ("focus", !self.focus.is_empty() && kind == Kind::Trace),
            ("mine", self.mine && kind == Kind::Trace),
        ];
        if let Some((option, _)) = unsuited.into_iter().find(|&(_, is_unsuited)| is_unsuited) {
            return Err(format!("--{option} has no effect on a profile of kind {}", kind.name()));
        }
        if self.by_thread && !recording.samples.is_empty() && !has_threads() {
            return Err(
                "the profile does not tell threads apart. Record it with STACKSPY_BY_THREAD=1"
                    .to_owned(),
            );
        }
        if let Some(need) = self.view.iter().find_map(|&view| text::unmet_need(view, recording)) {
            return Err(need.to_owned());
        }
        Ok(())
    }
}

/// A recording that has all that a process's of this kind can have.
fn stand_in(kind: Kind, scans_heap: bool) -> Recording {
    let wait = (kind == Kind::Wall).then_some(WaitKind::Other);
    let has_axis = kind == Kind::Live || kind.is_time();
    Recording {
        facts: Facts {
            kind,
            extent: Extent::Process,
            build: Some(Build::Unknown),
            resident: (kind == Kind::Live).then(Resident::default),
            ..Facts::default()
        },
        samples: vec![Sample { thread: Some("".into()), wait, ..Sample::default() }],
        timeline: has_axis.then(|| Timeline { steps: vec![Step::default()], peak_at: None }),
        scans: Vec::from_iter((kind == Kind::Live && scans_heap).then(Scan::default)),
        polls: kind.is_time().then(Polls::default),
        ..Recording::default()
    }
}

/// The outputs that a context's size has an effect on, and those that the focus has. The focus of
/// allocations only tells which frames count toward that size.
fn outputs_with_contexts(recording: &Recording) -> [&'static [Output]; 2] {
    const FILES: &[Output] = &[FOLDED, SVG, PPROF, PAGE];
    let has_size = recording.selection.context_size.is_some();
    match text::main_view(recording) {
        _ if !recording.facts.kind.is_memory() => [WITH_STACKS; 2],
        View::Contexts if !has_size => [WITH_STACKS, &[TEXT, PAGE, DIFFERENCE]],
        _ if !has_size => [WITH_STACKS, &[]],
        View::Timeline => [FILES; 2],
        View::Sites | View::Growth => [WITH_STACKS, FILES],
        _ => [WITH_STACKS; 2],
    }
}

fn describe(outputs: &[Output]) -> String {
    let describe = |output: &Output| match *output {
        TEXT => "a text report".to_owned(),
        Output::Of(format) => format!("a {} file", format.extension()),
        Output::Difference => "a comparison".to_owned(),
    };
    Vec::from_iter(outputs.iter().map(describe)).join(" or ")
}
