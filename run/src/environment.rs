//! The settings that this process was started with.

use std::sync::atomic::{AtomicBool, Ordering};

use once_cell::race::OnceBox;
use stackspy_process::{os, own_work, startup};

use crate::stderr::warn;
use crate::variables::Environment;

/// Threads race to fill this, and none blocks: a child forked meanwhile must not wait for a lost thread.
static ENVIRONMENT: OnceBox<Environment> = OnceBox::new();

/// Puts settings in the place of the variables. Call it before [`environment`].
pub fn set_environment(settings: Environment) {
    startup::folder();
    ENVIRONMENT.get_or_init(|| Box::new(settings));
}

/// The environment's settings, read once. A setuid program has the defaults.
pub fn environment() -> &'static Environment {
    static HAS_COMPLAINED: AtomicBool = AtomicBool::new(false);
    ENVIRONMENT.get().unwrap_or_else(|| {
        own_work(|| {
            // Relative outputs are meant for the folder in which the variables were read.
            startup::folder();
            let variables = std::env::vars_os().filter(|_| !os::is_privileged());
            let (environment, complaints) = Environment::parse(variables);
            if !HAS_COMPLAINED.swap(true, Ordering::Relaxed) {
                complaints.iter().for_each(warn);
            }
            ENVIRONMENT.get_or_init(|| Box::new(environment))
        })
    })
}
