//! What the programs share.

use std::ffi::{c_int, c_void};
use std::hint::black_box;
use std::sync::{Arc, Barrier};
use std::time::Duration;
use std::{io, ptr};

pub const MS: Duration = Duration::from_millis(1);

pub type PlainHandler = extern "C" fn(c_int);
pub type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

fn thread_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is a valid place.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Computes for this much of the thread's CPU time.
pub fn compute(time: Duration) {
    let end = thread_time() + time;
    while thread_time() < end {
        let mut step = 0;
        while black_box(step) < 20_000 {
            step += 1;
        }
    }
}

/// Gives every instrument something to record.
pub fn work(time: Duration) {
    drop(black_box(vec![String::from("a block"); 20]));
    compute(time);
}

/// Goes on for several rounds of a sampler, which may have to set itself up again in one.
pub fn work_afterwards() {
    for _ in 0..10 {
        std::thread::sleep(30 * MS);
        computes_afterwards();
    }
}

/// Reports name this function if they went on sampling after what the program did. It never
/// waits, so that the wall clock cannot find it without a signal either.
#[inline(never)]
fn computes_afterwards() {
    work(10 * MS);
    black_box(());
}

/// The result of a call that must succeed.
#[track_caller]
pub fn ok<T: Default + PartialOrd>(result: T) -> T {
    assert!(result >= T::default(), "{}", io::Error::last_os_error());
    result
}

/// Prints the result of a call, or its error.
pub fn show(call: &str, result: impl Into<i64>) {
    match (result.into(), io::Error::last_os_error()) {
        (..0, error) => println!("{call}: {error}"),
        (result, _) => println!("{call}: {result}"),
    }
}

/// Installs a handler, and returns the action before.
pub fn handle(signal: c_int, flags: c_int, handler: Handler) -> libc::sigaction {
    // SAFETY: All zeros is a valid action, and the handler fits the flags.
    unsafe {
        let [mut action, mut before]: [libc::sigaction; 2] = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (handler as usize, flags | libc::SA_SIGINFO);
        ok(libc::sigaction(signal, &action, &mut before));
        before
    }
}

pub fn raise(signal: c_int) {
    // SAFETY: The call takes no pointer.
    ok(unsafe { libc::raise(signal) });
}

#[cfg(target_env = "gnu")]
type Resource = libc::__rlimit_resource_t;
#[cfg(not(target_env = "gnu"))]
type Resource = c_int;

pub fn set_limit(resource: Resource, limit: u64) {
    // SAFETY: The pointer is to a valid value.
    ok(unsafe { libc::setrlimit(resource, &libc::rlimit { rlim_cur: limit, rlim_max: limit }) });
}

/// Forks a child that runs `body` and then `exit`, and returns its status.
pub fn in_child(body: impl FnOnce()) -> c_int {
    let mut status = 0;
    // SAFETY: glibc's allocator works in a child, and `status` is a valid place.
    unsafe {
        match ok(libc::fork()) {
            0 => {
                body();
                libc::exit(0);
            }
            child => ok(libc::waitpid(child, &mut status, 0)),
        };
    }
    status
}

/// Runs `start` on a thread that the standard library does not know, and waits for its end.
pub fn on_foreign_thread(stack_bytes: usize, start: extern "C" fn(*mut c_void) -> *mut c_void) {
    // SAFETY: Each value is filled before it is read.
    unsafe {
        let (mut attributes, mut thread) = std::mem::zeroed();
        libc::pthread_attr_init(&mut attributes);
        assert_eq!(libc::pthread_attr_setstacksize(&mut attributes, stack_bytes), 0);
        assert_eq!(libc::pthread_create(&mut thread, &attributes, start, ptr::null_mut()), 0);
        libc::pthread_join(thread, ptr::null_mut());
    }
}

/// Starts threads that wait for ever, and waits until they do. While a thread starts, glibc's
/// allocator may have a file open.
pub fn start_idle_threads(count: usize) {
    let started = Arc::new(Barrier::new(count + 1));
    for _ in 0..count {
        let started = started.clone();
        let idle = move || {
            started.wait();
            loop {
                std::thread::park();
            }
        };
        std::thread::Builder::new().stack_size(64 << 10).spawn::<_, ()>(idle).unwrap();
    }
    started.wait();
}
