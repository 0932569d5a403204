//! Fills, indexes and queries a database in memory, once for each line of input, and prints the
//! nanoseconds. With `--cfg tracked`, C's heap counts.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::{null, null_mut};

#[cfg(tracked)]
#[global_allocator]
static ALLOC: stackspy::Allocator = stackspy::Allocator::system();
#[cfg(tracked)]
stackspy::track_malloc!();

unsafe extern "C" {
    fn sqlite3_open(name: *const c_char, database: *mut *mut c_void) -> c_int;
    fn sqlite3_close(database: *mut c_void) -> c_int;
    fn sqlite3_exec(
        database: *mut c_void,
        statements: *const c_char,
        callback: *const c_void,
        data: *mut c_void,
        error: *mut *mut c_char,
    ) -> c_int;
}

const FILL: &CStr = c"
    CREATE TABLE users (id INTEGER PRIMARY KEY, name TEXT, notes BLOB);
    WITH RECURSIVE ids(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM ids WHERE id < 30000)
    INSERT INTO users SELECT id, printf('user %d', id * 7919 % 5003), zeroblob(700) FROM ids;
    CREATE INDEX names ON users (name);";
const QUERY: &CStr = c"
    SELECT upper(name), count(*) FROM users WHERE name BETWEEN 'user 420' AND 'user 421' GROUP BY 1";

#[inline(never)]
fn use_database() {
    let mut database = null_mut();
    // SAFETY: The strings are C strings, and the database is open while it is used.
    unsafe {
        assert_eq!(sqlite3_open(c":memory:".as_ptr(), &mut database), 0);
        for statements in [FILL].into_iter().chain([QUERY; 2000]) {
            let (text, none) = (statements.as_ptr(), null_mut());
            assert_eq!(sqlite3_exec(database, text, null(), none, null_mut()), 0);
        }
        assert_eq!(sqlite3_close(database), 0);
    }
}

pub fn main() {
    for _ in std::io::stdin().lines() {
        let began = std::time::Instant::now();
        use_database();
        println!("result {}", began.elapsed().as_nanos());
    }
}
