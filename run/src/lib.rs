//! The process-wide run that the `STACKSPY` variables ask for.
//!
//! Each [`Instrument`] that is linked into the program [registers](register) here. One constructor
//! starts them before `main`, triggers write their reports while the program runs, and one last
//! report follows at its end. A [forked] child that does work has a run of its own.
//!
//! This crate is plumbing: programs use what `stackspy` re-exports, and nothing else is stable.

mod choices;
mod claims;
mod constructor;
pub mod delivery;
mod environment;
mod file_names;
pub mod forked;
#[cfg(all(target_os = "linux", feature = "handover"))]
pub mod handover;
mod instrument;
mod last_report;
mod registry;
mod report;
#[cfg(feature = "serve")]
pub mod serve;
mod snapshots;
pub mod stderr;
mod variables;

stackspy_process::if_cfg!(all(target_os = "linux", feature = "triggers"); {
    mod triggers;
} else {
    mod triggers {
        pub(crate) fn start() {
            crate::stderr::warn("STACKSPY_EVERY and STACKSPY_SIGNAL work only on Linux");
        }

        pub(crate) fn listen_for_signal() {}

        pub(crate) fn stop() {}
    }
});

pub use choices::{Choices, MetricName, Output};
pub use environment::{environment, set_environment};
pub use file_names::name_files_after;
pub use instrument::{Instrument, Occasion, Role};
pub use last_report::report_at_end_of_command;
pub use registry::Registration;
pub use report::Report;
pub use snapshots::{
    NoRoom, add_label_totals, recordings_of, report_while_running, share_label_totals,
};
pub use variables::{Environment, Mode, Signal};
