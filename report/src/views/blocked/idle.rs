//! Tells a thread that waits for work from one that is held up in its work.

use std::collections::BTreeSet;

use stackspy_model::{FrameId, Owner, Sample, path};

use crate::views::selector::Selector;

/// The functions in which a thread waits until there is something for it to do.
const WAITS_FOR_WORK: [&str; 9] = [
    "accept",
    "epoll_wait",
    "join",
    "park",
    "park_timeout",
    "recv",
    "recv_timeout",
    "wait_timeout",
    "wait_while",
];

/// Judges the waits of one recording.
pub(crate) struct Idleness<'s, 'a> {
    selector: &'s Selector<'a>,
    /// Without any frame of the user's, no thread can be said to run none of them.
    knows_users_code: bool,
}

impl<'s, 'a> Idleness<'s, 'a> {
    pub(crate) fn new(selector: &'s Selector<'a>) -> Self {
        let mut ids = 0..selector.recording.frames.len() as FrameId;
        Self { selector, knows_users_code: ids.any(|id| *selector.owner(id) == Owner::User) }
    }

    fn is_users(&self, id: FrameId) -> bool {
        *self.selector.owner(id) == Owner::User
    }

    /// Whether a thread that waits runs none of the user's code, or waits for work in its outermost
    /// function. Under a label or in a task, it has work.
    pub(crate) fn is_idle(&self, sample: &Sample) -> bool {
        let stack = &sample.stack[..];
        if sample.wait.is_none()
            || !self.knows_users_code
            || !sample.labels.is_empty()
            || self.is_in_task(stack)
        {
            return false;
        }
        let Some(innermost) = stack.iter().position(|&id| self.is_users(id)) else { return true };
        let mut called = stack[..innermost].iter().map(|&id| self.selector.path(id));
        if sample.thread.as_deref() == Some("main") && called.clone().any(is_block_on) {
            return true;
        }
        let users = stack.iter().filter(|&&id| self.is_users(id)).map(|&id| self.selector.path(id));
        let functions: BTreeSet<_> = users.filter(|path| !path::is_closure(path)).collect();
        functions.len() <= 1 && called.any(waits_for_work)
    }

    /// Whether an executor is polling a future.
    fn is_in_task(&self, stack: &[FrameId]) -> bool {
        let path = |id: FrameId| self.selector.path(id);
        // tokio runs each worker's loop as a task of its blocking pool.
        let is_worker = |&id: &FrameId| path(id).contains("::multi_thread::worker::");
        let stack = &stack[..stack.iter().rposition(is_worker).unwrap_or(stack.len())];
        let polls =
            |&id: &FrameId| polls_future(self.selector.recording.frame(id).name(), path(id));
        // In an optimised build, `block_on` may call the future's body itself.
        let executor = stack.iter().rposition(|&id| is_block_on(path(id))).unwrap_or(0);
        stack.iter().any(polls) || stack[..executor].iter().any(|&id| self.is_users(id))
    }
}

fn is_block_on(path: &str) -> bool {
    path::without_closures(&path::canonical(path)).ends_with("block_on")
}

/// Whether a function polls a future, unlike the `poll` of libc or mio, which waits for events.
fn polls_future(name: &str, path: &str) -> bool {
    match path::last_segment(path) {
        "poll" if name.contains("Future") => true,
        "poll" | "poll_future" | "poll_inner" => path.starts_with("tokio::runtime::task::"),
        "run" => path.starts_with("async_task::"),
        other => other.starts_with("{async_"),
    }
}

fn waits_for_work(path: &str) -> bool {
    path.ends_with("Condvar::wait")
        // `recv` alone is the system call, which reads a socket.
        || (WAITS_FOR_WORK.contains(&path::last_segment(path)) && path != "recv")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;
    use stackspy_model::{Kind, WaitKind};

    use super::*;
    use crate::examples::recording_of;

    const WORKER: &str = "tokio::runtime::blocking::pool::Inner::run tokio::runtime::task::raw::poll \
        tokio::runtime::task::core::Core::poll tokio::runtime::scheduler::multi_thread::worker::run \
        tokio::runtime::scheduler::multi_thread::worker::Context::run";
    const MAIN: &str = "app::main tokio::runtime::runtime::Runtime::block_on";

    /// Each executor's frames, and those through which it polls a task.
    const EXECUTORS: [(&str, &str); 5] = [
        (WORKER, "tokio::runtime::task::raw::poll"),
        (
            WORKER,
            "tokio::runtime::task::harness::poll_future::{{closure}} <core::pin::Pin<P>~as~core::future::Future>::poll",
        ),
        (MAIN, "app::main::{{closure}}"),
        ("smol::Executor::tick", "async_task::raw::RawTask::run"),
        ("app::main smol::block_on::{{closure}}", "app::main::{async_block#0}"),
    ];
    const HANDLERS: [&str; 4] =
        ["app::handle::{{closure}}", "app::handle::{{closure}} app::load", "json::read", ""];
    const WAITS: [&str; 5] = [
        "std::sync::mpsc::Receiver::recv std::thread::park",
        "std::net::TcpStream::read recv",
        "std::sync::Condvar::wait",
        "tokio::runtime::handle::Handle::block_on tokio::runtime::park::Inner::park",
        "tokio::runtime::io::Driver::turn mio::poll::Poll::poll epoll_wait",
    ];

    fn is_idle(thread: &str, stack: &[&str]) -> bool {
        let mut recording = recording_of(Kind::Wall, [(&*stack.join(" "), 1), ("app::main", 1)]);
        (recording.samples[0].wait, recording.samples[0].thread) =
            (Some(WaitKind::Lock), Some(thread.into()));
        Idleness::new(&Selector::for_text(&recording)).is_idle(&recording.samples[0])
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn an_executor_is_idle_just_while_it_polls_no_task(
            (executor, poll) in select(&EXECUTORS),
            handler in select(&HANDLERS),
            wait in select(&WAITS),
        ) {
            let thread = if executor.starts_with("app::main") { "main" } else { "worker" };
            prop_assert!(!is_idle(thread, &[executor, poll, handler, wait]));
            prop_assert!(is_idle(thread, &[executor, wait]));
        }
    }

    #[test]
    fn a_thread_is_idle_only_in_its_outermost_function() {
        assert!(is_idle("logger", &["app::logger", WAITS[0]]));
        assert!(!is_idle("logger", &["app::logger app::flush", WAITS[0]]));
        assert!(!is_idle("logger", &["app::logger", WAITS[1]]));
    }
}
