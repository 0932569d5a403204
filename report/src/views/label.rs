//! Recognises allocations that come and go between runs for reasons hidden in excluded frames.

use std::fmt;

use stackspy_model::path;

/// Why an allocation may not be the measured code's own doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Label {
    /// The buffer in which libtest captures `println!`. It is not there with `--nocapture`.
    TestOutput,
    /// A panic's message, payload or backtrace.
    Panic,
    /// The first use of a `LazyLock`, `OnceLock` or thread-local.
    OneTime,
    /// Starting a thread.
    ThreadSpawn,
    /// libtest's own work around a test, such as sending its result.
    TestHarness,
}

impl Label {
    /// The label that a frame with this plain path gives to the allocations beneath it.
    pub(crate) fn of_frame(path: &str) -> Option<Self> {
        let method = path::last_segment(path);
        let is_library = path::is_library(path) || path.starts_with("once_cell::");
        let has = |part: &str| path.contains(part);
        match method {
            _ if !is_library => None,
            "print_to_buffer_if_capture_used" => Some(Self::TestOutput),
            "panic_fmt"
            | "panic_with_hook"
            | "rust_panic_with_hook"
            | "begin_panic"
            | "rust_panic"
            | "resume_unwind" => Some(Self::Panic),
            "call" | "call_once" | "call_once_force" if has("::Once::") => Some(Self::OneTime),
            "initialize" | "try_initialize" | "get_or_init_slow" | "initialize_or_wait"
            | "try_init" | "really_init"
                if has("thread_local") || has("once") || has("lazy") =>
            {
                Some(Self::OneTime)
            }
            "spawn" | "spawn_unchecked" | "spawn_unchecked_" | "spawn_scoped" | "scope"
                if has("::thread::") =>
            {
                Some(Self::ThreadSpawn)
            }
            _ if path.starts_with("test::run_test") => Some(Self::TestHarness),
            _ => None,
        }
    }

    /// Whether the label holds even when the program's own code lies between it and the
    /// allocator. A `Display` impl that allocates inside `println!` is not libtest's doing.
    pub(crate) fn covers_callees(self) -> bool {
        matches!(self, Self::Panic | Self::OneTime)
    }
}

/// The label that a function with this name gives to the allocations beneath it.
pub fn label_of_function(name: &str) -> Option<Label> {
    Label::of_frame(&path::plain(name))
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::TestOutput => "captured test output",
            Self::Panic => "panic",
            Self::OneTime => "one-time initialiser",
            Self::ThreadSpawn => "thread spawn",
            Self::TestHarness => "test harness",
        })
    }
}
