//! An in-process profiler. It needs no build flags, and stays exact under parallel tests.
//!
//! Add one line, and run the program or its tests with `STACKSPY=alloc`:
//!
//! ```
//! #[global_allocator]
//! static ALLOC: stackspy::Allocator = stackspy::Allocator::system();
//! # fn main() {}
//! ```
//!
//! | To | Use |
//! |---|---|
//! | see where a piece of code allocates | [`AllocSpy`], [`measure`] |
//! | fail a test that allocates too much | [`Budget`] |
//! | see where time goes | [`CpuSampler`] |
//! | read a service's profile while it runs | [`process`], [`SharedAllocSpy`] |
//! | tell its routes or tenants apart | [`Labels`] |
//! | find the slow await, the long poll or the leaked task | [`AsyncSpy`], [`wrap`] |
//! | see what C libraries allocate | [`track_malloc!`] |
//! | show the functions of a language that you implement | [`guest`] |
//! | count its executions, or get coverage | [`probe`](mod@probe), [`CpuTracer`] |
//! | tell which benchmark repetitions met a JIT compilation | [`RepetitionRecorder`] |
//!
//! Every instrument starts in one of two ways. `open(name)` obeys the environment and prints its
//! report. `builder()…start()` always records, prints nothing, and returns an error if it cannot.
//! `close` ends either.
//!
//! | Feature | Adds |
//! |---|---|
//! | `baselines`, by default | [`Budget::baseline`] |
//! | `json`, `pprof`, `html`, `csv`, by default | files of that format; [`Profile::load`] needs `json` |
//! | `compressed-debug-info`, by default | files and lines from debug info that the linker has compressed |
//! | `cpp-names`, by default | the names of C++ functions, which are otherwise shown mangled |
//! | `serve` | `STACKSPY_SERVE` and the module `serve`: profiles over HTTP, with Go's `/debug/pprof` routes |
//! | `tower` | `RequestLayer`, which labels each request of a tower service |
//! | `tracing` | `LabelLayer`, which turns spans into labels |
//! | `svg` | flame graphs in SVG |

mod async_spy;
#[cfg(feature = "tracing")]
mod label_layer;
pub mod process;
mod repetitions;
#[cfg(feature = "tower")]
mod request_layer;
#[cfg(feature = "serve")]
pub mod serve;

/// Puts the frames of a guest language into samples and allocation contexts.
///
/// A runtime supplies its stack in one of three ways:
///
/// - **Pushed.** It calls [`GuestFrame::enter`](guest::GuestFrame::enter), or [`push`](guest::push) and
///   [`pop`](guest::pop), around each guest call.
/// - **Deferred.** If its stack cannot be read at an arbitrary instruction, it holds a
///   [`DeferredStack`](guest::DeferredStack) and supplies the frames at its next safe point.
/// - **Generated code.** It registers its machine code as [`GeneratedCode`](guest::GeneratedCode),
///   which is then walked like Rust's.
///
/// If it runs code on stacks of its own, it registers each as a [`Fiber`](guest::Fiber).
pub mod guest {
    pub use stackspy_stacks::guest::{
        Coroutine, DeferredStack, Fiber, FrameGuard, GeneratedCode, GeneratedCodeBuilder,
        GuestFrame, Resumed, StackReading, Unwinding, declare_constructor, declare_interpreter,
        declare_interpreter_dependency, depth, is_tag_sampled, pop, push, push_from_hook,
        replace_top, set_tier, truncate,
    };
}

/// How a runtime opens itself to tools: probes, instruments and compilation events.
///
/// All of it belongs to an [`Engine`](probe::Engine). The runtime gives places in guest programs
/// a [`Probe`](probe::Probe) each, and enters it whenever the place runs. Tools attach
/// [`Instrument`](probe::Instrument)s, or count with the [`CpuTracer`].
pub mod probe {
    pub use stackspy_probe::{
        Attachment, CompilationEvent, CompilationLog, CompilationStage, Compilations, Engine,
        Event, Execution, Instrument, KeptExecution, Node, Probe, ProbeListener, ProbeSlot, Prober,
        ProberId, Probing, QueuedCompilation, RunningCompilation, Subscription, TrapError,
    };
}

pub use async_spy::{AsyncSpy, AsyncSpyBuilder};
#[cfg(feature = "tracing")]
pub use label_layer::LabelLayer;
pub use repetitions::Repetition;
pub use repetitions::RepetitionRecorder;
#[cfg(feature = "tower")]
pub use request_layer::{RequestLayer, RequestService};
pub use stackspy_alloc_spy::{
    AllocReport, AllocSpy, AllocSpyBuilder, Allocator, Budget, BudgetError, Entered, NotInstalled,
    ScopeHandle, SharedAllocSpy, diff, measure, measure_future, track_malloc,
};
pub use stackspy_model::{Limit, Metric, SourceFilter, SourceSection, StackTraceEntry, Tag, View};
pub use stackspy_probe::{CpuTracer, CpuTracerBuilder, Payload, StillCollecting, probe};
pub use stackspy_process::unrecorded;
pub use stackspy_report::{
    Change, Context, Coverage, Diff, FileError, Label, Profile, ProfileRow, Site, SourceCoverage,
};
pub use stackspy_sampler::{Clock, CpuSampler, CpuSamplerBuilder, SamplerError, ThreadStack};
pub use stackspy_stacks::labels::{LabelGuard, Labelled, Labels, wrap};
pub use stackspy_stacks::release_symbols;
