//! What a service pays: throughput, labels, and C's heap.

use std::time::Instant;

use stackspy_workloads::serve::PAIRS;

use crate::median::Median;
use crate::pairs::{Timer, Worker};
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
    throughput(timer, &PROFILED);
}

fn labels(timer: Timer) {
    let off = worker("labels").pinned();
    let on = off.under(&["env", "STACKSPY=alloc", "STACKSPY_LIMIT=0"]);
    let instructions = |way| worker("labels").with(&[way]).instructions_per_round() / PAIRS as f64;
    let of_loop = instructions("empty");
    for way in ["enter", "nested", "look-up", "future", "poll"] {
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
    // heaptrack is not pinned: its analyser is a second process, which may use the other CPU.
    let ratio = timer.compare([&plain, &heaptrack], |[plain, tracked]| tracked / plain);
    println!("SQLite, heaptrack: {ratio}");
}

/// Each pair of processes gives one ratio, since they differ more than their rounds do.
pub fn throughput(timer: Timer, profiled: &[&str]) {
    const TURNS: usize = 10;
    let programs = [worker("plain_service"), worker("spied_service").under(profiled)];
    let (began, mut ratios) = (Instant::now(), Vec::new());
    while began.elapsed().as_secs_f64() < timer.seconds * 60.0 {
        let (mut workers, mut times) = (programs.each_ref().map(Worker::start), [0.0; 2]);
        // The sampler finds the threads, and the walker learns their rules.
        for at in [0, 1, 1, 0] {
            workers[at].round_and_stop();
        }
        for at in [0, 1, 1, 0].repeat(TURNS / 2) {
            times[at] += workers[at].round_and_stop();
        }
        ratios.push(times[0] / times[1]);
    }
    println!("throughput of the service, profiled over plain: {}", Median::of(ratios));
}
