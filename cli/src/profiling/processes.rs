//! Keeps what each process has handed over, and adds that up.
//!
//! A build may start thousands of processes. So only the heaviest of those that have ended stay apart,
//! and the others are summed by program.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use stackspy_model::labels::{LabelSet, PROCESS, PROGRAM};
use stackspy_model::scan::Moment;
use stackspy_model::{Build, Facts, Kind, Metric, Recording, Resident, Sample, Values};
use stackspy_report::text::Number;
use stackspy_report::{Merger, side_by_side};
use stackspy_run::Occasion;
use stackspy_run::handover::Image;

use super::executable::{Executable, Heap};

/// How many of the processes that have ended get a row of their own.
const MOST_APART: usize = 6;
const PEAK: [Metric; 2] = [Metric::PeakBytes, Metric::PeakBlocks];

/// One program in one process.
struct Process {
    id: u32,
    image: Image,
    executable: Option<Arc<Executable>>,
    /// The latest recordings, without names.
    recordings: Vec<Recording>,
    /// Why those were made; `None` before the first.
    occasion: Option<Occasion>,
}

impl Process {
    fn heaps_objection(&self) -> Option<String> {
        let objection = self.executable.as_ref()?.heap.objection()?;
        Some(format!("cannot see the heap of {}: {objection}", self.image.name))
    }

    /// What ranks processes: the bytes of a heap, else the time.
    fn weight(&self) -> Vec<u64> {
        let totals = Vec::from_iter(self.recordings.iter().map(Recording::totals));
        let metrics = [Metric::PeakBytes, Metric::Bytes, Metric::Nanoseconds];
        metrics.map(|metric| totals.iter().map(|it| it.get(metric)).sum()).to_vec()
    }
}

/// The sum of some processes of one program, in one kind of profile.
struct Group {
    count: u64,
    /// All but the peaks, which would add up to memory that was never in use at once.
    sums: Merger,
    /// The peak of the process with the highest.
    peak: Recording,
}

impl Group {
    fn new(recording: Recording) -> Self {
        let (sums, peak) = Self::split(recording);
        Self { count: 1, sums: Merger::new(sums), peak }
    }

    fn split(mut recording: Recording) -> (Recording, Recording) {
        let at_peak = |sample: &Sample| {
            let values = Values::from_iter(PEAK.map(|metric| (metric, sample.values.get(metric))));
            (!values.is_zero()).then(|| Sample { values, history: Vec::new(), ..sample.clone() })
        };
        let mut peak =
            recording.with_samples(recording.samples.iter().filter_map(at_peak).collect());
        peak.facts = Facts { frees: 0, sampling: None, ..peak.facts };
        peak.scans = recording.scans.extract_if(.., |scan| scan.moment == Moment::Peak).collect();
        // Nor did the processes have their resident memory at once.
        recording.facts.resident = Some(Resident { knows_all_blocks: true, ..Resident::default() });
        recording
            .samples
            .iter_mut()
            .for_each(|sample| sample.values = sample.values.without(&PEAK));
        (recording, peak)
    }

    fn add(&mut self, recording: Recording) -> Result<(), String> {
        let (sums, peak) = Self::split(recording);
        if peak.totals().get(Metric::PeakBytes) > self.peak.totals().get(Metric::PeakBytes) {
            self.peak = peak;
        }
        self.count += 1;
        self.sums.add(sums)
    }

    fn recording(&self) -> Result<Recording, String> {
        let mut sums = self.sums.clone();
        sums.add(self.peak.clone())?;
        let mut recording = sums.finish();
        recording.facts.duration = self.peak.facts.duration;
        Ok(recording)
    }
}

