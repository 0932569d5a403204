//! What a scan for holders costs, as the heap grows.

use crate::median::Median;
use crate::program::{Build, Program};

const TURNS: usize = 3;

pub fn run() {
    let program = Program::build("workers", "scans", Build::Release);
    println!("\n{:<20}{:>18}{:>18}{:>18}", "scans", "pause in ms", "seconds", "bytes a block");
    let heaps = [
        ("list", 1_000_000),
        ("list", 10_000_000),
        ("shuffled", 1_000_000),
        ("shuffled", 10_000_000),
        ("pages", 1 << 18),
    ];
    for (shape, blocks) in heaps {
        let turns = Vec::from_iter(
            (0..TURNS).map(|_| program.with(&[shape, &blocks.to_string()]).results()),
        );
        let median = |at: usize, divisor: f64| {
            Median::of(turns.iter().map(|turn| turn[at] / divisor).collect())
        };
        println!(
            "{:<20}{:>18}{:>18}{:>18}",
            format!("{shape}, {blocks}"),
            median(0, 1.0),
            median(1, 1.0),
            median(2, f64::from(blocks))
        );
    }
}
