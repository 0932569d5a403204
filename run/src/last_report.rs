//! The report at the end of the program, however that ends.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use stackspy_process::end::{self, Ending, LastReport};
use stackspy_process::preloaded::is_preloaded;
use stackspy_process::{is_forked_child, room, startup};

use crate::instrument::{Instrument, Occasion, Role};
use crate::stderr::warn;
use crate::{delivery, forked, registry, snapshots, triggers};

pub(crate) fn report_at_end() {
    let is_wanted = forked::may_have_worked;
    let report = LastReport { is_wanted, is_wanted_before, stop, make, make_and_go_on };
    // SAFETY: The threads of the samplers and of the triggers own what they are sent.
    unsafe { end::report_at_end(report) };
    end::catch_fatal_signals();
}

/// Has the last report made whatever the variables say, also on `SIGPIPE`. Only a command of
/// stackspy's calls this.
pub fn report_at_end_of_command() {
    report_at_end();
    end::catch_fatal_signals_of_command();
}

fn is_wanted_before(ending: Ending) -> bool {
    if ending == Ending::Replacement {
        forked::note_exec();
    }
    forked::may_have_worked()
}

fn stop() {
    registry::instruments().for_each(|instrument| instrument.stop());
    triggers::stop();
}

fn make() {
    if !forked::has_worked() {
        return;
    }
    // A lack of address space ends only this report, but a cgroup would kill the program.
    if let Err(shortage) = room::for_reports().check_cgroup() {
        return warn(format_args!("no report: {shortage}"));
    }
    // A command's instruments are its first process's.
    let finish = |instrument: &dyn Instrument| match instrument.role() {
        Role::Command if is_forked_child() => Vec::new(),
        _ => instrument.finish(),
    };
    for report in snapshots::of_all(Occasion::End, finish) {
        report.deliver();
    }
    forked::explain_missing_samples();
}

/// Reports before `exec`. A program that tries one folder after another gets one report.
fn make_and_go_on() {
    /// The time between tries that counts as further work.
    const LONGEST_SEARCH: Duration = Duration::from_millis(100);
    /// A process's start is known to within this time, and only later files count as its own.
    const START_PRECISION: Duration = Duration::from_millis(11);
    /// The microseconds from the start to the end of the last such report; 0 before the first.
    static REPORTED_AT: AtomicU64 = AtomicU64::new(0);
    let age = || startup::time().elapsed().unwrap_or_default();
    let last = Some(Duration::from_micros(REPORTED_AT.load(Relaxed))).filter(|at| !at.is_zero());
    if last.is_some_and(|last| age().saturating_sub(last) < LONGEST_SEARCH) || !forked::has_worked()
    {
        return;
    }
    registry::instruments().for_each(|instrument| instrument.set_paused(true));
    if !is_preloaded() {
        std::thread::sleep(START_PRECISION.saturating_sub(age()));
    }
    let delivered = snapshots::report_while_running(|| {
        for report in snapshots::of_all(Occasion::Exec, |instrument| instrument.snapshot()) {
            report.deliver();
        }
        delivery::count_write();
    });
    delivered.unwrap_or_else(warn);
    registry::instruments().for_each(|instrument| instrument.set_paused(false));
    REPORTED_AT.store(age().as_micros() as u64, Relaxed);
}
