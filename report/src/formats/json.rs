//! The saved form. Its types are apart from the model's, so that the model can change and
//! a released version cannot. Each version only adds to the one before.

use std::io::{self, Write};
use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use stackspy_model::internals::{EntryInternals, MetricInternals, TagInternals};
use stackspy_model::labels::TotalsByLabels;
use stackspy_model::latencies::Latencies;
use stackspy_model::polls::Polls;
use stackspy_model::scan::Scan;
use stackspy_model::{
    Author, Build, CodeAddress, Column, Extent, Facts, FrameData, FrameId, Interner, Kind, Metric,
    ModuleInfo, NamingContext, Origin, OwnMemory, Recording, Resident, Sample, Sampling, Segment,
    SourceSection, StackTraceEntry, Tag, Ticker, Values, WaitKind,
};

use super::json_services::{Columns, Labels, Timeline};
use super::json_settings::Settings;
use super::read::limits::DEEPEST_STACK;
use super::time::{nanoseconds, unix_nanoseconds};

const FORMAT: &str = "stackspy-profile";
const VERSION: u32 = 3;

#[derive(Deserialize)]
struct Header {
    format: Option<serde_json::Value>,
    version: Option<serde_json::Value>,
}

#[derive(Serialize, Deserialize)]
struct File<Frames = Vec<Frame>, Stacks = Vec<Stack>> {
    format: String,
    version: u32,
    kind: Kind,
    name: String,
    extent: Extent,
    build: Option<Build>,
    started_unix_ns: Option<u64>,
    duration_ns: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    range_ns: Option<(u64, u64)>,
    frees: u64,
    sample_every: Option<u64>,
    sampling: Option<Clock>,
    #[serde(skip_serializing_if = "Option::is_none")]
    own_memory: Option<OwnMemory>,
    #[serde(skip_serializing_if = "Option::is_none")]
    resident: Option<Resident>,
    notes: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    iterations: Option<NonZeroU64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    naming: Option<NamingContext>,
    #[serde(skip_serializing_if = "Option::is_none")]
    default_metric: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    columns: Vec<Column>,
    #[serde(skip_serializing_if = "Option::is_none")]
    chosen_column: Option<usize>,
    settings: Settings,
    metrics: Vec<String>,
    threads: Vec<Arc<str>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    labels: Vec<Labels>,
    #[serde(skip_serializing_if = "Option::is_none")]
    timeline: Option<Timeline>,
    modules: Vec<Module>,
    frames: Frames,
    stacks: Stacks,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    scans: Vec<Scan>,
    #[serde(skip_serializing_if = "Option::is_none")]
    polls: Option<Polls>,
    #[serde(skip_serializing_if = "Option::is_none")]
    latencies: Option<Latencies>,
}

/// A list whose items are made one by one as it is written. A service may have little memory for a
/// second copy of its stacks.
struct Streamed<Items>(Items);

impl<Items: Iterator<Item: Serialize> + Clone> Serialize for Streamed<Items> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.clone())
    }
}

#[derive(Serialize, Deserialize)]
struct Clock {
    clock: Ticker,
    period_ns: u64,
    lost: u64,
}

#[derive(Serialize, Deserialize)]
struct Module {
    path: String,
    build_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    checksum: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    code: Option<Segment>,
}

