//! Gathers the reports of the run's instruments.

use stackspy_model::Recording;
use stackspy_process::os;

use crate::instrument::{Instrument, Role};
use crate::registry;
use crate::report::Report;

/// The reports that `take` gets from each instrument, with their label totals shared.
pub(crate) fn of_all(take: fn(&dyn Instrument) -> Vec<Report>) -> Vec<Report> {
    let mut reports: Vec<Report> = registry::instruments().flat_map(take).collect();
    share_label_totals(reports.iter_mut().filter_map(|report| match report {
        Report::Profile(recording) => Some(&mut **recording),
        Report::Log { .. } => None,
    }));
    reports
}

/// What one instrument of the run has recorded so far.
pub fn recordings_of(role: Role) -> Vec<Recording> {
    let reports = registry::find(role).map(Instrument::snapshot).unwrap_or_default();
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

/// Refuses a report while the program runs if its memory might be refused, which would abort.
pub fn check_room_for_report() -> Result<(), &'static str> {
    match os::address_space_left() {
        Some(bytes) if bytes < 256 << 20 => {
            Err("no report for now: `ulimit -v` leaves less than 256 MiB of address space")
        }
        _ => Ok(()),
    }
}
