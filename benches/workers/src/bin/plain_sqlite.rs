//! SQLite without stackspy.

#[expect(unexpected_cfgs, reason = "the tests choose the allocator by a flag")]
#[path = "../../../../tests/programs/sqlite.rs"]
mod program;

#[link(name = "sqlite3")]
unsafe extern "C" {}

fn main() {
    program::main();
}
