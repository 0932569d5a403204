//! Programs that block, with and without a time limit.

use std::io::{BufRead, BufReader};
use std::os::unix::net::UnixStream;
use std::ptr;
use std::sync::mpsc;

use stackspy::guest::DeferredStack;

use crate::common::{self, MS, ok, show, work};

programs! {
    times_out_on_a_socket,
    makes_calls_that_never_restart,
    alternates_short_work_and_short_waits,
    waits_in_io_uring,
    works_beside_a_thousand_idle_threads,
    passes_messages_between_threads,
    waits_beside_a_runtime_that_polls,
    times_out_beside_a_runtime_with_a_callback,
}

fn times_out_on_a_socket() {
    let (socket, _silent) = UnixStream::pair().unwrap();
    socket.set_read_timeout(Some(200 * MS)).unwrap();
    // This tries again after each interruption, with the whole time.
    println!("{:?}", BufReader::new(socket).read_line(&mut String::new()).map_err(|e| e.kind()));
}

/// Makes the calls that signal(7) lists as never restarting. tokio's reactor uses one.
fn makes_calls_that_never_restart() {
    let time = libc::timespec { tv_sec: 0, tv_nsec: 60_000_000 };
    // SAFETY: Each pointer is null where that is allowed, or to a valid value.
    unsafe {
        show("nanosleep", libc::nanosleep(&time, ptr::null_mut()));
        show("poll", libc::poll(ptr::null_mut(), 0, 60));
        let (none, mut limit) = (ptr::null_mut(), libc::timeval { tv_sec: 0, tv_usec: 60_000 });
        show("select", libc::select(0, none, none, none, &mut limit));
        let (epoll, mut event) = (ok(libc::epoll_create1(0)), std::mem::zeroed());
        show("epoll_wait", libc::epoll_wait(epoll, &mut event, 1, 60));
        show("futex", libc::syscall(libc::SYS_futex, &0u32, libc::FUTEX_WAIT, 0, &time));
    }
}

fn alternates_short_work_and_short_waits() {
    let is_interrupted = |_: &u32| {
        work(MS / 10);
        // SAFETY: The call takes no pointer.
        unsafe { libc::usleep(50) != 0 }
    };
    println!("{} interrupted", (0..2000).filter(is_interrupted).count());
}

/// Unlike other calls, this one lets a timer's signal be raised on its way to the wait.
fn waits_in_io_uring() {
    const GET_EVENTS_WITH_TIME_LIMIT: usize = 9;
    let (mut parameters, time) = ([0u64; 15], libc::timespec { tv_sec: 0, tv_nsec: 20_000 });
    let argument = [0, 0, (&raw const time).addr()];
    // SAFETY: The parameters have the size that the kernel fills.
    let ring = unsafe { libc::syscall(libc::SYS_io_uring_setup, 8usize, &mut parameters) };
    if ring < 0 {
        return show("io_uring_setup", ring);
    }
    let is_interrupted = |_: &u32| {
        let (flags, bytes) = (GET_EVENTS_WITH_TIME_LIMIT, size_of_val(&argument));
        // SAFETY: The argument leads to a valid time, and nothing is submitted.
        unsafe {
            libc::syscall(libc::SYS_io_uring_enter, ring, 0usize, 1usize, flags, &argument, bytes)
        };
        std::io::Error::last_os_error().raw_os_error() == Some(libc::EINTR)
    };
    println!("{} interrupted", (0..20_000).filter(is_interrupted).count());
}

fn works_beside_a_thousand_idle_threads() {
    common::start_idle_threads(1000);
    common::work_afterwards();
}

fn passes_messages_between_threads() {
    let (sender, receiver) = mpsc::sync_channel(0);
    std::thread::spawn(move || (0..5000u64).try_for_each(|number| sender.send(Box::new(number))));
    println!("{}", receiver.iter().map(|number| *number).sum::<u64>());
}

fn waits_beside_a_runtime_that_polls() {
    let _runtime = DeferredStack::new();
    makes_calls_that_never_restart();
}

/// The wall clock signals such a thread, but only once.
fn times_out_beside_a_runtime_with_a_callback() {
    unsafe extern "C" fn nothing(_: *mut std::ffi::c_void) {}
    // SAFETY: The callback does nothing.
    let _runtime = unsafe { DeferredStack::with_callback(nothing, ptr::null_mut()) };
    times_out_on_a_socket();
}
