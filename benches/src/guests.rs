//! What guest frames, probes and Lua cost.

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
        for mode in only_for_jit.into_iter().chain(["idle", "cpu", "alloc"]) {
            let ratio = |name| timer.ratio(&lua.with(&[name, "plain"]), &lua.with(&[name, mode]));
            println!("{mode:<34}{}", PROGRAMS.map(|name| format!("{:>13}", ratio(name))).concat());
        }
        for mode in ["split", "split-in-coroutines"] {
            println!("75/25 {mode}: {:.1?}", lua.with(&["split", mode]).results());
        }
    }
}
