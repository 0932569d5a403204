//! Checks a baseline in the way that its arguments say.

use std::hint::black_box;

use stackspy::Budget;

#[global_allocator]
static ALLOC: stackspy::Allocator = stackspy::Allocator::system();

fn has(word: &str) -> bool {
    std::env::args().any(|argument| argument == word)
}

fn make(count: usize, leaks: bool) {
    for _ in 0..count {
        let block = black_box(Vec::<u8>::with_capacity(100));
        if leaks {
            std::mem::forget(block);
        }
    }
}

fn budget() -> Budget {
    let budget = Budget::new().baseline("shared").pin_live_heap(has("live"));
    if has("strict") { budget.fail_if_stale(true) } else { budget }
}

fn large() {
    let (count, leaks) = (if has("fewer") { 40 } else { 50 }, has("leaks"));
    budget().check(|| make(count, leaks));
}

fn small() {
    budget().check(|| make(1, false));
}

/// Allocates what `large` does, and keeps it.
fn keeps() {
    budget().check(|| make(50, true));
}

fn main() {
    std::env::set_current_dir("/").unwrap();
    if has("large") {
        large();
    }
    if has("small") {
        small();
    }
    if has("keeps") {
        keeps();
    }
}
