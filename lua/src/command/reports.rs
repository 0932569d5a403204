//! The instruments that the command line asks for, and their reports.

use std::cell::Cell;
use std::path::{Path, PathBuf};

use stackspy::probe::Engine;
use stackspy::{
    AllocSpy, CpuSampler, CpuTracer, FileError, Limit, Profile, RepetitionRecorder, SourceFilter,
    Tag, View,
};

use crate::Arguments;

pub struct Instruments {
    name: String,
    cpu: bool,
    alloc: bool,
    trace: bool,
    coverage: bool,
    output: Option<PathBuf>,
    recorder: Option<RepetitionRecorder>,
    running: Cell<(Option<CpuSampler>, Option<AllocSpy>)>,
}

impl Instruments {
    pub fn new(arguments: &Arguments) -> Self {
        let Arguments { cpu, alloc, trace, coverage, repeat, .. } = *arguments;
        let name = arguments.command[0].to_string_lossy().into_owned();
        let recorder =
            repeat.map(|count| RepetitionRecorder::new(&name, Engine::global(), count as usize));
        let cpu = cpu || !(alloc || trace || coverage || repeat.is_some());
        Self {
            name,
            cpu,
            alloc,
            trace,
            coverage,
            output: arguments.output.clone(),
            recorder,
            running: Cell::default(),
        }
    }

    pub fn wants_stacks(&self) -> bool {
        self.cpu || self.alloc
    }

    pub fn start(&self) -> Result<(), String> {
        let tracer = CpuTracer::find(Engine::global());
        if (self.trace || self.coverage) && !tracer.is_collecting() {
            let filter = SourceFilter::new().tag(Tag::ROOT);
            let filter = if self.coverage { filter.tag(Tag::STATEMENT) } else { filter };
            tracer.set_filter(filter).map_err(|error| error.to_string())?;
            tracer.set_collecting(true);
        }
        // The command's own Rust frames would tell a Lua programmer nothing.
        let sampler = CpuSampler::builder().name(&self.name).all_threads(false).view(View::Guest);
        let sampler =
            self.cpu.then(|| sampler.start()).transpose().map_err(|error| error.to_string())?;
        let spy = AllocSpy::builder().name(&self.name).view(View::Guest).view(View::Sites);
        let spy = if self.output.is_some() { spy.context_size(Limit::All) } else { spy };
        let spy = self.alloc.then(|| spy.start()).transpose().map_err(|error| error.to_string())?;
        self.running.set((sampler, spy));
        Ok(())
    }

    pub fn repeat<T>(&self, run: impl FnOnce() -> T) -> T {
        match &self.recorder {
            Some(recorder) => recorder.record(run),
            None => run(),
        }
    }

    /// Ends the instruments and reports. Says whether every file was written.
    pub fn report(&self) -> bool {
        let (sampler, spy) = self.running.take();
        let (allocations, samples) =
            (spy.and_then(AllocSpy::close), sampler.map(CpuSampler::close));
        let tracer = CpuTracer::find(Engine::global());
        tracer.set_collecting(false);
        // SAFETY: Flushes all C streams, so that the script's output comes before the reports.
        unsafe { libc::fflush(std::ptr::null_mut()) };

        let of_profile = |kind, profile: Option<Profile>| {
            profile.is_none_or(|p| self.deliver(kind, &p.to_string(), |path| p.save(path)))
        };
        let calls = || tracer.profile().filter(SourceFilter::new().tag(Tag::ROOT));
        let lines = || {
            self.deliver("coverage", &coverage_text(&tracer), |path| tracer.profile().save(path))
        };
        of_profile(
            "cpu",
            samples.map(
                |profile| {
                    if cfg!(feature = "luajit") { profile.view(View::Tiers) } else { profile }
                },
            ),
        ) & of_profile("alloc", allocations.map(|report| report.profile().clone()))
            & of_profile("trace", self.trace.then(calls))
            & (!self.coverage || lines())
            & self
                .recorder
                .as_ref()
                .is_none_or(|r| self.deliver("repetitions", &r.to_string(), |path| r.save(path)))
    }

    /// Saves a report if a file was asked for, and prints it if not, or if that fails.
    fn deliver(
        &self,
        kind: &str,
        text: &str,
        save: impl FnOnce(&Path) -> Result<(), FileError>,
    ) -> bool {
        let chosen = [self.cpu, self.alloc, self.trace, self.coverage, self.recorder.is_some()];
        let is_one_of_several = chosen.into_iter().filter(|&is_on| is_on).count() > 1;
        let saved = self.output.as_ref().map(|path| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let named = path.with_file_name(name.replacen('.', &format!(".{kind}."), 1));
            let path = if is_one_of_several { &named } else { path };
            save(path).map(|()| eprintln!("stackspy-lua: wrote {}", path.display()))
        });
        match &saved {
            Some(Ok(())) => {}
            Some(Err(error)) => eprintln!("stackspy-lua: {error}\n{text}"),
            None => eprintln!("{text}"),
        }
        saved.is_none_or(|saved| saved.is_ok())
    }
}

/// The listing of each source that can be read, and then the summary.
fn coverage_text(tracer: &CpuTracer) -> String {
    let coverage = tracer.coverage();
    let listings = coverage.sources().iter().filter_map(|source| {
        let text = std::fs::read(source.source()).ok()?;
        Some(format!(
            "{:?}\n{}\n",
            source.source(),
            source.listing(&String::from_utf8_lossy(&text))
        ))
    });
    listings.chain([coverage.to_string()]).collect()
}