/// All processes of one run.
#[derive(Default)]
pub struct Processes {
    /// The name of the first program.
    name: Option<String>,
    /// The process that has last handed over recordings.
    last_reporter: u32,
    running: Vec<Process>,
    ended: Vec<Process>,
    /// The light processes, by their program and their kind of profile.
    groups: BTreeMap<(String, &'static str), Group>,
    /// The executables that have started, by path. A forked child has its parent's.
    executables: BTreeMap<String, Option<Arc<Executable>>>,
    /// What the reports lack.
    gaps: BTreeSet<String>,
}

impl Processes {
    /// Notes that a process has begun to run a program, in the place of any other.
    pub fn start(&mut self, id: u32, image: Image, executable: Option<Arc<Executable>>) {
        if let Some(at) = self.running.iter().position(|it| it.id == id) {
            self.end(at);
        }
        self.name.get_or_insert_with(|| image.name.clone());
        self.executables.insert(image.path.clone(), executable.clone());
        self.running.push(Process {
            id,
            image,
            executable,
            recordings: Vec::new(),
            occasion: None,
        });
    }

    /// Notes that an executable has loaded the library. Reading it for `start` may take a while.
    pub fn expect(&mut self, image: &Image) {
        self.executables.entry(image.path.clone()).or_default();
    }

    /// Whether any process has started the executable that the kernel tells this path for.
    pub fn has_started(&self, path: &Path) -> bool {
        let path = path.to_string_lossy();
        [&path, path.trim_end_matches(" (deleted)")]
            .iter()
            .any(|it| self.executables.contains_key(*it))
    }

    /// Whether any program that has started has a name that the kernel would cut to this one.
    pub fn has_name(&self, cut: &str) -> bool {
        self.all().any(|process| process.image.name.starts_with(cut))
    }

    /// Whether no program has loaded the library.
    pub fn is_empty(&self) -> bool {
        self.name.is_none()
    }

    /// Takes a process's latest recordings.
    pub fn receive(
        &mut self,
        id: u32,
        image: Image,
        mut recordings: Vec<Recording>,
        occasion: Occasion,
    ) {
        let is_it = |it: &Process| it.id == id && it.image == image;
        if self.ended.iter().any(is_it) {
            return;
        }
        let at = self.running.iter().position(is_it).unwrap_or_else(|| {
            let executable = self.executables.get(&image.path).cloned().flatten();
            self.start(id, image.clone(), executable);
            self.running.len() - 1
        });
        self.last_reporter = id;
        let process = &mut self.running[at];
        for recording in &mut recordings {
            recording.facts.build = Some(Build::Unknown);
            (recording.selection, recording.presentation) = Default::default();
            if let Some(heap) = process
                .executable
                .as_ref()
                .map(|it| &it.heap)
                .filter(|_| recording.facts.kind.is_memory())
            {
                heap.examine(recording, &image.path);
                if let Heap::ThroughSlots { notes, .. } = heap {
                    recording.facts.notes.extend(notes.iter().cloned());
                }
            }
        }
        (process.recordings, process.occasion) = (recordings, Some(occasion));
        if occasion == Occasion::End {
            self.end(at);
        }
    }

    fn end(&mut self, at: usize) {
        self.ended.push(self.running.remove(at));
        if self.ended.len() <= MOST_APART {
            return;
        }
        let lightest = (0..self.ended.len()).min_by_key(|&at| self.ended[at].weight()).unwrap_or(0);
        let process = self.ended.remove(lightest);
        let objection = process.heaps_objection();
        for recording in process.recordings {
            let key = (process.image.name.clone(), recording.facts.kind.name());
            match self.groups.get_mut(&key) {
                _ if recording.facts.kind.is_memory() && objection.is_some() => {
                    self.gaps.extend(objection.clone())
                }
                Some(group) => self.gaps.extend(group.add(recording).err()),
                None => _ = self.groups.insert(key, Group::new(recording)),
            }
        }
    }

    /// The name of the process's program, if the last that was heard of any process is that this one
    /// was about to call `exec` or `daemon`.
    pub fn name_if_left_last(&self, id: u32) -> Option<String> {
        let process =
            self.running.iter().find(|it| it.id == id && it.occasion == Some(Occasion::Exec))?;
        (self.last_reporter == id).then(|| process.image.name.clone())
    }

