//! State that belongs to the process: its settings, and locks that survive `fork`.
//! The locks are taken in the allocator hook too.

use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use once_cell::race::OnceBox;
use stackspy_report::environment::Environment;
use stackspy_report::unrecorded;

use crate::{os, output};

/// The environment's settings, and when they were read.
struct Start {
    environment: Environment,
    at: SystemTime,
}

fn start() -> &'static Start {
    // Racing, not blocking: a child forked in the middle of this must not wait for a lost thread.
    static START: OnceBox<Start> = OnceBox::new();
    static COMPLAINED: AtomicBool = AtomicBool::new(false);
    START.get().unwrap_or_else(|| {
        unrecorded(|| {
            let variables = std::env::vars_os().filter(|_| !os::is_privileged());
            let (environment, complaints) = Environment::parse(variables);
            if !COMPLAINED.swap(true, Ordering::Relaxed) {
                complaints.iter().for_each(|complaint| output::warn(complaint));
            }
            START.get_or_init(|| Box::new(Start { environment, at: SystemTime::now() }))
        })
    })
}

/// The environment's settings, read once. A setuid program has the defaults.
pub fn environment() -> &'static Environment {
    &start().environment
}

pub(crate) fn started() -> SystemTime {
    start().at
}

/// The program's file name without the hash that Cargo gives test binaries.
pub fn program_name() -> String {
    let path = std::env::current_exe().unwrap_or_default();
    let name = path.file_stem().unwrap_or_default().to_string_lossy();
    let is_hash = |text: &str| text.len() == 16 && u64::from_str_radix(text, 16).is_ok();
    let hashed = name.rsplit_once('-').filter(|&(_, hash)| is_hash(hash));
    hashed.map_or(&*name, |(stem, _)| stem).to_owned()
}

/// The name of this thread, which under `cargo test` is the test's. Not for a thread that is
/// past its thread-local destructors.
pub fn thread_name() -> String {
    let thread = std::thread::current();
    // Before `main`, the standard library does not know yet which thread is the main one.
    thread.name().unwrap_or(if os::is_main_thread() { "main" } else { "unnamed" }).to_owned()
}

static FORKS: AtomicUsize = AtomicUsize::new(0);

/// Tells a process from the children that it forks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Generation(usize);

impl Generation {
    /// That of this process.
    pub fn current() -> Self {
        extern "C" fn count_fork() {
            FORKS.fetch_add(1, Ordering::Relaxed);
        }
        static WATCHING: AtomicBool = AtomicBool::new(false);
        // Set afterwards, so that nobody goes on unwatched. Counting a fork twice does no harm.
        if !WATCHING.load(Ordering::Acquire) {
            os::after_fork_in_child(count_fork);
            WATCHING.store(true, Ordering::Release);
        }
        Self(FORKS.load(Ordering::Relaxed))
    }

    /// Whether this is still the process that the value was made in.
    pub fn is_current(self) -> bool {
        self.0 == FORKS.load(Ordering::Relaxed)
    }
}

/// Locks, whether or not a panic poisoned the mutex: profiler state is valid between any two steps.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A static mutex that a forked child finds unlocked and empty, whoever held it in the parent.
pub struct ProcessLock<T>(AtomicPtr<(Generation, Mutex<T>)>);

impl<T: Default + Send> ProcessLock<T> {
    /// Holds `T::default()`.
    #[expect(clippy::new_without_default, reason = "only for statics")]
    pub const fn new() -> Self {
        Self(AtomicPtr::new(std::ptr::null_mut()))
    }

    /// Locks. The first call in a process allocates.
    pub fn lock(&'static self) -> MutexGuard<'static, T> {
        loop {
            let held = self.0.load(Ordering::Acquire);
            // SAFETY: A published pointer comes from a box that is never freed.
            if let Some((generation, mutex)) = unsafe { held.as_ref() }
                && generation.is_current()
            {
                return lock(mutex);
            }
            let fresh = Box::into_raw(Box::new((Generation::current(), Mutex::default())));
            if self.0.compare_exchange(held, fresh, Ordering::AcqRel, Ordering::Relaxed).is_err() {
                // SAFETY: The box was never published.
                drop(unsafe { Box::from_raw(fresh) });
            }
        }
    }
}
