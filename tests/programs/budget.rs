//! Checks a budget or a baseline on work that gains a `clone` when asked to.

use std::hint::black_box;

#[global_allocator]
static ALLOC: stackspy::Allocator = stackspy::Allocator::system();

fn remember(name: &String) {
    black_box(name.clone());
}

fn parse(regressed: bool) {
    let names: Vec<String> = (0..20).map(|number| format!("name {number:03}")).collect();
    if regressed {
        remember(&names[0]);
    }
}

fn main() {
    let has = |word: &str| std::env::args().any(|argument| argument == word);
    let regressed = has("regressed");
    let budget = if has("baseline") {
        let tolerance = if has("tolerant") { 10.0 } else { 0.0 };
        stackspy::Budget::new().baseline("parse").tolerance_percent(tolerance)
    } else {
        stackspy::Budget::new().max_allocations(21)
    };
    budget.check(|| parse(regressed));
}
