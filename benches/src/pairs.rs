//! Times two programs in turns. Absolute times swing on a shared machine, and ratios far less.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Stdio};
use std::time::Instant;

use stackspy_workloads::serve::RESULT;

use crate::median::Median;
use crate::program::Program;

/// A running program that does a round of work on request.
pub struct Worker {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Worker {
    pub fn start(program: &Program) -> Self {
        let mut child = program.command().stderr(Stdio::null()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let mut worker = Self { child, lines };
        worker.round();
        worker
    }

    /// Has the worker do one round, and returns its nanoseconds.
    pub fn round(&mut self) -> f64 {
        writeln!(self.child.stdin.as_ref().unwrap()).unwrap();
        let result = self.lines.find_map(|line| line.unwrap().strip_prefix(RESULT)?.parse().ok());
        result.expect("a worker has died")
    }

    /// A round after which the process is stopped, so that its threads take nothing from another.
    pub fn round_and_stop(&mut self) -> f64 {
        self.signal(libc::SIGCONT);
        let time = self.round();
        self.signal(libc::SIGSTOP);
        time
    }

    pub fn resident_kib(&self) -> u64 {
        self.status_kib("VmRSS:")
    }

    /// The most that has been resident while `work` ran.
    pub fn peak_kib_during(&self, work: impl FnOnce()) -> u64 {
        const RESET_PEAK: &str = "5";
        std::fs::write(format!("/proc/{}/clear_refs", self.child.id()), RESET_PEAK).unwrap();
        work();
        self.status_kib("VmHWM:")
    }

    fn status_kib(&self, field: &str) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
        line.trim().trim_end_matches(" kB").parse().unwrap()
    }

    pub fn signal(&self, signal: i32) {
        // SAFETY: The call takes no pointer, and nothing has waited for the child yet.
        assert_eq!(unsafe { libc::kill(self.child.id() as i32, signal) }, 0);
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.signal(libc::SIGCONT);
        // Waiting closes the worker's input, which ends it.
        self.child.wait().unwrap();
    }
}

#[derive(Clone, Copy)]
pub struct Timer {
    pub seconds: f64,
}

impl Timer {
    /// Times each program in turn, again and again, and takes the median of what `combine` makes
    /// of each turn's times. Programs are restarted, since each process has its own luck with
    /// addresses. The order changes only with a restart: a program that ran twice in a row would find
    /// the caches warm.
    pub fn compare<const N: usize>(
        self,
        programs: [&Program; N],
        combine: impl Fn([f64; N]) -> f64,
    ) -> Median {
        let starts = (self.seconds * 4.0).max(4.0);
        let mut results = Vec::new();
        for start in 0..starts as usize {
            let mut workers = programs.map(Worker::start);
            let (began, before) = (Instant::now(), results.len());
            while results.len() < before + 2
                || began.elapsed().as_secs_f64() < self.seconds / starts
            {
                let mut times = [0.0; N];
                for turn in 0..N {
                    let at = if start % 2 == 0 { turn } else { N - 1 - turn };
                    times[at] = workers[at].round();
                }
                results.push(combine(times));
            }
        }
        Median::of(results)
    }

    /// How many times as long `measured` takes as `plain`, both on one CPU.
    pub fn ratio(self, plain: &Program, measured: &Program) -> Median {
        self.compare([&plain.pinned(), &measured.pinned()], |[plain, measured]| measured / plain)
    }
}
