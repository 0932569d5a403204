//! Runs whatever is process-wide, or may hang or crash, in a child process with a time limit.
#![allow(missing_docs, reason = "public only so that each test binary may use just a part")]

pub mod build;
#[cfg(target_os = "linux")]
pub mod jit;
#[cfg(target_os = "linux")]
pub mod plugin;
#[cfg(target_os = "linux")]
pub mod running;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
pub mod stepping;
pub mod time;

use std::io::{Read, Seek};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

const IN_CHILD: &str = "TEST_RUNS_IN_CHILD";
const TIME_LIMIT: Duration = Duration::from_secs(400);

/// What a child printed, and how it ended.
#[derive(Debug)]
pub struct Outcome {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert!(self.status.success(), "{}\n{}\n{}", self.status, self.stdout, self.stderr);
        self
    }
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}

#[track_caller]
pub fn assert_lacks(text: &str, part: &str) {
    assert!(!text.contains(part), "{part:?} in:\n{text}");
}

/// A command for a program of this target, with none of the caller's stackspy settings.
pub fn command(program: impl AsRef<std::ffi::OsStr>) -> Command {
    // Under an emulator, children need it too.
    let mut command = match std::env::var_os("TEST_EMULATOR") {
        Some(emulator) => {
            let mut command = Command::new(emulator);
            command.arg(program);
            command
        }
        None => Command::new(program),
    };
    for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("STACKSPY")) {
        command.env_remove(name);
    }
    command.env("COLUMNS", "200").env("RUST_BACKTRACE", "0").stdin(Stdio::null());
    command
}

/// A shell's background jobs and `nohup` have children ignore these.
#[cfg(unix)]
pub fn reset_ignored_signals(command: &mut Command) {
    // SAFETY: `signal` may be called after a fork.
    unsafe {
        std::os::unix::process::CommandExt::pre_exec(command, || {
            libc::signal(libc::SIGINT, libc::SIG_DFL);
            libc::signal(libc::SIGHUP, libc::SIG_DFL);
            Ok(())
        })
    };
}

pub fn run(command: &mut Command) -> Outcome {
    run_within(TIME_LIMIT, command)
}

pub fn run_within(limit: Duration, command: &mut Command) -> Outcome {
    let [mut stdout, mut stderr] = [(); 2].map(|()| tempfile::tempfile().unwrap());
    command.stdout(stdout.try_clone().unwrap()).stderr(stderr.try_clone().unwrap());
    let status = wait_within(limit, command);
    let [stdout, stderr] = [&mut stdout, &mut stderr].map(|file| {
        let mut bytes = Vec::new();
        file.rewind().and_then(|()| file.read_to_end(&mut bytes)).unwrap();
        String::from_utf8_lossy(&bytes).into_owned()
    });
    Outcome { status, stdout, stderr }
}

pub fn wait(command: &mut Command) -> ExitStatus {
    wait_within(TIME_LIMIT, command)
}

fn wait_within(limit: Duration, command: &mut Command) -> ExitStatus {
    let status = wait_for_end(limit, &mut command.spawn().unwrap());
    status.unwrap_or_else(|| panic!("{command:?} has not ended within {limit:?}"))
}

/// Asks until there is an answer; `None` if none has come within the limit.
///
/// The limit is there to find hangs, so it is in the time of a machine with processors to spare.
pub fn answer_within<T>(limit: Duration, mut answer: impl FnMut() -> Option<T>) -> Option<T> {
    let processors = std::thread::available_parallelism().unwrap().get() as u32;
    let (mut waited, mut last_look) = (Duration::ZERO, Instant::now());
    while waited < limit {
        if let Some(answer) = answer() {
            return Some(answer);
        }
        std::thread::sleep(Duration::from_millis(5));
        let step = std::mem::replace(&mut last_look, Instant::now()).elapsed();
        waited += step * processors / other_runnable_threads().max(processors);
    }
    None
}

/// How many threads of the whole machine run now or wait to, besides this one.
#[cfg(target_os = "linux")]
fn other_runnable_threads() -> u32 {
    let load = std::fs::read_to_string("/proc/loadavg").unwrap();
    let runnable: u32 = load.split([' ', '/']).nth(3).unwrap().parse().unwrap();
    runnable.saturating_sub(1)
}

