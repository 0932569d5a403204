//! Turns spans of `tracing` into labels.

use std::cell::RefCell;
use std::fmt;

use stackspy_process::{Unrecorded, unrecorded};
use stackspy_stacks::labels::{ActivePeriod, Labels, Resumable};
use tracing_core::Subscriber;
use tracing_core::field::{Field, Visit};
use tracing_core::span::{Attributes, Id, Record};
use tracing_subscriber::layer::{Context, Layer};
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
/// between is shown as suspended. A span also keeps the labels that it was created under.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct LabelLayer {
    spans: Unrecorded<Vec<String>>,
    fields: Unrecorded<Vec<String>>,
}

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
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let name = attributes.metadata().name();
        let is_named = self.spans.iter().any(|chosen| chosen == name);
        let is_chosen = is_named || attributes.fields().iter().any(|field| self.has_field(&field));
        let Some(span) = is_chosen.then(|| context.span(id)).flatten() else { return };
        unrecorded(|| {
            let mut entry = Resumable::new(Labels::current());
            if is_named {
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