#[derive(Serialize, Deserialize)]
struct Frame {
    name: String,
    origin: Origin,
    #[serde(skip_serializing_if = "Option::is_none")]
    section: Option<Section>,
    #[serde(skip_serializing_if = "Option::is_none")]
    whole_section: Option<Section>,
    #[serde(skip_serializing_if = "Option::is_none")]
    closure_line: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    inlined: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tier: Option<u8>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    tags: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    type_argument: Option<String>,
    /// The module's index, and the offset.
    #[serde(skip_serializing_if = "Option::is_none")]
    code: Option<(usize, u64)>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    dependency: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    users: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    serves_interpreter: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    makes: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Section {
    source: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    language: Option<String>,
    start: (u32, u32),
    end: (u32, u32),
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    internal: bool,
}

#[derive(Serialize, Deserialize)]
struct Stack {
    frames: Vec<FrameId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    exact_frames: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    thread: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    labels: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    wait: Option<WaitKind>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    kernel: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    oldest_ns: Option<NonZeroU64>,
    values: Vec<u64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    columns: Vec<u64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    history: Vec<(usize, Vec<u64>)>,
}

/// The metrics that are not zero throughout.
fn columns(recording: &Recording) -> Columns {
    let mut totals = recording.totals();
    let histories = recording.samples.iter().flat_map(|sample| &sample.history);
    histories.for_each(|(_, values)| totals += values);
    recording.steps().iter().for_each(|step| totals += &step.lighter_stacks);
    let metrics = Metric::NAMES.into_iter().map(|(_, metric)| metric);
    Columns(metrics.filter(|&metric| totals.get(metric) > 0).collect())
}

pub(super) fn write(recording: &Recording, out: &mut dyn Write) -> io::Result<()> {
    let (facts, columns) = (&recording.facts, columns(recording));
    let (mut modules, mut threads, mut labels) =
        (Interner::default(), Interner::default(), Interner::default());
    let of_steps = recording.steps().iter().map(|step| &step.label_totals);
    for key in [&recording.label_totals].into_iter().chain(of_steps).flat_map(|all| all.0.keys()) {
        labels.intern(key.clone());
    }
    for sample in &recording.samples {
        sample.thread.iter().for_each(|thread| _ = threads.intern(thread.clone()));
        if !sample.labels.is_empty() {
            labels.intern(sample.labels.clone().into());
        }
    }
    for code in recording.frames.iter().filter_map(|frame| frame.data().code.as_ref()) {
        modules.intern(code.module.clone());
    }
    let frame = |data: &FrameData| Frame {
        name: data.name.clone(),
        origin: data.origin,
        section: data.section.as_ref().map(Section::of),
        whole_section: data.whole_section.as_ref().map(Section::of),
        closure_line: data.closure_line,
        inlined: data.inlined,
        tier: data.tier,
        tags: data.tags.iter().map(Tag::to_string).collect(),
        type_argument: data.type_argument.clone(),
        code: data.code.as_ref().and_then(|code| Some((modules.find(&code.module)?, code.offset))),
        dependency: data.author == Author::Dependency,
        users: data.author == Author::User,
        serves_interpreter: data.serves_interpreter,
        makes: data.makes.clone(),
    };
    let frames = Streamed(recording.frames.iter().map(StackTraceEntry::data).map(frame));
    let stack = |sample: &Sample| Stack {
        frames: sample.stack.clone(),
        exact_frames: sample.exact_frames,
        thread: sample.thread.as_ref().and_then(|thread| threads.find(thread)),
        labels: labels.find(&sample.labels.clone().into()).filter(|_| !sample.labels.is_empty()),
        wait: sample.wait,
        kernel: sample.is_in_kernel,
        oldest_ns: NonZeroU64::new(sample.oldest_ns),
        values: columns.list(&sample.values),
        columns: (0..facts.columns.all.len()).map(|index| sample.values.column(index)).collect(),
        history: columns.lists(&sample.history),
    };
    let stacks = Streamed(recording.samples.iter().map(stack));
    let module = |module: &Arc<ModuleInfo>| Module {
        path: module.path.clone(),
        build_id: module.build_id.clone(),
        checksum: module.checksum,
        code: module.code,
    };
    let clock = |Sampling { ticker, period, lost }| Clock {
        clock: ticker,
        period_ns: nanoseconds(period),
        lost,
    };
    let file = File {
        format: FORMAT.to_owned(),
        version: VERSION,
        kind: facts.kind,
        name: facts.name.clone(),
        extent: facts.extent,
        build: facts.build,
        started_unix_ns: unix_nanoseconds(facts),
        duration_ns: nanoseconds(facts.duration),
        range_ns: facts.range.as_ref().map(|time| (nanoseconds(time.start), nanoseconds(time.end))),
        frees: facts.frees,
        sample_every: facts.sample_every,
        sampling: facts.sampling.map(clock),
        own_memory: facts.own_memory,
        resident: facts.resident,
        notes: facts.notes.clone(),
        iterations: facts.iterations,
        naming: facts.naming.clone(),
        default_metric: facts.default_metric.map(|metric| metric.name().to_owned()),
        columns: facts.columns.all.clone(),
        chosen_column: facts.columns.shown().map(|_| facts.columns.chosen),
        settings: Settings::of(&recording.selection, &recording.presentation),
        metrics: columns.0.iter().map(|metric| metric.name().to_owned()).collect(),
        threads: threads.values().to_vec(),
        labels: labels
            .values()
            .iter()
            .map(|key| Labels::of(key, recording.label_totals.0.get(key)))
            .collect(),
        timeline: recording
            .timeline
            .as_ref()
            .map(|timeline| Timeline::of(timeline, &columns, &labels)),
        modules: modules.values().iter().map(module).collect(),
        frames,
        stacks,
        scans: recording.scans.clone(),
        polls: recording.polls.clone(),
        latencies: Some(recording.latencies.clone()).filter(|it| !it.classes.is_empty()),
    };
    serde_json::to_writer(&mut *out, &file)?;
    writeln!(out)
}

fn explain(error: serde_json::Error) -> String {
    let problem = if error.is_eof() { "it is cut short" } else { "it is damaged" };
    format!("{problem}: {error}")
}

pub(super) fn read(text: &str) -> Result<Recording, String> {
    let header: Header = serde_json::from_str(text).map_err(explain)?;
    if header.format.is_none_or(|format| format != FORMAT) {
        return Err("it is JSON, but no stackspy profile".to_owned());
    }
    match header.version.and_then(|version| version.as_u64()) {
        Some(1..=3) => serde_json::from_str::<File>(text).map_err(explain)?.into_recording(),
        Some(newer @ 4..) => Err(format!(
            "it has version {newer}, and this stackspy reads 1 to {VERSION}; use a newer one"
        )),
        _ => Err("it has no valid version".to_owned()),
    }
}

fn item<T: Clone>(list: &[T], index: usize, what: &str) -> Result<T, String> {
    list.get(index).cloned().ok_or_else(|| format!("it is damaged: there is no {what} {index}"))
}

impl Section {
    fn of(section: &SourceSection) -> Self {
        Self {
            source: section.source().to_owned(),
            language: section.language().map(str::to_owned),
            start: (section.line(), section.column().unwrap_or(0)),
            end: (section.end_line(), section.end_column().unwrap_or(0)),
            internal: section.is_internal(),
        }
    }

