//! SQLite with C's heap tracked.

#[global_allocator]
static ALLOC: stackspy::Allocator = stackspy::Allocator::system();
stackspy::track_malloc!();

#[expect(unexpected_cfgs, reason = "the tests choose the allocator by a flag")]
#[path = "../../../../tests/programs/sqlite.rs"]
mod program;

#[link(name = "sqlite3")]
unsafe extern "C" {}

fn main() {
    program::main();
}
