//! Tells whether a subscriber has any filter.

use tracing_core::callsite::DefaultCallsite;
use tracing_core::field::FieldSet;
use tracing_core::{Dispatch, Kind, Level, Metadata, identify_callsite};

/// An event at the lowest level. It is never registered, and never happens.
static PROBE: Metadata<'static> = Metadata::new(
    "probe",
    module_path!(),
    Level::TRACE,
    None,
    None,
    None,
    FieldSet::new(&[], identify_callsite!(&CALLSITE)),
    Kind::EVENT,
);
static CALLSITE: DefaultCallsite = DefaultCallsite::new(&PROBE);

/// Whether the subscriber or one of its layers would leave something out.
pub(super) fn are_present(subscriber: &Dispatch) -> bool {
    !subscriber.register_callsite(&PROBE).is_always()
}
