//! Registers as many functions as the argument says, and prints the nanoseconds for each: all in
//! one registration, one by one in a scattered order, and to drop those.

use std::time::Instant;

use stackspy::guest::{GeneratedCode, GuestFrame, Unwinding};
use stackspy_workloads::serve::RESULT;

const FUNCTION_BYTES: usize = 64;
/// The stride is a prime, so that it visits every function once.
const STRIDE: usize = 7919;

fn timed<T>(count: usize, work: impl FnOnce() -> T) -> T {
    let began = Instant::now();
    let result = work();
    println!("{RESULT}{}", began.elapsed().as_nanos() as f64 / count as f64);
    result
}

fn main() {
    let count: usize = std::env::args().nth(1).unwrap().parse().unwrap();
    let code = vec![0x90; count * FUNCTION_BYTES];
    let offsets = |number: usize| number * FUNCTION_BYTES..(number + 1) * FUNCTION_BYTES;
    let frame = |kind: &str, number: usize| [GuestFrame::new(&format!("{kind}{number}"), None)];
    drop(timed(count, || {
        let mut builder = GeneratedCode::builder(&code, Unwinding::FramePointer);
        for number in 0..count {
            builder = builder.frames(offsets(number), frame("together", number));
        }
        builder.register()
    }));
    let register = |number: usize| {
        let builder = GeneratedCode::builder(&code[offsets(number)], Unwinding::FramePointer);
        builder.frames(0..FUNCTION_BYTES, frame("alone", number)).register()
    };
    let scattered = (0..count).map(|turn| turn * STRIDE % count);
    let all: Vec<_> = timed(count, || scattered.map(register).collect());
    timed(count, || drop(all));
}
