//! Programs that close, count, move or run out of descriptors.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd};

use stackspy::CpuSampler;

use crate::common::{self, MS, ok, work};

programs! {
    closes_all_descriptors_and_writes_a_file,
    reads_a_closed_stdin,
    prints_to_a_closed_stdout,
    closes_stderr_and_opens_a_file,
    opens_files_until_none_is_left,
    gets_the_lowest_number_each_time,
    writes_through_every_high_number,
    sees_a_pipe_end_and_a_lock_go,
}

/// Leaves the file open, as C programs do, with its last line written by an exit handler.
fn closes_all_descriptors_and_writes_a_file() {
    extern "C" fn write_last_line() {
        // SAFETY: The descriptor is open, and nothing else owns it.
        unsafe { File::from_raw_fd(3) }.write_all(b"last line\n").unwrap();
    }
    work(30 * MS);
    // SAFETY: No Rust value owns a descriptor.
    unsafe {
        (3..2048).for_each(|number| _ = libc::close(number));
        libc::atexit(write_last_line);
    }
    let mut file = File::create("out").unwrap();
    common::work_afterwards();
    file.write_all(b"first line\n").unwrap();
    println!("descriptor {}", file.into_raw_fd());
}

fn reads_a_closed_stdin() {
    work(30 * MS);
    println!("{:?}", std::io::stdin().read(&mut [0; 64]));
}

fn prints_to_a_closed_stdout() {
    work(30 * MS);
    println!("into nothing");
}

fn closes_stderr_and_opens_a_file() {
    // SAFETY: Nothing prints there afterwards.
    unsafe { libc::close(2) };
    let mut file = File::create("out").unwrap();
    work(30 * MS);
    file.write_all(b"only this\n").unwrap();
    println!("descriptor {}", file.into_raw_fd());
}

fn opens_files_until_none_is_left() {
    common::start_idle_threads(100);
    let _sampler = is_profiled().then(|| CpuSampler::builder().start().unwrap());
    work(50 * MS);
    let files: Vec<_> = std::iter::from_fn(|| File::open("/dev/null").ok()).collect();
    common::work_afterwards();
    println!("{} files", files.len());
}

fn is_profiled() -> bool {
    std::env::var_os("STACKSPY").is_some()
}

fn gets_the_lowest_number_each_time() {
    common::start_idle_threads(20);
    let mut numbers: Vec<_> =
        (0..100_000).map(|_| File::open("/dev/null").unwrap().as_raw_fd()).collect();
    numbers.dedup();
    println!("{numbers:?}, and {} are open", std::fs::read_dir("/proc/self/fd").unwrap().count());
}

fn writes_through_every_high_number() {
    let file = File::create("out").unwrap();
    // SAFETY: No Rust value owns these numbers, and the buffer has one byte.
    unsafe {
        (10..1000).for_each(|number| _ = ok(libc::dup2(file.as_raw_fd(), number)));
        common::work_afterwards();
        (10..1000).for_each(|number| _ = ok(libc::write(number, c"x".as_ptr().cast(), 1)));
    }
}

/// The pipe and the lock would last if a sampler kept copies of the descriptors.
fn sees_a_pipe_end_and_a_lock_go() {
    let ((mut reader, writer), locked) = (std::io::pipe().unwrap(), File::create("lock").unwrap());
    locked.lock().unwrap();
    let _sampler = is_profiled().then(|| CpuSampler::builder().start().unwrap());
    drop((writer, locked));
    println!("{:?}", reader.read(&mut [0]));
    println!("{:?}", File::open("lock").unwrap().try_lock());
}
