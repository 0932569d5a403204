//! Runs the example service under its healthy load.

use std::time::{Duration, Instant};

use service::{load, server};
use stackspy_workloads::serve::RESULT;

/// Takes the number of stretches and their milliseconds as arguments. After a warm-up, prints for
/// each the requests a second and the resident KiB.
pub fn run() {
    let number = |at| std::env::args().nth(at).unwrap().parse::<u64>().unwrap();
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(4).enable_all().build();
    runtime.unwrap().block_on(async {
        let address = server::start().await.unwrap();
        load::browse(address, |count| count < 100).await.unwrap();
        for _ in 0..number(1) {
            let began = Instant::now();
            let end = began + Duration::from_millis(number(2));
            let served = load::browse(address, move |_| Instant::now() < end).await.unwrap();
            println!(
                "{RESULT}{} {}",
                served as f64 / began.elapsed().as_secs_f64(),
                resident_kib()
            );
        }
    });
    // SAFETY: Nothing is left to do. Nobody reads the reports at exit.
    unsafe { libc::_exit(0) }
}

fn resident_kib() -> String {
    let memory = std::fs::read_to_string("/proc/self/smaps_rollup").unwrap();
    let line = memory.lines().find_map(|line| line.strip_prefix("Rss:")).unwrap();
    line.trim().trim_end_matches(" kB").to_owned()
}
