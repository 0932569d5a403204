//! Prints the samples a second that the `pprof` crate delivers when asked for 1,000.

use stackspy_workloads::serve::{RESULT, repeat_for, spin};

fn main() {
    let guard = pprof::ProfilerGuard::new(1000).unwrap();
    repeat_for(2.0, || spin(100_000));
    println!("{RESULT}{}", guard.report().build().unwrap().data.values().sum::<isize>() / 2);
}
