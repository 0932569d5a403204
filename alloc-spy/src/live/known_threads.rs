//! The threads that have used a heap that is scanned. They may have ended.

stackspy_process::if_linux_port!({
    use std::ops::Range;

    use hashbrown::HashMap;
    use stackspy_process::thread_stack;
    use stackspy_process::threads::{self, ThreadId};

    use super::spin::Spin;

    /// Where a thread has its stack and its thread-locals.
    #[derive(Clone)]
    pub(crate) struct KnownThread {
        pub(crate) id: ThreadId,
        pub(crate) stack: Range<usize>,
        pub(crate) control_block: usize,
    }

    /// The threads, by the start of their stacks. Use this with the gate at `InHook`.
    #[derive(Default)]
    pub(crate) struct KnownThreads(Spin<HashMap<usize, KnownThread>>);

    impl KnownThreads {
        pub(super) fn add_current(&self) {
            let (stack, control_block) = (thread_stack::bounds(), thread_stack::control_block());
            let thread = KnownThread { id: threads::current(), stack, control_block };
            self.0.with(|threads| threads.insert(thread.stack.start, thread));
        }

        pub(crate) fn all(&self) -> Vec<KnownThread> {
            self.0.with(|threads| threads.values().cloned().collect())
        }
    }
} else {
    /// Without a scanner, no thread needs to be known.
    #[derive(Default)]
    pub(crate) struct KnownThreads {}

    impl KnownThreads {
        pub(super) fn add_current(&self) {}
    }
});