#[cfg(not(target_os = "linux"))]
fn other_runnable_threads() -> u32 {
    0
}

/// Waits for a child's end; `None` if it had to be killed.
pub fn wait_for_end(limit: Duration, child: &mut Child) -> Option<ExitStatus> {
    let status = answer_within(limit, || child.try_wait().unwrap());
    if status.is_none() {
        child.kill().and_then(|()| child.wait()).unwrap();
    }
    status
}

pub fn is_child() -> bool {
    std::env::var_os(IN_CHILD).is_some()
}

/// A command that runs the calling test again, alone and on a thread named after it.
pub fn this_test() -> Command {
    let mut command = command(std::env::current_exe().unwrap());
    let test = std::thread::current().name().unwrap().to_owned();
    command.args([&test, "--exact", "--test-threads=2"]).env(IN_CHILD, "1");
    command
}

/// Runs `body` in a child with these variables. The parent gets the outcome, the child `None`.
pub fn in_child(variables: &[(&str, &str)], body: impl FnOnce()) -> Option<Outcome> {
    if is_child() {
        body();
        return None;
    }
    let outcome = run(this_test().envs(variables.iter().copied()));
    assert_has(&outcome.stdout, "running 1 test");
    Some(outcome)
}

/// Runs `body` alone in its process, where it must pass.
pub fn alone(body: impl FnOnce()) {
    in_child(&[], body).map(Outcome::succeeded);
}

/// Repeats `work` on each of `count` threads for as long as `body` runs.
pub fn under_load<T>(count: usize, work: impl Fn(usize) + Sync, body: impl FnOnce() -> T) -> T {
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let stopped = AtomicBool::new(false);
    std::thread::scope(|threads| {
        let _stop = Stop(&stopped);
        for index in 0..count {
            let (stopped, work) = (&stopped, &work);
            threads.spawn(move || {
                while !stopped.load(Relaxed) {
                    work(index);
                }
            });
        }
        body()
    })
}

/// The process's resident memory without the pages of files, which the kernel takes back at any time.
pub fn anonymous_bytes() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    line.trim().trim_end_matches(" kB").parse::<u64>().unwrap() * 1024
}

/// Forks a child that runs `body` and then `exit`, and returns its process id.
#[cfg(unix)]
pub fn fork(body: impl FnOnce()) -> libc::pid_t {
    // SAFETY: What a child of a threaded program may do is just what these tests are about.
    match unsafe { libc::fork() } {
        0 => {
            let failed = std::panic::catch_unwind(std::panic::AssertUnwindSafe(body)).is_err();
            // SAFETY: Ends the child, through the exit handlers.
            unsafe { libc::exit(failed.into()) }
        }
        child => child,
    }
}

/// Waits for a child, and returns its CPU time, rounded up.
#[track_caller]
#[cfg(unix)]
pub fn assert_exits_cleanly(child: libc::pid_t) -> Duration {
    // SAFETY: Zeros are a valid `rusage`.
    let (mut status, mut usage) = (-1, unsafe { std::mem::zeroed::<libc::rusage>() });
    // SAFETY: Both are valid places.
    while unsafe { libc::wait4(child, &mut status, 0, &mut usage) } != child {
        assert_eq!(std::io::Error::last_os_error().kind(), std::io::ErrorKind::Interrupted);
    }
    assert_eq!(status, 0);
    let rounded_up = |time: libc::timeval| {
        Duration::from_secs(time.tv_sec as u64) + Duration::from_micros(time.tv_usec as u64 + 1)
    };
    rounded_up(usage.ru_utime) + rounded_up(usage.ru_stime)
}

/// Replaces a program's bytes. A child writes them: if this process did, one that another test
/// forks meanwhile would hold the file open, and it could not be run.
pub fn write_program(path: &std::path::Path, bytes: &[u8]) {
    let draft = path.with_extension("draft");
    std::fs::write(&draft, bytes).unwrap();
    run(Command::new("cp").arg(draft).arg(path)).succeeded();
}
