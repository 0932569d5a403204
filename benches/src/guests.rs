//! What guest frames, probes, Lua and WebAssembly cost.

use stackspy_workloads::serve::PAIRS;

use crate::pairs::Timer;
use crate::program::{Build, Program};

pub fn mini(timer: Timer) {
    let mini = Program::build("workers", "mini", Build::Release);
    let with = |words: &str| mini.with(&words.split(' ').collect::<Vec<_>>());
    let instructions = |words| with(words).instructions_per_round();
    println!(
        "\npush and pop: {:.1} instructions",
        (instructions("pushes") - instructions("calls")) / PAIRS as f64
    );
    for (name, base, measured) in [
        ("guest frames", "bare", "framed"),
        ("idle probes", "framed", "probed"),
        ("counting roots", "framed", "probed root"),
        ("counting statements", "framed", "probed statement"),
        ("tier 1 over tier 0", "probed", "probed compiled"),
    ] {
        let (time, count) = (
            timer.ratio(&with(base), &with(measured)),
            instructions(measured) / instructions(base),
        );
        println!("fib, {name}: {time} in time, {count:.3} in instructions");
    }
    for tier in ["trees", "trees compiled"] {
        for depth in ["context", "whole"] {
            let slowdown = timer.ratio(&with(tier), &with(&format!("{tier} {depth}")));
            println!("exact allocations in {tier}, {depth}: {slowdown}");
        }
    }
    let programs =
        ["framed", "probed statement", "framed two-threads", "probed statement two-threads"]
            .map(with);
    let growth = timer.compare(programs.each_ref(), |[a, b, c, d]| (d / c) / (b / a));
    println!("counting statements, two threads over one: {growth}");
    for words in ["split", "split compiled"] {
        println!("60/30/10 {words}: {:.1?}", with(words).results());
    }
}

pub fn lua(timer: Timer) {
    const PROGRAMS: [&str; 5] = ["fib", "trees", "strings", "generators", "split"];
    for (backend, build) in [("Lua 5.4", Build::Release), ("LuaJIT", Build::LuaJit)] {
        let lua = Program::build("lua", "lua", build);
        println!("\n{backend:<34}{}", PROGRAMS.map(|name| format!("{name:>13}")).concat());
        let only_for_jit = (build == Build::LuaJit).then_some("without-stacks");
        let modes = only_for_jit.into_iter().chain(["idle", "cpu", "alloc"]);
        for (base, mode) in modes.map(|mode| ("plain", mode)).chain([("plain-with-thread", "cpu")])
        {
            let ratio = |name| timer.ratio(&lua.with(&[name, base]), &lua.with(&[name, mode]));
            let ratios = PROGRAMS.map(|name| format!("{:>13}", ratio(name)));
            println!("{:<34}{}", format!("{mode} over {base}"), ratios.concat());
        }
        let instructions = |name, mode| lua.with(&[name, mode]).instructions_per_round();
        let idle = PROGRAMS.map(|name| instructions(name, "idle") / instructions(name, "plain"));
        println!(
            "{:<34}{}",
            "idle, in instructions",
            idle.map(|it| format!("{it:>13.3}")).concat()
        );
        for mode in ["split", "split-in-coroutines"] {
            println!("75/25 {mode}: {:.1?}", lua.with(&["split", mode]).results());
        }
    }
}

pub fn wasm(timer: Timer) {
    let generated = Program::build("workers", "generated", Build::Release);
    println!("\nnanoseconds for a function: registered with all others, alone, and dropped");
    for count in ["10000", "100000", "1000000"] {
        println!("{count:>8} functions: {:.0?}", generated.with(&[count]).results());
    }
    let worker = Program::build("../adapters/wasmtime/tests", "worker", Build::Release);
    let ratio = |workload, base, mode| {
        timer.ratio(&worker.with(&[workload, base]), &worker.with(&[workload, mode]))
    };
    for workload in ["split", "calls"] {
        for mode in ["idle", "cpu", "wasmtime"] {
            println!("{workload}, {mode}: {}", ratio(workload, "plain", mode));
        }
        println!("{workload}, cpu over unattached: {}", ratio(workload, "unattached-cpu", "cpu"));
        let shares = worker.with(&[workload, "shares"]).results();
        println!("{workload}: heavy, light, the host and callers unknown: {shares:.2?}");
    }
    let shares = worker.with(&["split", "wasmtime-shares"]).results();
    println!("split by GuestProfiler: heavy, light and others: {shares:.2?}");
    for workload in ["few-stacks", "new-stacks"] {
        let slowdown = ratio(workload, "plain", "alloc");
        println!("exact allocations by a host function, {workload}: {slowdown}");
    }
}
