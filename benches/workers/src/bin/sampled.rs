//! The workloads under the sampler, or under a task clock with an empty handler.

use std::ffi::c_int;

/// What any signal-driven sampler must pay at 1 kHz.
fn start_empty_handler() {
    extern "C" fn nothing(_: c_int) {}
    // `perf_event_attr`: a software task clock that sends SIGTRAP from user mode.
    let mut attributes = [0u64; 16];
    attributes[..3].copy_from_slice(&[128 << 32 | 1, 1, 1_000_000]);
    attributes[5] = 1 << 5 | 1 << 6 | 1 << 36 | 1 << 37;
    // SAFETY: The handler does nothing, and the attributes have the size that they state.
    unsafe {
        libc::signal(libc::SIGTRAP, nothing as *const () as usize);
        assert!(
            libc::syscall(libc::SYS_perf_event_open, &attributes, 0i64, -1i64, -1i64, 0i64) >= 0
        );
    }
}

fn main() {
    stackspy_workloads::serve::serve(|mode| match mode {
        "off" => None,
        "empty" => (start_empty_handler(), None).1,
        _ => Some(stackspy::CpuSampler::builder().start().unwrap()),
    });
}
