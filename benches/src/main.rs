//! Measures what stackspy costs, beside its peers. It builds the programs that it times.

mod allocations;
mod dependency;
mod formats;
mod futures;
mod guests;
mod median;
mod memory;
mod pairs;
mod platforms;
mod program;
mod sampler;
mod scans;
mod services;
mod unchanged;

use clap::{Parser, ValueEnum};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Section {
    /// Slowdown of each allocation mode, in release
    Alloc,
    /// Slowdown under dhat, heapscope, heaptrack, stats_alloc and rpprof
    Peers,
    /// Whole runs under `stackspy run` beside heaptrack, and a suite under `cargo stackspy test`
    Run,
    /// Slowdown in the default debug profile, beside dhat
    Debug,
    /// Idle instructions, start-up, memory and report time
    Costs,
    /// Two threads over one, and the memory of 2,000
    Threads,
    /// Crates and build time as a dependency, beside dhat
    Build,
    /// The sampler, beside pprof-rs and rpprof
    Sampler,
    /// Labels, C's heap beside heaptrack, and the example service's throughput
    Services,
    /// The time and memory that following wrapped futures takes
    Async,
    /// The memory of writes and scrapes, in a large program
    Memory,
    /// The example service's memory over ten minutes
    Soak,
    /// The time, the pause and the memory of a scan for holders
    Scans,
    /// Guest frames and probes, on the example language
    Guests,
    /// Lua 5.4 and LuaJIT
    Lua,
    /// Generated code, and wasmtime beside its own profiler
    Wasm,
    /// Slowdowns with static musl and under Wine, beside those with glibc
    Platforms,
    /// The command on large profiles, and the page in Chromium
    Formats,
}

/// Measures stackspy. Every ratio is the median of interleaved pairs.
#[derive(Parser)]
struct Arguments {
    /// The parts to run [default: all]
    sections: Vec<Section>,
    /// Seconds to spend on each ratio
    #[arg(long, default_value_t = 2.0)]
    seconds: f64,
}

fn main() {
    let Arguments { sections, seconds } = Arguments::parse();
    let timer = pairs::Timer { seconds };
    let wanted = |section: &&Section| sections.is_empty() || sections.contains(section);
    for section in Section::value_variants().iter().filter(wanted) {
        match section {
            Section::Alloc => allocations::modes(timer),
            Section::Peers => allocations::peers(timer),
            Section::Run => unchanged::run(timer),
            Section::Debug => allocations::debug(timer),
            Section::Costs => allocations::costs(),
            Section::Threads => allocations::threads(timer),
            Section::Build => dependency::run(),
            Section::Sampler => sampler::run(timer),
            Section::Services => services::run(timer),
            Section::Async => futures::run(timer),
            Section::Memory => memory::reports(),
            Section::Soak => memory::soak(),
            Section::Scans => scans::run(),
            Section::Guests => guests::mini(timer),
            Section::Lua => guests::lua(timer),
            Section::Wasm => guests::wasm(timer),
            Section::Platforms => platforms::run(timer),
            Section::Formats => formats::run(),
        }
    }
}
