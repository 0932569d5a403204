//! The start of this process, as far as stackspy saw it: its time, its folder, and whether it is over.

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use once_cell::race::OnceBox;

use crate::own_work;

struct Startup {
    time: SystemTime,
    folder: PathBuf,
}

fn startup() -> &'static Startup {
    // Threads race to fill this, and none blocks: a child forked meanwhile must not wait for a lost
    // thread.
    static STARTUP: OnceBox<Startup> = OnceBox::new();
    STARTUP.get().unwrap_or_else(|| {
        own_work(|| {
            let folder = std::env::current_dir().unwrap_or_default();
            STARTUP.get_or_init(|| Box::new(Startup { time: SystemTime::now(), folder }))
        })
    })
}

/// The time of the first call of this module, which is before `main` if any variable is set.
pub fn time() -> SystemTime {
    startup().time
}

/// The working directory at that [`time`].
pub fn folder() -> &'static Path {
    &startup().folder
}

static IS_UNDER_WAY: AtomicBool = AtomicBool::new(false);

/// Runs stackspy's work before `main`.
pub fn run(work: impl FnOnce()) {
    IS_UNDER_WAY.store(true, Relaxed);
    work();
    IS_UNDER_WAY.store(false, Relaxed);
}

/// Whether [`run`] has yet to return.
pub fn is_under_way() -> bool {
    IS_UNDER_WAY.load(Relaxed)
}
