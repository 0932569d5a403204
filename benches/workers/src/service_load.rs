//! Runs the example service under its healthy load.

use service::{load, server};
use stackspy_workloads::serve::serve_rounds;

const REQUESTS_OF_CLIENT: u64 = 500;

/// Serves rounds of requests, and calls `after_round` after each.
pub fn run(after_round: impl Fn()) {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(4).enable_all().build();
    let runtime = runtime.unwrap();
    let address = runtime.block_on(server::start()).unwrap();
    let round = || load::browse(address, |count| count < REQUESTS_OF_CLIENT);
    serve_rounds(|| {
        runtime.block_on(round()).unwrap();
        after_round();
    });
    // SAFETY: Nothing is left to do. Nobody reads the reports at exit.
    unsafe { libc::_exit(0) }
}
