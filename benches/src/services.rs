//! What a service pays: throughput, memory over time, labels, and C's heap.

use std::time::Instant;

use stackspy_workloads::serve::PAIRS;

use crate::pairs::{Median, Timer};
use crate::program::{Build, Program};

/// The sampled live heap and CPU time at 100 Hz, each with labels and a time axis.
const PROFILED: [&str; 5] = [
    "env",
    "STACKSPY=live,cpu",
    "STACKSPY_SAMPLE_EVERY=512KiB",
    "STACKSPY_PERIOD=10ms",
    "STACKSPY_VIEW=timeline",
];

fn worker(name: &str) -> Program {
    Program::build("workers", name, Build::Release)
}

pub fn run(timer: Timer) {
    println!();
    labels(timer);
    sqlite(timer);
    throughput(timer);
}

fn labels(timer: Timer) {
    let off = worker("labels").pinned();
    let on = off.under(&["env", "STACKSPY=alloc", "STACKSPY_LIMIT=0"]);
    let instructions = |way| worker("labels").with(&[way]).instructions_per_round() / PAIRS as f64;
    let of_loop = instructions("empty");
    for way in ["enter", "nested", "look-up", "future"] {
        let [on, off] =
            [&on, &off].map(|it| timer.compare([&it.with(&[way])], |[time]| time / PAIRS as f64));
        let added = instructions(way) - of_loop;
        println!(
            "label, {way}: {on} ns while recording; off, {off} ns and {added:.0} instructions"
        );
    }
}

fn sqlite(timer: Timer) {
    let (plain, tracked) = (worker("plain_sqlite"), worker("tracked_sqlite"));
    let live = tracked.under(&["env", "STACKSPY=live", "STACKSPY_CONTEXT_SIZE=all"]);
    println!("SQLite, tracked and off: {}", timer.ratio(&plain, &tracked));
    println!("SQLite, whole stacks and live heap: {}", timer.ratio(&plain, &live));
    let folder = tempfile::tempdir().unwrap();
    let output = folder.path().join("profile");
    let heaptrack = plain.under(&["heaptrack", "--output", output.to_str().unwrap()]);
    // Not pinned: its analyser is a second process, which may use the other CPU.
    let ratio = timer.compare([&plain, &heaptrack], |[plain, tracked]| tracked / plain);
    println!("SQLite, heaptrack: {ratio}");
}

/// One process at a time, since a waiting one's sampler would take from the other's turn.
fn throughput(timer: Timer) {
    let plain = worker("plain_service").with(&["1", "500"]);
    let profiled = worker("spied_service").with(&["1", "500"]).under(&PROFILED);
    let (began, mut ratios) = (Instant::now(), Vec::new());
    while began.elapsed().as_secs_f64() < timer.seconds * 60.0 {
        let rate = |program: &Program| program.results()[0];
        let [a, b, c, d] = [&plain, &profiled, &profiled, &plain].map(rate);
        ratios.extend([b / a, c / d]);
    }
    println!("throughput of the service, profiled over plain: {}", Median::of(ratios));
}

pub fn soak() {
    let results = worker("spied_service").with(&["10", "60000"]).under(&PROFILED).results();
    let resident: Vec<f64> = results.chunks(2).map(|minute| minute[1]).collect();
    println!("\nresident KiB of the profiled service after each minute: {resident:?}");
}
