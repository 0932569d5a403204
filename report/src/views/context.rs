//! Sums a recording's allocations per call context and per site.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use hashbrown::HashMap;
use stackspy_model::internals::{EntryInternals, MetricInternals};
use stackspy_model::{FrameId, Metric, Origin, Recording, StackTraceEntry, Values};
use stackspy_process::{Unrecorded, own_work};

use crate::Label;
use crate::views::idiom::{self, Call};
use crate::views::selector::{Certainty, Selector};

/// The allocations that share what was called and the visible frames above it.
#[derive(Clone, Debug, Eq)]
pub struct Context {
    pub(crate) call: Unrecorded<Call>,
    label: Option<Label>,
    frames: Unrecorded<Vec<StackTraceEntry>>,
    thread: Option<Arc<str>>,
    pub(crate) values: Unrecorded<Values>,
    /// For a site in a dependency, the user's nearest frames, as far as the stacks reach them. For
    /// a site in a function that a guest has called, the guest's nearest frames.
    pub(crate) users_callers: Unrecorded<Vec<(StackTraceEntry, Values)>>,
    /// The values whose callers are not known exactly.
    doubts: Unrecorded<BTreeMap<Certainty, Values>>,
    /// The indices of the context's samples.
    samples: Unrecorded<Vec<usize>>,
}

/// The values that are the same in each run of a deterministic program.
fn repeatable(values: &Values) -> Values {
    let lifetimes = Metric::LIFETIMES.map(|(class, _)| class);
    values.without(&lifetimes).without(&[Metric::KeptBytes, Metric::UntouchedBytes])
}

/// Contexts are equal however far beyond them their stacks were recorded, and however long their blocks lived.
impl PartialEq for Context {
    fn eq(&self, other: &Self) -> bool {
        let Self { call, label, frames, thread, values, users_callers: _, doubts: _, samples: _ } =
            self;
        (call, label, frames, thread) == (&other.call, &other.label, &other.frames, &other.thread)
            && own_work(|| repeatable(values) == repeatable(&other.values))
    }
}

impl PartialEq for Site {
    fn eq(&self, other: &Self) -> bool {
        self.contexts == other.contexts
    }
}

/// The allocations of one call in the source, whoever its callers were.
///
/// ```no_run
/// # mod stackspy { pub use {stackspy_model::*, stackspy_report::*}; }
/// for site in stackspy::Profile::load("alloc.json")?.sites() {
///     println!("{} in {}: {} bytes", site.call(), site.frame(), site.bytes());
///     for context in site.contexts() {
///         println!("  {} of them through {:?}", context.bytes(), context.frames().get(1));
///     }
/// }
/// # Ok::<(), stackspy::FileError>(())
/// ```
#[derive(Clone, Debug, Eq)]
pub struct Site {
    contexts: Unrecorded<Vec<Context>>,
    pub(crate) values: Unrecorded<Values>,
}

macro_rules! counts {
    () => {
        /// The number of allocations, reallocations included.
        pub fn allocations(&self) -> u64 {
            self.value(Metric::Allocations)
        }

        /// The bytes asked for.
        pub fn bytes(&self) -> u64 {
            self.value(Metric::Bytes)
        }

        /// The number for any metric; 0 for one that was not recorded.
        pub fn value(&self, metric: Metric) -> u64 {
            self.values.get(metric)
        }
    };
}

impl Context {
    counts!();

    /// What allocated, in the user's words: `Vec::push`, `vec!`, `format!`, `collect`.
    pub fn call(&self) -> &str {
        &self.call.name
    }

    /// What the allocation holds, if the build has the type.
    pub fn element_type(&self) -> Option<&str> {
        self.call.element.as_deref()
    }

    /// Why these allocations may come and go between runs.
    pub fn label(&self) -> Option<Label> {
        self.label
    }

    /// The visible frames, innermost first. There is at least one.
    pub fn frames(&self) -> &[StackTraceEntry] {
        &self.frames
    }

