//! Measures what stackspy costs, beside its peers. It builds the programs that it times.

mod allocations;
mod pairs;
mod program;

use clap::{Parser, ValueEnum};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Section {
    /// Slowdown of each allocation mode, in release
    Alloc,
    /// The same under dhat, heapscope, heaptrack, stats_alloc and rpprof
    Peers,
    /// Slowdown in the default debug profile, beside dhat
    Debug,
    /// Idle instructions, two threads, start-up, memory and report time
    Costs,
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
            Section::Debug => allocations::debug(timer),
            Section::Costs => allocations::costs(timer),
        }
    }
}
