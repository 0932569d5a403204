//! Turns spans of `tracing` into labels.

mod filters;

use std::any::TypeId;
use std::cell::RefCell;
use std::fmt;
use std::sync::{Arc, OnceLock};

use stackspy_process::{Unrecorded, unrecorded};
use stackspy_stacks::labels::{ActivePeriod, AwaitedLabel, Labels, Resumable};
use tracing_core::field::{Field, Visit};
use tracing_core::span::{Attributes, Id, Record};
use tracing_core::{Dispatch, LevelFilter, Subscriber};
use tracing_subscriber::layer::{Context, Identity, Layer};
use tracing_subscriber::registry::LookupSpan;

/// A layer for `tracing-subscriber` that turns chosen spans and fields into [`Labels`].
///
/// ```
/// use tracing_subscriber::layer::SubscriberExt;
///
/// let labels = stackspy::LabelLayer::new().span("query").field("route");
/// let subscriber = tracing_subscriber::registry().with(labels);
/// ```
///
/// A span is one entry of its labels, from when it is first entered until it is last left. The time
/// between is shown as suspended. A span also keeps the labels that it was created under, and those
/// of its parent, on whichever task it is entered.
///
/// The layer changes no level. If the subscriber has filters, it sees the spans that those let
/// through, and reports name a chosen span or field that has never come.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct LabelLayer {
    spans: Unrecorded<Vec<String>>,
    fields: Unrecorded<Vec<String>>,
    /// For each chosen span and then each field, its note in reports. These are set only in a
    /// subscriber that has filters.
    awaited: Unrecorded<OnceLock<Vec<Arc<AwaitedLabel>>>>,
}

/// What an absent layer answers is a mark that only `tracing-subscriber` knows.
static ABSENT: Option<Identity> = None;

thread_local! {
    /// The labelled spans that this thread is in, outermost first.
    static ACTIVE_PERIODS: RefCell<Vec<(Id, ActivePeriod)>> = const { RefCell::new(Vec::new()) };
}

impl LabelLayer {
    /// A layer that has chosen no span and no field.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives spans of this name the label `span`, with the name as its value.
    pub fn span(mut self, name: &str) -> Self {
        self.spans.update(|spans| spans.push(name.to_owned()));
        self
    }

    /// Makes a label of the field with this name, in any span.
    pub fn field(mut self, name: &str) -> Self {
        self.fields.update(|fields| fields.push(name.to_owned()));
        self
    }

    /// Whether the span has a chosen name or field. Those are noted as seen.
    fn is_chosen(&self, span: &Attributes<'_>) -> bool {
        let by_name = self.spans.iter().map(|name| name == span.metadata().name());
        let by_field = self.fields.iter().map(|name| span.fields().field(name).is_some());
        let mut is_chosen = false;
        for (at, _) in by_name.chain(by_field).enumerate().filter(|&(_, is_present)| is_present) {
            is_chosen = true;
            if let Some(label) = self.awaited.get().and_then(|awaited| awaited.get(at)) {
                label.note_seen();
            }
        }
        is_chosen
    }

    fn is_among_filters(&self) -> bool {
        self.awaited.get().is_some()
    }

    fn has_field(&self, field: &Field) -> bool {
        self.fields.iter().any(|name| name == field.name())
    }

    /// The chosen fields that `record` visits, as keys and values.
    fn chosen(&self, record: impl FnOnce(&mut dyn Visit)) -> Vec<(&'static str, String)> {
        let mut chosen = ChosenFields { layer: self, labels: Vec::new() };
        record(&mut chosen);
        chosen.labels
    }
}

struct ChosenFields<'a> {
    layer: &'a LabelLayer,
    labels: Vec<(&'static str, String)>,
}

impl Visit for ChosenFields<'_> {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.record_debug(field, &format_args!("{value}"));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        if self.layer.has_field(field) {
            self.labels.push((field.name(), format!("{value:?}")));
        }
    }
}

