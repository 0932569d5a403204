//! Programs whose threads start, end or exit at awkward times.

use std::ffi::c_void;
use std::hint::black_box;
use std::ptr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use stackspy::{AllocSpy, CpuSampler};

use crate::common::{self, MS, ok, work};

programs! {
    exits_from_a_worker_while_main_is_busy,
    returns_from_main_while_workers_are_busy,
    ends_main_before_its_last_worker,
    ends_main_without_its_destructors,
    ends_its_only_thread_with_a_code,
    lets_detached_named_threads_end,
    first_allocates_in_a_key_destructor,
    keeps_a_sampler_in_a_thread_local,
    starts_thousands_of_short_threads,
    changes_its_user_while_others_run,
}

fn work_for_ever() {
    loop {
        work(MS);
    }
}

fn exits_from_a_worker_while_main_is_busy() {
    std::thread::spawn(|| {
        work(3 * MS);
        std::process::exit(7);
    });
    work_for_ever();
}

fn returns_from_main_while_workers_are_busy() {
    (0..3).for_each(|_| drop(std::thread::spawn(work_for_ever)));
    work(5 * MS);
}

fn ends_main_before_its_last_worker() {
    /// Ends the thread as C's `main` would. The function looks like the first frame, so no Rust
    /// frame is unwound.
    #[unsafe(naked)]
    extern "C" fn end_this_thread() -> ! {
        std::arch::naked_asm!(
            ".cfi_startproc", ".cfi_undefined rip", "push rax", "xor edi, edi", "call {}", ".cfi_endproc",
            sym libc::pthread_exit,
        );
    }
    extern "C" fn say_goodbye() {
        println!("the exit handler has its descriptors");
    }
    // SAFETY: The handler takes nothing.
    unsafe { libc::atexit(say_goodbye) };
    std::thread::spawn(common::work_afterwards);
    end_this_thread();
}

/// Ends the thread as a seccomp filter or a runtime without a C library would.
fn end_thread_by_system_call(code: libc::c_long) {
    // SAFETY: The call takes no pointer, and no other thread uses this one's stack.
    unsafe { libc::syscall(libc::SYS_exit, code) };
}

fn ends_main_without_its_destructors() {
    std::thread::spawn(|| {
        common::work_afterwards();
        println!("the worker is done");
    });
    end_thread_by_system_call(0);
}

fn ends_its_only_thread_with_a_code() {
    work(20 * MS);
    end_thread_by_system_call(5);
}

fn lets_detached_named_threads_end() {
    for _ in 0..300 {
        let spy = AllocSpy::builder().all_threads(true).by_thread(true).live(true).start().unwrap();
        for name in ["one", "two"] {
            std::thread::Builder::new().name(name.into()).spawn(|| ()).unwrap();
        }
        drop(spy);
    }
}

fn first_allocates_in_a_key_destructor() {
    /// Far more than the C library allocates for all the threads.
    const BYTES: usize = 64 << 10;
    unsafe extern "C" fn allocate(_: *mut c_void) {
        drop(black_box(Vec::<u8>::with_capacity(BYTES)));
    }
    extern "C" fn set_key(_: *mut c_void) -> *mut c_void {
        // The standard library drops this handle in a destructor that runs before ours.
        drop(stackspy::unrecorded(std::thread::current));
        let mut key = 0;
        // SAFETY: `key` is a valid place, and the destructor ignores the value.
        unsafe {
            libc::pthread_key_create(&mut key, Some(allocate));
            libc::pthread_setspecific(key, ptr::dangling());
        }
        ptr::null_mut()
    }
    let spy = AllocSpy::builder().all_threads(true).by_thread(true).start().unwrap();
    (0..20).for_each(|_| common::on_foreign_thread(1 << 20, set_key));
    println!("{} allocations", spy.close().unwrap().bytes() / BYTES as u64);
}

fn keeps_a_sampler_in_a_thread_local() {
    thread_local!(static SAMPLER: CpuSampler = CpuSampler::open("until the thread ends"));
    std::thread::spawn(|| SAMPLER.with(|_| work(30 * MS))).join().unwrap();
    SAMPLER.with(|_| work(30 * MS));
}

fn starts_thousands_of_short_threads() {
    let sum =
        |start: u64| std::thread::spawn(move || black_box(vec![start; 100]).iter().sum::<u64>());
    let batch = |at| [at, at + 1].map(sum).map(|thread| thread.join().unwrap());
    println!("{}", (0..1500).flat_map(batch).sum::<u64>());
}

/// glibc signals every thread for this, with a handler that runs on the alternate stack.
fn changes_its_user_while_others_run() {
    static IS_DONE: AtomicBool = AtomicBool::new(false);
    let worker = std::thread::spawn(|| {
        let mut is_right = true;
        while !IS_DONE.load(Relaxed) {
            is_right &= (0..1000).map(|step| black_box(f64::from(step))).sum::<f64>() == 499_500.0;
        }
        is_right
    });
    let began = std::time::Instant::now();
    while began.elapsed() < 1000 * MS {
        // SAFETY: The calls take no pointer.
        ok(unsafe { libc::setuid(libc::getuid()) });
    }
    IS_DONE.store(true, Relaxed);
    println!("{}", worker.join().unwrap());
}
