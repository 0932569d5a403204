//! Prints the samples a second that pprof-rs or rpprof delivers when asked for 1,000.

use stackspy_workloads::serve::{RESULT, repeat_for, spin};

macro_rules! samples {
    ($peer:ident) => {{
        let guard = $peer::ProfilerGuard::new(1000).unwrap();
        repeat_for(2.0, || spin(100_000));
        guard.report().build().unwrap().data.values().sum::<isize>()
    }};
}

fn main() {
    let samples = if std::env::args().any(|peer| peer == "rpprof") {
        samples!(rpprof)
    } else {
        samples!(pprof)
    };
    println!("{RESULT}{}", samples / 2);
}
