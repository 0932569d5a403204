//! The instruments that the command line asks for, and their reports.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use stackspy::probe::Engine;
use stackspy::{
    AllocSpy, CpuSampler, CpuTracer, FileError, Limit, Profile, RepetitionRecorder, SharedAllocSpy,
    SourceFilter, Tag, View,
};

use crate::arguments::Arguments;

pub struct Instruments {
    pub name: String,
    cpu: bool,
    alloc: bool,
    trace: bool,
    coverage: bool,
    output: Option<PathBuf>,
    repeats: bool,
    /// The running instruments, which are locked while a report is made. `None` before the start
    /// and after the report.
    running: Mutex<Option<Running>>,
}

type Running = (Option<CpuSampler>, Option<SharedAllocSpy>);

impl Instruments {
    pub fn new(arguments: &Arguments) -> Self {
        let Arguments { cpu, alloc, trace, coverage, repeat, .. } = *arguments;
        let name = arguments.command[0].to_string_lossy().into_owned();
        let cpu = cpu || !(alloc || trace || coverage || repeat.is_some());
        Self {
            name,
            cpu,
            alloc,
            trace,
            coverage,
            output: arguments.output.clone(),
            repeats: repeat.is_some(),
            running: Mutex::default(),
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
        let spy = self
            .alloc
            .then(|| spy.start_shared())
            .transpose()
            .map_err(|error| error.to_string())?;
        // A report on a signal takes the same lock.
        let _postponed = stackspy_process::end::PostponedSignals::new();
        *self.running() = Some((sampler, spy));
        Ok(())
    }

    fn running(&self) -> MutexGuard<'_, Option<Running>> {
        self.running.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Ends the instruments and reports. Says whether every report went where it was wanted.
    pub fn report(&self, recorder: Option<&RepetitionRecorder>) -> bool {
        let mut running = self.running();
        // SAFETY: Flushes all C streams, so that the script's output comes before the reports.
        unsafe { libc::fflush(std::ptr::null_mut()) };
        running.take().is_none_or(|running| self.report_on(running, recorder))
    }

    /// Like [`report`](Self::report), when the process ends in the middle of the script.
    pub fn report_if_running(&self, recorder: Option<&RepetitionRecorder>) {
        let Some(running) = self.running().take() else { return };
        #[cfg(target_os = "linux")]
        flush_unless_script_is_writing();
        self.report_on(running, recorder);
    }

    fn report_on(&self, (sampler, spy): Running, recorder: Option<&RepetitionRecorder>) -> bool {
        let (allocations, samples) =
            (spy.and_then(|spy| spy.close()), sampler.map(CpuSampler::close));
        let tracer = CpuTracer::find(Engine::global());
        tracer.set_collecting(false);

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
            & recorder
                .is_none_or(|r| self.deliver("repetitions", &r.to_string(), |path| r.save(path)))
    }

    /// Saves a report if a file was asked for, and prints it if not, or if that fails.
    fn deliver(
        &self,
        kind: &str,
        text: &str,
        save: impl FnOnce(&Path) -> Result<(), FileError>,
    ) -> bool {
        let chosen = [self.cpu, self.alloc, self.trace, self.coverage, self.repeats];
        let is_one_of_several = chosen.into_iter().filter(|&is_on| is_on).count() > 1;
        let saved = self.output.as_ref().map(|path| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let named = path.with_file_name(name.replacen('.', &format!(".{kind}."), 1));
            let path = if is_one_of_several { &named } else { path };
            save(path)
                .map(|()| _ = writeln!(io::stderr(), "stackspy-lua: wrote {}", path.display()))
        });
        match saved {
            Some(Ok(())) => true,
            Some(Err(error)) => {
                _ = writeln!(io::stderr(), "stackspy-lua: {error}\n{text}");
                false
            }
            None => writeln!(io::stderr(), "{text}").is_ok(),
        }
    }
}

/// A signal may have interrupted the script inside a write. The stream's lock is recursive, so
/// only another thread can tell.
#[cfg(target_os = "linux")]
fn flush_unless_script_is_writing() {
    unsafe extern "C" {
        static stdout: *mut libc::FILE;
        fn ftrylockfile(stream: *mut libc::FILE) -> std::ffi::c_int;
        fn funlockfile(stream: *mut libc::FILE);
    }
    // SAFETY: The stream exists for good, and is unlocked only after it was locked.
    let flusher = stackspy_process::threads::OwnThread::spawn(|_| unsafe {
        if ftrylockfile(stdout) == 0 {
            libc::fflush(stdout);
            funlockfile(stdout);
        }
    });
    if let Ok(flusher) = flusher {
        flusher.join();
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