    /// Forgets what a process did before its last `exec`, unless it has such a profile of the program
    /// that came then. A launcher's small heap would be taken for that program's.
    pub fn forget_launchers(&mut self, id: u32, kind: Kind) {
        let has_profile = |it: &Process| {
            it.recordings.iter().any(|it| it.facts.kind == kind)
                && !(kind.is_memory() && it.heaps_objection().is_some())
        };
        let is_launcher = |it: &Process| it.id == id && it.occasion == Some(Occasion::Exec);
        if !self.all().any(|it| it.id == id && !is_launcher(it) && has_profile(it)) {
            for launcher in
                self.ended.iter_mut().chain(&mut self.running).filter(|it| is_launcher(it))
            {
                launcher.recordings.retain(|it| it.facts.kind != kind);
            }
        }
    }

    /// Notes something that the reports lack, and says whether it is new.
    pub fn note_gap(&mut self, text: String) -> bool {
        self.gaps.insert(text)
    }

    /// All that the reports lack.
    pub fn gaps(&self) -> BTreeSet<String> {
        let has_heap = |it: &&Process| it.recordings.iter().any(|it| it.facts.kind.is_memory());
        let objections = self.all().filter(has_heap).filter_map(Process::heaps_objection);
        self.gaps.iter().cloned().chain(objections).collect()
    }

    /// The processes that have not made a last report: each one's id and name, and whether it has made
    /// an earlier one.
    pub fn unfinished(&self) -> Vec<(u32, String, bool)> {
        let unfinished = self.running.iter().filter(|it| it.occasion != Some(Occasion::Exec));
        unfinished.map(|it| (it.id, it.image.name.clone(), it.occasion.is_some())).collect()
    }

    fn all(&self) -> impl Iterator<Item = &Process> {
        self.ended.iter().chain(&self.running)
    }

    /// The profile of all processes, without names; `None` if none has one of this kind.
    pub fn profile(&self, kind: Kind) -> Result<Option<Recording>, String> {
        let mut parts = Vec::new();
        for process in self.all().filter(|it| !kind.is_memory() || it.heaps_objection().is_none()) {
            let recording = process.recordings.iter().find(|it| it.facts.kind == kind);
            parts.extend(
                recording.map(|it| Part::of_process(process.id, &process.image, it.clone())),
            );
        }
        for ((program, _), group) in self.groups.iter().filter(|((_, its), _)| *its == kind.name())
        {
            let title = format!("{program} × {}", Number::Count(group.count));
            parts.push(Part { program: program.clone(), title, recording: group.recording()? });
        }
        let Some(mut profile) = join(parts)? else { return Ok(None) };
        if profile.label_keys().contains(PROCESS) {
            profile.facts.name = self.name.clone().unwrap_or_default();
        }
        profile.facts.notes.extend(self.gaps().into_iter().map(|gap| gap + "."));
        Ok(Some(profile))
    }
}

/// One row of the table of processes.
pub struct Part {
    program: String,
    title: String,
    recording: Recording,
}

impl Part {
    pub fn of_process(id: u32, image: &Image, recording: Recording) -> Self {
        Self { program: image.name.clone(), title: format!("{} ({id})", image.name), recording }
    }
}

/// One recording of all parts. If there are several, each has labels of its own.
pub fn join(mut parts: Vec<Part>) -> Result<Option<Recording>, String> {
    if parts.iter().any(|part| !part.recording.samples.is_empty()) {
        parts.retain(|part| !part.recording.samples.is_empty());
    }
    let Some(name) = parts.first().map(|part| part.program.clone()) else { return Ok(None) };
    let mut whole = if parts.len() == 1 {
        parts.remove(0).recording
    } else {
        let labelled = |Part { program, title, mut recording }| {
            let labels =
                LabelSet::from_iter([(PROGRAM.to_owned(), program), (PROCESS.to_owned(), title)]);
            recording.samples.iter_mut().for_each(|sample| sample.labels = labels.clone());
            recording
        };
        side_by_side(parts.into_iter().map(labelled).collect())?
    };
    whole.facts.name = name;
    Ok(Some(whole))
}
