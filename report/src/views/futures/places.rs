//! Tells from the stack of a suspended future what it waits for, and at which line of the user's.

use stackspy_model::internals::EntryInternals;
use stackspy_model::{
    Author, FrameData, FrameId, FrameTable, Origin, Owner, Recording, Sample, StackTraceEntry,
    WaitKind, path,
};

use crate::views::selector::Selector;

/// The kind of wait in the functions with each prefix. In a stack, the outermost of them counts, since a
/// mutex or a channel may be built on a semaphore.
const KINDS: [(WaitKind, &[&str]); 8] = [
    (
        WaitKind::Semaphore,
        &["tokio::sync::semaphore", "tokio_util::sync::poll_semaphore", "async_lock::semaphore"],
    ),
    (
        WaitKind::Lock,
        &[
            "tokio::sync::mutex",
            "tokio::sync::rwlock",
            "tokio::sync::once_cell",
            // Without debug info, this is all that is left of tokio's locks and semaphores.
            "tokio::sync::batch_semaphore",
            "async_lock::mutex",
            "async_lock::rwlock",
            "async_lock::once_cell",
            "futures_util::lock",
        ],
    ),
    (
        WaitKind::Channel,
        &[
            "tokio::sync::mpsc",
            "tokio::sync::oneshot",
            "tokio::sync::broadcast",
            "tokio::sync::watch",
            "async_broadcast",
            "async_channel",
            "flume",
            "futures_channel",
        ],
    ),
    (
        WaitKind::Event,
        &[
            "tokio::sync::notify",
            "tokio::sync::barrier",
            "tokio::signal",
            "tokio_util::sync::cancellation_token",
            "async_lock::barrier",
            "event_listener",
        ],
    ),
    (
        WaitKind::Timer,
        &[
            "tokio::time::sleep",
            "tokio::time::interval",
            "tokio::runtime::time",
            "async_io::Timer",
            "async_io::reactor::Reactor::insert_timer",
            "futures_timer",
        ],
    ),
    (
        WaitKind::Io,
        &[
            "tokio::fs",
            "tokio::io",
            "tokio::net",
            "tokio::process",
            "tokio::runtime::io",
            "async_fs",
            "async_io::Async",
            "async_io::reactor::Ready",
            "async_io::reactor::Source",
            "async_net",
            // These clients wait on a channel for the task that has the socket.
            "h2",
            "hyper::body",
            "hyper::client",
            "hyper_util::client",
        ],
    ),
    (
        WaitKind::Task,
        &[
            "tokio::runtime::task::join",
            "tokio::runtime::task::raw::try_read_output",
            "tokio::runtime::task::harness::can_read_output",
            "tokio::task::join_set",
            "async_task::task",
            "async_task::header",
        ],
    ),
    (WaitKind::Worker, &["tokio::task::yield_now", "futures_lite::future::YieldNow"]),
];

/// The functions in which tokio has a task make way for others, whatever it awaits.
const YIELDS: [&str; 2] = ["tokio::runtime::context::defer", "tokio::runtime::scheduler::defer"];
const TIMEOUT: &str = "tokio::time::timeout";

/// The futures that only poll others.
const COMBINATORS: [&str; 11] = [
    TIMEOUT,
    "tokio::future",
    "tokio::macros",
    "tokio::task::coop",
    "tokio::task::task_local",
    "event_listener_strategy",
    "futures_core",
    "futures_lite::future",
    "futures_util::future",
    "futures_util::stream::stream",
    "tracing::instrument",
];

/// A line at which futures wait, and what for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    pub(crate) kind: WaitKind,
    /// The user's nearest frame, or else the outermost one.
    pub(crate) frame: Option<FrameId>,
    /// What is awaited there, such as `Mutex::lock`, or a note. It may be empty.
    pub(crate) awaited: String,
}

impl Place {
    /// Whether the future waits for its runtime, and not for what it awaits.
    pub(crate) fn is_of_runtime(&self) -> bool {
        matches!(self.kind, WaitKind::Worker | WaitKind::FirstPoll)
    }
}

/// Finds the places of one recording's stacks.
pub(crate) struct Places<'s, 'a> {
    pub(crate) selector: &'s Selector<'a>,
    /// For each frame, the first one that is equal to it.
    same_entry: Vec<FrameId>,
}

impl<'s, 'a> Places<'s, 'a> {
    pub(crate) fn new(selector: &'s Selector<'a>) -> Self {
        Self { selector, same_entry: selector.recording.classes(|frame| frame) }
    }

