//! The probes, tracer and compilation events of stackspy.
//!
//! This crate is plumbing: programs use what `stackspy` re-exports, and nothing else is stable.
#![forbid(unsafe_code)]

mod attachment;
mod compilation;
mod compilation_log;
mod counter;
mod engine;
mod event;
mod execution;
mod node;
mod probe;
mod process_run;
mod static_probe;
mod subscription;
mod tracer;

pub use attachment::Attachment;
pub use compilation::CompileActivity;
pub use compilation::{Compilations, QueuedCompilation, RunningCompilation};
pub use compilation_log::{CompilationEvent, CompilationLog, CompilationStage};
pub use engine::{Engine, ProbeListener, TrapError};
pub use event::Event;
pub use execution::{Execution, KeptExecution};
pub use node::{Node, ProbeSlot, Prober, ProberId, Probing};
pub use probe::Instrument;
pub use probe::Probe;
#[doc(hidden)]
pub use static_probe::StaticProbe;
pub use subscription::Subscription;
pub use tracer::{CpuTracer, CpuTracerBuilder, Payload, StillCollecting};
