//! Times a workload in turns: alone, under a task clock with an empty handler, and under the
//! sampler.
//!
//! All three are in one process, since two processes differ by more than the last two do.

use std::ffi::c_int;
use std::time::{Duration, Instant};

use stackspy::CpuSampler;
use stackspy_workloads::Workload;
use stackspy_workloads::serve::RESULT;

/// Long enough for one of the sampler's rounds.
const PHASE: Duration = Duration::from_millis(150);

/// What any signal-driven sampler must pay at 1 kHz.
struct EmptyHandler(c_int);

impl EmptyHandler {
    fn start() -> Self {
        extern "C" fn nothing(_: c_int) {}
        const F_SETSIG: c_int = 10;
        // `perf_event_attr`: a software task clock that counts in user mode.
        let attributes: [u64; 8] = [64 << 32 | 1, 1, 1_000_000, 0, 0, 1 << 5 | 1 << 6, 0, 0];
        // SAFETY: The handler does nothing, and the attributes have the size that they state.
        unsafe {
            libc::signal(libc::SIGPROF, nothing as *const () as usize);
            let open = libc::SYS_perf_event_open;
            let event = libc::syscall(open, &attributes, 0i64, -1i64, -1i64, 0i64) as c_int;
            assert_eq!(libc::fcntl(event, F_SETSIG, libc::SIGPROF), 0);
            assert_eq!(libc::fcntl(event, libc::F_SETOWN, libc::getpid()), 0);
            assert_eq!(libc::fcntl(event, libc::F_SETFL, libc::O_ASYNC), 0);
            Self(event)
        }
    }
}

impl Drop for EmptyHandler {
    fn drop(&mut self) {
        // SAFETY: The descriptor is ours.
        unsafe { libc::close(self.0) };
    }
}

/// Prints three times for each turn, for as many seconds as the second argument says.
fn main() {
    let arguments: Vec<String> = std::env::args().collect();
    let work = Workload::named(&arguments[1]).expect("the name of a workload").prepare();
    let began = Instant::now();
    let repeats = (1..).find(|_| (work(), began.elapsed() > PHASE).1).unwrap();
    let time = || {
        let began = Instant::now();
        (0..repeats).for_each(|_| work());
        began.elapsed().as_nanos()
    };
    let sampler = CpuSampler::builder().start().unwrap();
    sampler.set_collecting(false);
    let mut order = [0, 1, 2];
    while began.elapsed().as_secs_f64() < arguments[2].parse().unwrap() {
        let mut times = [0; 3];
        for at in order {
            let _handler = (at == 1).then(EmptyHandler::start);
            sampler.set_collecting(at == 2);
            times[at] = time();
            sampler.set_collecting(false);
        }
        order.rotate_left(1);
        println!("{RESULT}{} {} {}", times[0], times[1], times[2]);
    }
}