    /// The thread's name, in a report that is split by thread.
    pub fn thread(&self) -> Option<&str> {
        self.thread.as_deref()
    }

    /// How well the user's nearest frames are known, for a metric.
    pub(crate) fn certainty(&self, metric: Metric) -> Certainty {
        let least = self.doubts.iter().rfind(|(_, values)| values.get(metric) > 0);
        least.map_or(Certainty::Exact, |(&certainty, _)| certainty)
    }

    /// The indices of the context's samples in the recording that it is from.
    pub(crate) fn samples(&self) -> impl Iterator<Item = usize> {
        self.samples.iter().copied()
    }
}

impl Site {
    counts!();

    /// What allocated, in the user's words.
    pub fn call(&self) -> &str {
        self.contexts[0].call()
    }

    /// Why these allocations may come and go between runs.
    pub fn label(&self) -> Option<Label> {
        self.contexts[0].label
    }

    /// The innermost visible frame.
    pub fn frame(&self) -> &StackTraceEntry {
        &self.contexts[0].frames[0]
    }

    /// The ways in which the site was reached, most bytes first. There is at least one.
    pub fn contexts(&self) -> &[Context] {
        &self.contexts
    }

    /// The indices of the site's samples in the recording that it is from.
    pub(crate) fn samples(&self) -> impl Iterator<Item = usize> {
        self.contexts.iter().flat_map(Context::samples)
    }

    /// The site's value of a metric in each step of the recording that it is from.
    pub(crate) fn series(&self, recording: &Recording, metric: Metric) -> Vec<u64> {
        recording.series(self.samples().map(|index| &recording.samples[index]), metric)
    }
}

/// The call and the label of some contexts that share both, with the element type that has the most
/// of `ranking`. If they have none of that, bytes decide.
pub(crate) fn heading_of(contexts: &[Context], ranking: Metric) -> String {
    let has_ranking = contexts.iter().any(|context| context.value(ranking) > 0);
    let metric = if has_ranking { ranking } else { Metric::Bytes };
    let mut weights = BTreeMap::<&str, u64>::new();
    for context in contexts.iter().filter(|context| context.value(metric) > 0) {
        if let Some(element) = context.element_type() {
            let weight = weights.entry(element).or_default();
            *weight = weight.saturating_add(context.value(metric));
        }
    }
    let heaviest = weights.iter().rev().max_by_key(|(_, weight)| **weight);
    let element = heaviest.map(|(element, _)| match weights.len() - 1 {
        0 => format!(" ({element})"),
        more => format!(" ({element}, +{more} more)"),
    });
    let [call, label] = around_type(&contexts[0]);
    call + &element.unwrap_or_default() + &label
}

/// What a heading has before the element type, and after it.
pub(crate) fn around_type(context: &Context) -> [String; 2] {
    [
        context.call().to_owned(),
        context.label.map(|label| format!(" [{label}]")).unwrap_or_default(),
    ]
}

/// A context in the making.
#[derive(Default)]
struct Sum {
    values: Values,
    callers: BTreeMap<FrameId, Values>,
    doubts: BTreeMap<Certainty, Values>,
    samples: Vec<usize>,
}

