//! Programs that are told to end, or that run out of memory.

use std::ffi::{c_int, c_void};
use std::hint::black_box;
use std::process::Command;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use crate::common::{self, Handler, MS, handle, in_child, raise, work};

programs! {
    dies_of_sigterm,
    dies_of_sigint_that_it_raises,
    dies_of_sighup_amid_allocations,
    dies_of_a_signal_that_comes_twice,
    dies_of_a_signal_while_it_holds_stderr,
    dies_of_a_signal_on_a_small_thread,
    lives_through_an_ignored_sighup,
    shuts_down_in_a_handler_that_calls_the_old_one,
    has_a_child_that_dies_of_sigterm,
    finds_the_default_and_puts_it_back,
    fails_to_allocate,
    recovers_from_a_failed_allocation,
}

/// Has a shell run `script`, in which `$PPID` is this program.
#[expect(clippy::zombie_processes, reason = "the program dies first")]
fn have_a_shell(script: &str) {
    Command::new("sh").args(["-c", script]).spawn().unwrap();
}

fn wait_for_the_end() {
    std::thread::sleep(50_000 * MS);
}

fn dies_of_sigterm() {
    work(50 * MS);
    have_a_shell("kill $PPID");
    wait_for_the_end();
}

fn dies_of_sigint_that_it_raises() {
    work(50 * MS);
    raise(libc::SIGINT);
    println!("still alive");
}

fn dies_of_sighup_amid_allocations() {
    fn allocate_for_ever() {
        // These sizes take the allocator's locks.
        for size in (2000..100_000).step_by(997).cycle() {
            drop(black_box([Vec::<u8>::with_capacity(size), Vec::with_capacity(size / 2)]));
        }
    }
    std::thread::spawn(allocate_for_ever);
    have_a_shell("sleep 0.02; kill -HUP $PPID");
    allocate_for_ever();
}

fn dies_of_a_signal_that_comes_twice() {
    common::start_idle_threads(2);
    work(50 * MS);
    have_a_shell("kill $PPID; kill $PPID 2>&-");
    wait_for_the_end();
}

fn dies_of_a_signal_while_it_holds_stderr() {
    let _held = (std::io::stdout().lock(), std::io::stderr().lock());
    dies_of_sigterm();
}

fn dies_of_a_signal_on_a_small_thread() {
    extern "C" fn start(_: *mut c_void) -> *mut c_void {
        raise(libc::SIGTERM);
        std::ptr::null_mut()
    }
    work(50 * MS);
    common::on_foreign_thread(32 << 10, start);
}

/// Ignores `SIGHUP` from the start, as under `nohup`.
fn lives_through_an_ignored_sighup() {
    raise(libc::SIGHUP);
    common::work_afterwards();
}

/// Calls the old handler from its own, as signal-hook does, and with it tokio.
fn shuts_down_in_a_handler_that_calls_the_old_one() {
    static OLD_HANDLER: AtomicUsize = AtomicUsize::new(0);
    static MUST_END: AtomicBool = AtomicBool::new(false);
    extern "C" fn chain(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
        if let old @ 2.. = OLD_HANDLER.load(SeqCst) {
            // SAFETY: Any handler may be called with all three arguments.
            (unsafe { std::mem::transmute::<usize, Handler>(old) })(signal, info, context);
        }
        MUST_END.store(true, SeqCst);
    }
    OLD_HANDLER.store(handle(libc::SIGTERM, libc::SA_RESTART, chain).sa_sigaction, SeqCst);
    have_a_shell("kill $PPID");
    while !MUST_END.load(SeqCst) {
        work(MS);
    }
    common::work_afterwards();
    println!("shut down");
}

fn has_a_child_that_dies_of_sigterm() {
    println!("{}", in_child(|| raise(libc::SIGTERM)));
    common::work_afterwards();
}

/// ctrlc's `try_set_handler` installs nothing unless it finds the default.
fn finds_the_default_and_puts_it_back() {
    extern "C" fn nothing(_: c_int, _: *mut libc::siginfo_t, _: *mut c_void) {}
    let before = handle(libc::SIGTERM, 0, nothing);
    // SAFETY: The actions are those that were there.
    unsafe {
        libc::sigaction(libc::SIGTERM, &before, std::ptr::null_mut());
        println!("{} {}", before.sa_sigaction, libc::signal(libc::SIGTERM, libc::SIG_DFL));
    }
    dies_of_sigterm();
}

const TOO_MUCH: usize = 1 << 60;

fn fails_to_allocate() {
    work(50 * MS);
    black_box(Vec::<u8>::with_capacity(black_box(TOO_MUCH)));
}

fn recovers_from_a_failed_allocation() {
    println!("{}", black_box(Vec::<u8>::new()).try_reserve(black_box(TOO_MUCH)).is_err());
    common::work_afterwards();
}
