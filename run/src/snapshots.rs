//! Gathers the reports of the run's instruments.

use std::fmt;

use stackspy_model::Recording;
use stackspy_process::room::{self, Need, Shortage};
use stackspy_process::{ProcessLock, own_heap};

use crate::instrument::{Instrument, Occasion, Role};
use crate::registry;
use crate::report::Report;

/// The reports that `take` gets from each instrument, with their label totals shared, unless a command
/// takes them over.
pub(crate) fn of_all(occasion: Occasion, take: fn(&dyn Instrument) -> Vec<Report>) -> Vec<Report> {
    let mut reports: Vec<Report> = registry::instruments().flat_map(take).collect();
    share_label_totals(reports.iter_mut().filter_map(|report| match report {
        Report::Profile(recording) => Some(&mut **recording),
        Report::Log { .. } => None,
    }));
    match registry::find(Role::Command) {
        Some(command) => command.take_over(reports, occasion),
        None => reports,
    }
}

/// What one instrument of the run has recorded so far.
pub fn recordings_of(role: Role) -> Vec<Recording> {
    profiles_among(registry::find(role).map(Instrument::snapshot).unwrap_or_default())
}

/// Tells the recordings of one instrument what the run's others have measured for their labels.
pub fn add_label_totals(recordings: &mut [Recording], role: Role) {
    let others = [Role::Allocations, Role::Sampler].into_iter().filter(|&other| other != role);
    let sums = others.filter_map(registry::find).flat_map(Instrument::sums);
    share_label_totals(recordings.iter_mut().chain(&mut profiles_among(sums.collect())));
}

fn profiles_among(reports: Vec<Report>) -> Vec<Recording> {
    let recording = |report| match report {
        Report::Profile(recording) => Some(*recording),
        Report::Log { .. } => None,
    };
    reports.into_iter().filter_map(recording).collect()
}

/// Tells each recording of memory or time what the others have measured for its labels.
pub fn share_label_totals<'a>(recordings: impl IntoIterator<Item = &'a mut Recording>) {
    let mut earlier: Vec<&mut Recording> = Vec::new();
    for recording in recordings {
        if recording.facts.kind.is_memory() || recording.facts.kind.is_time() {
            for other in &mut earlier {
                other.add_label_totals_of(recording);
                recording.add_label_totals_of(other);
            }
            earlier.push(recording);
        }
    }
}

/// A report was left out, since it might have cost the host its life.
#[derive(Clone, Copy, Debug)]
pub struct NoRoom(pub Shortage);

impl fmt::Display for NoRoom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "no report for now: {}", self.0)
    }
}

/// Runs `report`, if there is room for it, and then gives its memory back. Such reports take turns,
/// so that their memory never adds up.
pub fn report_while_running<T>(report: impl FnOnce() -> T) -> Result<T, NoRoom> {
    static REPORTING: ProcessLock<()> = ProcessLock::new();
    // Even the lock may need memory.
    Need::default().check_address_space().map_err(NoRoom)?;
    let _turn = REPORTING.lock();
    own_heap::refill_reserve();
    room::for_reports().check().map_err(NoRoom)?;
    let result = report();
    own_heap::trim();
    Ok(result)
}