    pub(crate) fn recording(&self) -> &'a Recording {
        self.selector.recording
    }

    /// A frame for a row. The body of an `async fn` is a closure, and gets the function's name.
    pub(crate) fn entry(&self, frame: Option<FrameId>) -> Option<StackTraceEntry> {
        let data = self.recording().frame(frame?).data();
        let name = match data.has_rust_name() && path::is_closure(&path::plain(&data.name)) {
            true => path::without_closures(&path::canonical(&data.name)).to_owned(),
            false => data.name.clone(),
        };
        Some(StackTraceEntry::from_data(FrameData { name, closure_line: None, ..data.clone() }))
    }

    pub(crate) fn has_any(&self, id: FrameId, prefixes: &[&str]) -> bool {
        prefixes.iter().any(|prefix| path::has_prefix(self.selector.path(id), prefix))
    }

    /// The visible frames of the user's in a stack, innermost first, each with its position.
    pub(crate) fn users_frames(&self, stack: &[FrameId]) -> Vec<(usize, FrameId)> {
        let visible = self.selector.visible(stack);
        let is_users =
            |id: &FrameId| *self.selector.owner(*id) == Owner::User && visible.contains(id);
        let users = stack.iter().enumerate().filter(|(_, id)| is_users(id));
        users.map(|(at, &id)| (at, self.same_entry[id as usize])).collect()
    }

    /// The frame that stands for the line at which a stack's future was wrapped.
    pub(crate) fn wrap_site(&self, stack: &[FrameId]) -> Option<FrameId> {
        stack.last().map(|&id| self.same_entry[id as usize])
    }

    /// The kind of wait that the recording gives, or else that the frames tell.
    pub(crate) fn kind_of(&self, stack: &[FrameId], given: Option<WaitKind>) -> WaitKind {
        let is_users = |&id: &FrameId| *self.selector.owner(id) == Owner::User;
        let inside = &stack[..stack.iter().position(is_users).unwrap_or(stack.len())];
        let kind_of_frame = |&id: &FrameId| {
            KINDS.iter().find(|(_, prefixes)| self.has_any(id, prefixes)).map(|&(kind, _)| kind)
        };
        let yields = inside.iter().any(|&id| self.has_any(id, &YIELDS));
        // A client's own timeout or pool is no I/O.
        let kinds = || inside.iter().rev().filter_map(kind_of_frame);
        let within_io = |kind: &WaitKind| matches!(kind, WaitKind::Timer | WaitKind::Semaphore);
        let told = match kinds().next() {
            Some(WaitKind::Io) => kinds().find(within_io).or(Some(WaitKind::Io)),
            other => other,
        };
        given.or(yields.then_some(WaitKind::Worker)).or(told).unwrap_or(WaitKind::Other)
    }

    /// The place of a stack, and the user's frame that has called it.
    pub(crate) fn of(
        &self,
        stack: &[FrameId],
        given: Option<WaitKind>,
    ) -> (Place, Option<FrameId>) {
        let (kind, users) = (self.kind_of(stack, given), self.users_frames(stack));
        let outermost = self.wrap_site(stack).map(|id| (stack.len() - 1, id));
        let (at, frame) = users.first().copied().or(outermost).unzip();
        let awaited = self.awaited(&stack[..at.unwrap_or(0)], frame, kind);
        // The last frame is the line that has wrapped the future, and no caller.
        let callers = users.iter().skip(1).filter(|&&(at, _)| at + 1 < stack.len());
        let function = |id: FrameId| path::without_closures(self.selector.path(id));
        let caller =
            callers.map(|&(_, id)| id).find(|&id| Some(function(id)) != frame.map(function));
        (Place { kind, frame, awaited }, caller)
    }

    /// What `frame` awaits, given the frames inside it.
    fn awaited(&self, inside: &[FrameId], frame: Option<FrameId>, kind: WaitKind) -> String {
        if kind == WaitKind::Timer && inside.iter().any(|&id| self.has_any(id, &[TIMEOUT])) {
            return "timeout".to_owned();
        }
        let crate_of = |id: FrameId| self.selector.path(id).split("::").next();
        // The code of a macro such as `select!` has the name of the function that uses it.
        let tells = |&id: &FrameId| {
            self.recording().frame(id).origin() != Origin::Library
                && !self.has_any(id, &COMBINATORS)
                && Some(crate_of(id)) != frame.map(crate_of)
        };
        let Some(id) = inside.iter().copied().rfind(tells) else { return String::new() };
        if self.recording().frame(id).origin() == Origin::Marker {
            return self.recording().frame(id).name().to_owned();
        }
        let function = path::canonical(self.selector.path(id));
        let function = path::without_closures(&function);
        match function.strip_suffix("::poll") {
            Some(future) => path::last_segment(future).to_owned(),
            None => path::short(function).to_owned(),
        }
    }
}

/// A recording in which each stack is its place, as one frame. Two of these compare place by place.
pub(crate) fn by_place(recording: &Recording, name_of: impl Fn(&Place) -> String) -> Recording {
    let selector = Selector::for_text(recording);
    let (places, mut frames) = (Places::new(&selector), FrameTable::default());
    let mut samples = Vec::new();
    for (sample, _) in selector.exported() {
        let (place, _) = places.of(&sample.stack, sample.wait);
        let site = places.entry(place.frame.filter(|_| !place.is_of_runtime()));
        let function = site.as_ref().map(|site| path::canonical(site.name()));
        let function = function.as_deref().map(path::short);
        let data = FrameData {
            name: name_of(&place) + function.unwrap_or_default(),
            section: site.and_then(|site| site.section().cloned()),
            author: Author::User,
            ..Default::default()
        };
        let stack = vec![frames.intern(&StackTraceEntry::from_data(data))];
        samples.push(Sample { stack, ..sample.clone() });
    }
    Recording {
        frames: frames.into_frames(),
        polls: None,
        latencies: Default::default(),
        selection: Default::default(),
        ..recording.with_samples(samples)
    }
}
