//! How true the sampler is, and what it costs.

use crate::allocations::{heading, row};
use crate::pairs::Timer;
use crate::program::{Build, Program};

pub fn run(timer: Timer) {
    let facts = Program::build("workers", "sampler_facts", Build::Release);
    println!();
    for (fact, meaning) in [
        ("1kHz", "% of the samples asked for, % of CPU time placed, a 60/30/10 split"),
        ("10kHz", "the same"),
        ("timers", "the same"),
        ("handler", "µs for 32 frames"),
        ("rooted", "% of stacks that reach the root, for each workload"),
        ("memory", "KiB after one second at 10 kHz, and after five"),
    ] {
        println!("{fact}: {:.1?}  ({meaning})", facts.with(&[fact]).results());
    }
    for peer in ["pprof_cpu", "rpprof_cpu"] {
        println!(
            "{peer}: {} samples a second of 1,000",
            Program::build("peers", peer, Build::Release).results()[0]
        );
    }
    let sampled = Program::build("workers", "sampled", Build::Release);
    heading("slowdown at 1 kHz");
    // The workers stay on one CPU, so the collector's time counts.
    for (name, mode) in [("empty handler", "empty"), ("stackspy", "cpu")] {
        row(name, |work| timer.ratio(&sampled.with(&[work, "off"]), &sampled.with(&[work, mode])));
    }
}
