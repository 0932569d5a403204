//! What the places of waits are called.

use stackspy_model::{FrameId, WaitKind};

use crate::text::blocked::wait_name;
use crate::text::table::Detail;
use crate::views::futures::places::{Place, Places};
use crate::views::selector::Certainty;

pub(super) fn name_of_runtime_wait(kind: WaitKind) -> &'static str {
    if kind == WaitKind::FirstPoll { "before the first poll" } else { "waiting for a worker" }
}

/// What comes before the function in the row of a place.
pub(crate) fn lead_of(place: &Place) -> String {
    match (wait_name(place.kind), place.awaited.as_str()) {
        _ if place.is_of_runtime() => name_of_runtime_wait(place.kind).to_owned(),
        (kind, "") => format!("{kind} in "),
        (kind, awaited) => format!("{kind}: {awaited} in "),
    }
}

/// The line beneath a row that names the heaviest of its callers.
pub(super) fn heaviest_caller(
    callers: &[(FrameId, u64)],
    whole: u64,
    places: &Places,
) -> Option<Detail> {
    let named = |&(caller, weight): &(FrameId, u64)| Some((places.entry(Some(caller))?, weight));
    let callers = Vec::from_iter(callers.iter().filter_map(named));
    let callers = callers.iter().map(|(caller, weight)| (caller, *weight));
    Detail::of_callers("    from ", callers, whole, Certainty::Exact)
}
