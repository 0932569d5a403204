//! How true the sampler is, and what it costs.

use stackspy_workloads::Workload;

use crate::median::Median;
use crate::pairs::Timer;
use crate::program::{Build, Program};

pub fn run(timer: Timer) {
    let facts = Program::build("workers", "sampler_facts", Build::Release);
    println!();
    for (fact, meaning) in [
        ("1kHz", "% of the samples asked for, % of CPU time placed, a 60/30/10 split"),
        ("10kHz", "the same"),
        ("timers", "the same"),
        ("short", "% of the time of 2.5 ms threads placed, one and two at a time"),
        ("idle", "% of a processor: cpu, and cpu with wall; with 1,000 threads: cpu, and wall"),
        ("wall", "% of wall time placed, % of a processor for the looks"),
        ("rooted", "% of stacks that reach the root, for each workload"),
        ("memory", "KiB after one second at 10 kHz, and after five"),
    ] {
        println!("{fact}: {:.2?}  ({meaning})", facts.with(&[fact]).results());
    }
    let runs: Vec<_> = (0..15).map(|_| facts.with(&["handler"]).results()).collect();
    let [mean, median] = [0, 1].map(|at| Median::of(runs.iter().map(|run| run[at]).collect()));
    println!("handler, µs for 32 frames: mean {mean}, median {median}");
    for peer in ["pprof_cpu", "rpprof_cpu"] {
        println!(
            "{peer}: {} samples a second of 1,000",
            Program::build("peers", peer, Build::Release).results()[0]
        );
    }
    slowdown(timer);
}

fn slowdown(timer: Timer) {
    // The program runs on one CPU, so that the time of the sampler's threads counts.
    let sampled = Program::build("workers", "sampled", Build::Release).pinned();
    let seconds = (timer.seconds * 15.0).to_string();
    let times = Workload::TUNED.map(|work| sampled.with(&[work.name(), &seconds]).results());
    println!("\nslowdown at 1 kHz, for each tuned workload and their mean");
    for (name, over, under) in
        [("empty handler", 1, 0), ("stackspy", 2, 0), ("stackspy over the empty handler", 2, 1)]
    {
        let ratios =
            |times: &Vec<f64>| times.chunks(3).map(|turn| turn[over] / turn[under]).collect();
        let medians = times.each_ref().map(ratios).map(Median::of);
        let each = medians.map(|median| median.to_string()).join(" ");
        println!("{name}: {each}, {}", Median::geometric_mean(&medians));
    }
}