/// The contexts that pass the filter, most bytes first, and the sums of those that do not.
pub(crate) fn contexts(recording: &Recording) -> (Vec<Context>, Values) {
    let selector = Selector::new(recording);
    let same_entry = recording.classes(|frame| frame);
    let frame_ids = 0..recording.frames.len() as FrameId;
    let labels: Vec<_> = frame_ids.map(|id| Label::of_frame(selector.path(id))).collect();
    let by_thread = recording.presentation.by_thread == Some(true);

    let mut calls: HashMap<&[FrameId], Call> = HashMap::new();
    let mut sums: HashMap<_, Sum> = HashMap::new();
    for (index, sample) in recording.samples.iter().enumerate() {
        let is_library = |&&id: &&FrameId| recording.frame(id).origin() == Origin::Library;
        let library = &sample.stack[..sample.stack.iter().take_while(is_library).count()];
        let call = calls.entry(library).or_insert_with(|| {
            // Where the library itself allocates, its call is the one into `alloc` or hashbrown.
            let is_called = |&&id: &&FrameId| {
                library.len() < sample.stack.len() || !selector.is_user_of_containers(id)
            };
            let called = library.iter().take_while(is_called);
            idiom::translate(called.map(|&id| (recording.frame(id), selector.path(id))))
        });
        let mut frames = selector.visible(&sample.stack);
        let in_dependency = || selector.called_dependency(&sample.stack, &frames);
        let call = match selector.made_in(&sample.stack).or_else(in_dependency) {
            Some(name) => Call { name: name.to_owned(), element: None },
            None => call.clone(),
        };
        let label = sample.stack.iter().enumerate().find_map(|(at, &id)| {
            labels[id as usize].filter(|label| at < library.len() || label.covers_callees())
        });
        let users_caller =
            selector.users_caller(sample, &frames).or_else(|| selector.guest_caller(&frames));
        let certainty = selector.certainty(sample, users_caller);
        selector.cut_to_context(&mut frames);
        frames.iter_mut().for_each(|id| *id = same_entry[*id as usize]);
        let thread = sample.thread.clone().filter(|_| by_thread);
        let sum = sums.entry((call, label, frames, thread)).or_default();
        sum.values += &sample.values;
        sum.samples.push(index);
        if let Some(caller) = users_caller {
            *sum.callers.entry(same_entry[caller as usize]).or_default() += &sample.values;
        }
        if certainty != Certainty::Exact {
            *sum.doubts.entry(certainty).or_default() += &sample.values;
        }
    }

    let mut hidden = Values::default();
    let mut contexts = Vec::with_capacity(sums.len());
    let mut passes = HashMap::new();
    for ((call, label, ids, thread), Sum { values, callers, doubts, samples }) in sums {
        let mut frames: Vec<_> = ids.iter().map(|&id| recording.frame(id).clone()).collect();
        if frames.is_empty() {
            frames.push(StackTraceEntry::marker("no frames"));
        }
        let filter = &recording.presentation.filter;
        if *passes.entry(ids.first().copied()).or_insert_with(|| filter.matches(&frames[0])) {
            let (call, frames, values) = (call.into(), frames.into(), values.into());
            let callers =
                callers.into_iter().map(|(id, values)| (recording.frame(id).clone(), values));
            let users_callers = callers.collect::<Vec<_>>().into();
            let (doubts, samples) = (doubts.into(), samples.into());
            contexts.push(Context {
                call,
                label,
                frames,
                thread,
                values,
                users_callers,
                doubts,
                samples,
            });
        } else {
            hidden += &values;
        }
    }
    contexts.sort_unstable_by(|a, b| {
        let weight = |context: &Context| Reverse((context.bytes(), context.allocations()));
        let key = StackTraceEntry::sort_key;
        (weight(a).cmp(&weight(b)))
            .then_with(|| a.frames.iter().map(key).cmp(b.frames.iter().map(key)))
            .then_with(|| (&a.call, a.label, &a.thread).cmp(&(&b.call, b.label, &b.thread)))
    });
    (contexts, hidden)
}

/// Groups sorted contexts by site, most bytes first.
pub(crate) fn sites(contexts: impl IntoIterator<Item = Context>) -> Vec<Site> {
    let mut sites: Vec<Site> = Vec::new();
    let mut positions = HashMap::new();
    for context in contexts {
        let key = (context.call.name.clone(), context.label, context.frames[0].clone());
        let position = *positions.entry(key).or_insert_with(|| {
            sites.push(Site { contexts: Unrecorded::default(), values: Unrecorded::default() });
            sites.len() - 1
        });
        sites[position].values.update(|values| *values += &context.values);
        sites[position].contexts.update(|contexts| contexts.push(context));
    }
    sites.sort_by_key(|site| Reverse((site.bytes(), site.allocations())));
    sites
}
