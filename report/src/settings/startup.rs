//! The settings that this process was started with.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use once_cell::race::OnceBox;
use stackspy_process::{os, own_work};

use crate::delivery;
use crate::settings::environment::Environment;

/// The environment's settings, and when and where they were read.
struct Start {
    environment: Environment,
    at: SystemTime,
    folder: PathBuf,
}

fn start() -> &'static Start {
    // Racing, not blocking: a child forked in the middle of this must not wait for a lost thread.
    static START: OnceBox<Start> = OnceBox::new();
    static COMPLAINED: AtomicBool = AtomicBool::new(false);
    START.get().unwrap_or_else(|| {
        own_work(|| {
            let variables = std::env::vars_os().filter(|_| !os::is_privileged());
            let (environment, complaints) = Environment::parse(variables);
            if !COMPLAINED.swap(true, Ordering::Relaxed) {
                complaints.iter().for_each(delivery::warn);
            }
            let folder = std::env::current_dir().unwrap_or_default();
            START.get_or_init(|| Box::new(Start { environment, at: SystemTime::now(), folder }))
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

/// The working directory when the settings were read, which is before `main` if any is set.
pub fn folder() -> &'static Path {
    &start().folder
}
