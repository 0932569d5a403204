//! The report at the end of the process, whether it exits or a signal ends it.

use stackspy_process::end;

use crate::{registry, snapshots, triggers};

pub(crate) fn report_at_end() {
    // SAFETY: The threads of the samplers and of the triggers own what they are sent.
    unsafe { end::report_at_end(finish) };
    end::catch_fatal_signals();
}

/// Has the last report made whatever the variables say, also on `SIGPIPE`. Only a command of
/// stackspy's calls this.
pub fn report_at_end_of_command() {
    report_at_end();
    end::catch_fatal_signals_of_command();
}

fn finish() {
    registry::instruments().for_each(|instrument| instrument.stop());
    triggers::stop();
    for report in snapshots::of_all(|instrument| instrument.finish()) {
        report.deliver();
    }
}
