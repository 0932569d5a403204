//! What `STACKSPY=async` costs in time and memory.

use stackspy_workloads::serve::MESSAGES;

use crate::pairs::{Timer, Worker};
use crate::program::{Build, Program};
use crate::services;

const ASYNC: [&str; 2] = ["env", "STACKSPY=async"];

pub fn run(timer: Timer) {
    let off = Program::build("workers", "futures", Build::Release);
    println!();
    let messages = off.with(&["messages"]).pinned();
    let each = timer.compare([&messages], |[time]| time / MESSAGES as f64);
    println!("a message between two tasks: {each} ns");
    for variables in [&ASYNC[..], &["env", "STACKSPY=cpu", "STACKSPY_PERIOD=10ms"]] {
        let pair = [&messages, &messages.under(variables)];
        let added = timer.compare(pair, |[off, on]| (on - off) / MESSAGES as f64);
        println!("added to it by {}: {added} ns", variables[1]);
    }

    let mut short = Worker::start(&off.with(&["short"]).under(&ASYNC));
    let after_round = |_| {
        short.round();
        short.resident_kib()
    };
    println!(
        "resident KiB after each further 100,000 tasks: {:?}",
        Vec::from_iter((0..20).map(after_round))
    );
    drop(short);

    let [plain, followed] = [off.clone(), off.under(&ASYNC)].map(|program| {
        let mut worker = Worker::start(&program.with(&["leaked"]));
        let before = worker.resident_kib();
        worker.round();
        (worker.resident_kib() - before) * 1024 / 100_000
    });
    println!("bytes for each of 100,000 tasks alive: {plain}, and {followed} while followed");

    services::throughput(timer, &ASYNC);
}