    fn into_model(self) -> SourceSection {
        let Self { source, language, start, end, internal } = self;
        let section = SourceSection::new(source, start.0).with_column(start.1);
        let section = section.with_end(end.0, end.1).with_internal(internal);
        match language {
            Some(language) => section.with_language(language),
            None => section,
        }
    }
}

impl Frame {
    fn into_entry(self, modules: &[Arc<ModuleInfo>]) -> Result<StackTraceEntry, String> {
        let code = self.code.map(|(at, offset)| {
            item(modules, at, "module").map(|module| CodeAddress { module, offset })
        });
        let Self { name, closure_line, origin, inlined, tier, type_argument, .. } = self;
        let tags = self.tags.into_iter().map(Tag::named).collect();
        Ok(StackTraceEntry::from_data(FrameData {
            name,
            section: self.section.map(Section::into_model),
            whole_section: self.whole_section.map(Section::into_model),
            closure_line,
            origin,
            inlined,
            tier,
            tags,
            type_argument,
            code: code.transpose()?,
            author: match (self.dependency, self.users) {
                (true, _) => Author::Dependency,
                (_, true) => Author::User,
                _ => Author::Unknown,
            },
            serves_interpreter: self.serves_interpreter,
            makes: self.makes,
        }))
    }
}

impl File {
    fn into_recording(self) -> Result<Recording, String> {
        let metric = |name: &String| {
            Metric::named(name).ok_or_else(|| format!("it has the unknown metric {name}"))
        };
        let columns = Columns(self.metrics.iter().map(metric).collect::<Result<_, _>>()?);
        let (sets, totals): (Vec<_>, Vec<_>) =
            self.labels.into_iter().map(Labels::into_model).unzip();
        let timeline =
            self.timeline.map(|timeline| timeline.into_model(&columns, &sets)).transpose()?;
        let steps = timeline.as_ref().map_or(0, |timeline| timeline.steps.len());
        let module = |Module { path, build_id, checksum, code }| {
            Arc::new(ModuleInfo { path, build_id, checksum, code })
        };
        let modules: Vec<_> = self.modules.into_iter().map(module).collect();
        let frames: Vec<_> = self
            .frames
            .into_iter()
            .map(|frame| frame.into_entry(&modules))
            .collect::<Result<_, _>>()?;
        let sample = |saved: Stack| {
            let Stack {
                frames: stack, exact_frames, thread, labels, wait, values, history, ..
            } = saved;
            if stack.len() > DEEPEST_STACK {
                return Err(format!(
                    "a stack has {} frames, and the limit is {DEEPEST_STACK}",
                    stack.len()
                ));
            }
            stack.iter().max().map(|&id| item(&frames, id as usize, "frame")).transpose()?;
            let thread = thread.map(|at| item(&self.threads, at, "thread")).transpose()?;
            let labels = labels.map(|at| item(&sets, at, "set of labels")).transpose()?;
            let (mut values, history) = (columns.values(values)?, columns.history(history, steps)?);
            values += &Values::of_columns(saved.columns);
            let labels = labels.unwrap_or_default().labels;
            Ok(Sample {
                stack,
                exact_frames,
                thread,
                labels,
                wait,
                is_in_kernel: saved.kernel,
                oldest_ns: saved.oldest_ns.map_or(0, NonZeroU64::get),
                values,
                history,
            })
        };
        let samples = self.stacks.into_iter().map(sample).collect::<Result<_, _>>()?;
        let sampling = |Clock { clock, period_ns, lost }| Sampling {
            ticker: clock,
            period: Duration::from_nanos(period_ns),
            lost,
        };
        let chosen = self.chosen_column.unwrap_or(0);
        if self.kind == Kind::Pprof {
            item(&self.columns, chosen, "column")?;
        }
        let facts = Facts {
            default_metric: self.default_metric.as_ref().map(metric).transpose()?,
            columns: stackspy_model::Columns { all: self.columns, chosen },
            kind: self.kind,
            name: self.name,
            extent: self.extent,
            build: self.build,
            started: self
                .started_unix_ns
                .map(|time| SystemTime::UNIX_EPOCH + Duration::from_nanos(time)),
            duration: Duration::from_nanos(self.duration_ns),
            range: self
                .range_ns
                .map(|(start, end)| Duration::from_nanos(start)..Duration::from_nanos(end)),
            frees: self.frees,
            sample_every: self.sample_every,
            sampling: self.sampling.map(sampling),
            own_memory: self.own_memory,
            resident: self.resident,
            notes: self.notes,
            iterations: self.iterations,
            naming: self.naming,
        };
        let (selection, presentation) = self.settings.into_parts()?;
        let known = sets.into_iter().zip(totals).filter_map(|(key, totals)| Some((key, totals?)));
        let label_totals = TotalsByLabels(known.collect());
        let scans = self.scans;
        if !scans.iter().all(|scan| scan.is_sound(frames.len())) {
            return Err("it is damaged: the holders of a scan make no tree".to_owned());
        }
        let latencies = self.latencies.unwrap_or_default();
        if !latencies.is_sound() {
            return Err("it is damaged: a wait of its latencies has no stack".to_owned());
        }
        let mut recording = Recording {
            facts,
            frames,
            samples,
            timeline,
            label_totals,
            scans,
            polls: self.polls,
            latencies,
            selection,
            presentation,
        };
        if let Some(id) = recording.other_stacks_mut().flatten().map(|id| *id).max() {
            item(&recording.frames, id as usize, "frame")?;
        }
        Ok(recording)
    }
}