/// Lends `change` the entry of a labelled span, and this thread's active periods.
fn with_entry<S: Subscriber + for<'a> LookupSpan<'a>>(
    id: &Id,
    context: &Context<'_, S>,
    change: impl FnOnce(&mut Resumable, &mut Vec<(Id, ActivePeriod)>),
) {
    let Some(span) = context.span(id) else { return };
    if let Some(entry) = span.extensions_mut().get_mut::<Resumable>() {
        // A thread that is exiting has no labels left to change.
        let _ = unrecorded(|| {
            ACTIVE_PERIODS.try_with(|periods| change(entry, &mut periods.borrow_mut()))
        });
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for LabelLayer {
    fn on_register_dispatch(&self, subscriber: &Dispatch) {
        if filters::are_present(subscriber) {
            let spans = self.spans.iter().map(|name| format!("no span named `{name}`"));
            let fields = self.fields.iter().map(|name| format!("no span with the field `{name}`"));
            let awaited = spans.chain(fields).map(|none| {
                AwaitedLabel::new(format!(
                    "`LabelLayer` has seen {none}. If that code has run, a filter of `tracing` hides \
                     the span: let the filter pass its level."
                ))
            });
            self.awaited.with(|place| _ = place.set(awaited.collect()));
        }
    }

    /// A layer without a hint would raise the level of a whole program to `TRACE`. So among filters,
    /// this one counts as absent where levels are worked out. Alone, it has to enable its spans.
    fn max_level_hint(&self) -> Option<LevelFilter> {
        self.is_among_filters().then_some(LevelFilter::OFF)
    }

    unsafe fn downcast_raw(&self, id: TypeId) -> Option<*const ()> {
        if id == TypeId::of::<Self>() {
            return Some(std::ptr::from_ref(self).cast());
        }
        let is_asked_if_absent = self.is_among_filters() && id != TypeId::of::<Option<Identity>>();
        // SAFETY: The absent layer answers with a pointer to a static of the type that is asked for.
        is_asked_if_absent.then(|| unsafe { Layer::<S>::downcast_raw(&ABSENT, id) })?
    }

    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let Some(span) = context.span(id) else { return };
        let name = attributes.metadata().name();
        let of_parent = span.parent().and_then(|parent| {
            let extensions = parent.extensions();
            let entry = extensions.get::<Resumable>()?;
            // The thread is inside a parent that the span has not named, and perhaps further.
            let current = Labels::current();
            Some(if attributes.is_contextual() { current } else { entry.pass_on(current) })
        });
        if !self.is_chosen(attributes) && of_parent.is_none() {
            return;
        }
        unrecorded(|| {
            let mut entry = Resumable::new(of_parent.unwrap_or_else(Labels::current));
            if self.spans.iter().any(|chosen| chosen == name) {
                entry.add("span", name);
            }
            for (key, value) in self.chosen(|visitor| attributes.record(visitor)) {
                entry.add(key, &value);
            }
            span.extensions_mut().replace(entry);
        });
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_, S>) {
        unrecorded(|| {
            let labels = self.chosen(|visitor| values.record(visitor));
            with_entry(id, &context, |entry, periods| {
                labels.iter().for_each(|(key, value)| entry.add(key, value));
                if let Some((id, period)) = periods.pop_if(|(innermost, _)| innermost == id) {
                    entry.suspend(period);
                    periods.push((id, entry.resume()));
                }
            });
        });
    }

    fn on_enter(&self, id: &Id, context: Context<'_, S>) {
        with_entry(id, &context, |entry, periods| periods.push((id.clone(), entry.resume())));
    }

    fn on_exit(&self, id: &Id, context: Context<'_, S>) {
        with_entry(id, &context, |entry, periods| {
            if let Some(at) = periods.iter().rposition(|(entered, _)| entered == id) {
                entry.suspend(periods.remove(at).1);
            }
        });
    }

    fn on_close(&self, id: Id, context: Context<'_, S>) {
        with_entry(&id, &context, |entry, _| entry.finish());
    }
}
