//! Joins the waits of wrapped futures with the long polls, and reads the waits for a time axis.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use stackspy_model::Recording;
use stackspy_process::threads::{OwnThread, leave_hosts_descriptors};
use stackspy_process::{Generation, Latch, lock, os};
use stackspy_sampler::PollLog;
use stackspy_stacks::labels::notes_on_unseen;
use stackspy_stacks::tasks::TaskLog;

/// Make, use and drop this inside stackspy's own work.
pub(super) struct Recorder {
    blank: Recording,
    began: Instant,
    tasks: Arc<Mutex<TaskLog>>,
    polls: Option<PollLog>,
    /// The thread that takes readings, and what stops it. Without it there is no time axis.
    reader: Option<(OwnThread, Arc<Latch<()>>)>,
    generation: Generation,
}

impl Recorder {
    /// Starts recording for a profile that has the facts and settings of `blank`.
    pub(super) fn start(mut blank: Recording) -> Self {
        let (tasks, stop) = (Arc::new(Mutex::new(TaskLog::start())), Latch::new());
        let (polls, began) = (PollLog::start(), Instant::now());
        blank.facts.started = Some(SystemTime::now());
        let (own_tasks, own_stop) = (Arc::clone(&tasks), Arc::clone(&stop));
        let thread = OwnThread::spawn(move |it| take_readings(it, &own_tasks, began, &own_stop));
        let reader = thread.ok().map(|thread| (thread, stop));
        Self { blank, began, tasks, polls, reader, generation: Generation::current() }
    }

    /// What has been recorded so far. In a forked child there is nothing.
    pub(super) fn snapshot(&self) -> Option<Recording> {
        let mut tasks = self.generation.is_current().then(|| lock(&self.tasks))?;
        let mut blank = self.blank.clone();
        blank.facts.duration = self.began.elapsed();
        blank.facts.notes.extend(notes_on_unseen());
        let name_frames = tasks.snapshot(blank);
        drop(tasks);
        let mut recording = name_frames();
        self.polls.iter().for_each(|polls| polls.add_to(&mut recording));
        Some(recording)
    }

    /// Pauses or resumes the timing of polls. A report that is made inside a poll would be a long one.
    pub(super) fn set_timing_polls(&self, is_timing: bool) {
        self.polls.iter().for_each(|polls| polls.set_collecting(is_timing));
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        if let Some((thread, stop)) = self.reader.as_ref().filter(|_| self.generation.is_current())
        {
            stop.put(());
            thread.join();
        }
    }
}

fn take_readings(thread: &OwnThread, tasks: &Mutex<TaskLog>, began: Instant, stop: &Latch<()>) {
    // SAFETY: The thread uses only files in `/proc` that it opens itself.
    let _ = unsafe { leave_hosts_descriptors() };
    let cpu_time = || os::thread_cpu_time().unwrap_or_default();
    let mut pause = lock(tasks).pause_after(Duration::ZERO);
    while thread.sleep(pause, stop) {
        let (before, resident) = (cpu_time(), os::resident_bytes().unwrap_or(0));
        let mut tasks = lock(tasks);
        tasks.add_reading(began.elapsed(), resident);
        pause = tasks.pause_after(cpu_time() - before);
    }
}
