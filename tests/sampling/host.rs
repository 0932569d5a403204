//! Whatever the host does, sampling does not hang it, crash it or change its results.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::{CStr, c_int};
use std::hint::black_box;
use std::os::unix::process::CommandExt;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Instant;

use stackspy::{Clock, CpuSampler, Metric};

use crate::control::deep;
use crate::support::plugin::Plugin;
use crate::support::time::{assert_share, burn, repeat_for};
use crate::support::{self, alone, under_load};
use crate::{MS, first, this_thread};

/// The system allocator, with two traps for the tests to set.
struct Trapped;

static ABORTS_IN_HANDLER: AtomicBool = AtomicBool::new(false);
static HOLDS_COLLECTOR: AtomicBool = AtomicBool::new(false);
static IS_COLLECTOR_HELD: AtomicBool = AtomicBool::new(false);

fn is_collector() -> bool {
    let mut name = [0u8; 16];
    // SAFETY: The kernel writes 16 bytes at most.
    unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
    CStr::from_bytes_until_nul(&name) == Ok(c"stackspy")
}

/// The sampler's handler blocks every signal, and nothing else on these threads blocks this one.
fn is_in_handler() -> bool {
    // SAFETY: The set is filled before it is read.
    unsafe {
        let mut blocked = std::mem::zeroed();
        libc::pthread_sigmask(libc::SIG_BLOCK, std::ptr::null(), &mut blocked);
        libc::sigismember(&blocked, libc::SIGUSR2) == 1
    }
}

fn check_traps() {
    if ABORTS_IN_HANDLER.load(SeqCst) && is_in_handler() && !is_collector() {
        std::process::abort();
    }
    while HOLDS_COLLECTOR.load(SeqCst) && is_collector() {
        IS_COLLECTOR_HELD.store(true, SeqCst);
        std::thread::sleep(MS);
    }
}

/// The sampler's thread allocates in its rounds, and stands still while it is held there.
pub fn hold_collector(during: impl FnOnce()) {
    HOLDS_COLLECTOR.store(true, SeqCst);
    while !IS_COLLECTOR_HELD.load(SeqCst) {
        std::thread::sleep(MS);
    }
    during();
    HOLDS_COLLECTOR.store(false, SeqCst);
}

// SAFETY: Every call goes to the system allocator unchanged.
unsafe impl GlobalAlloc for Trapped {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        check_traps();
        // SAFETY: The caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        check_traps();
        // SAFETY: The caller's promises are passed on.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOC: Trapped = Trapped;

#[test]
fn ticks_anywhere_neither_allocate_nor_change_errno() {
    extern "C" fn nothing() {}
    alone(|| {
        let plugin = (!cfg!(target_feature = "crt-static")).then(|| Plugin::new("ticked", 64));
        let sampler = this_thread().period(MS / 10).start().unwrap();
        ABORTS_IN_HANDLER.store(true, SeqCst);
        repeat_for(1500 * MS, || {
            plugin.iter().for_each(|plugin| plugin.load_and_call(nothing));
            let unwinds = || deep(20, &mut || std::panic::resume_unwind(Box::new(())));
            assert!(std::panic::catch_unwind(unwinds).is_err());
            // SAFETY: `errno` is this thread's own.
            let errno = || unsafe { &mut *libc::__errno_location() };
            for _ in 0..100 {
                drop(black_box(vec![0u8; 3000]));
                *errno() = 4242;
                black_box(Instant::now());
                assert_eq!(*errno(), 4242);
            }
        });
        ABORTS_IN_HANDLER.store(false, SeqCst);
        assert!(sampler.close().total(Metric::Samples) > 100);
    });
}

/// The descriptors of each thread count, since the sampler's has its own.
fn descriptors_and_timers() -> (usize, usize) {
    let timers = std::fs::read_to_string("/proc/self/timers").unwrap_or_default();
    let threads = std::fs::read_dir("/proc/self/task").unwrap().flatten();
    let tables = threads.flat_map(|thread| std::fs::read_dir(thread.path().join("fd")));
    (tables.flatten().count(), timers.matches("ID:").count())
}

/// Threads that have been joined stay listed for a moment, and the sampler takes its own time.
fn wait_for_descriptors_and_timers(most: (usize, usize)) {
    let is_within = |(descriptors, timers)| descriptors <= most.0 && timers <= most.1;
    while !is_within(descriptors_and_timers()) {
        std::thread::sleep(10 * MS);
    }
}

#[test]
#[ignore = "slow: `.ci/run slow` runs it"]
fn ten_thousand_starts_and_stops_under_load_kill_nothing_and_leak_nothing() {
    alone(|| {
        let before = descriptors_and_timers();
        // The load sleeps too, or each start would wait for a time slice.
        let load = |_| (burn(MS / 10), std::thread::sleep(MS / 10)).1;
        under_load(2, load, || {
            for round in 0..10_000 {
                let clock = if round % 2 == 0 { Clock::Cpu } else { Clock::Wall };
                drop(CpuSampler::builder().clock(clock).period(MS / 10).start().unwrap());
            }
        });
        wait_for_descriptors_and_timers(before);
    });
}

#[test]
fn ten_thousand_short_threads_leave_no_timers_descriptors_or_memory() {
    alone(|| {
        let sampler = CpuSampler::builder().start().unwrap();
        let spawn =
            |count| (0..count).for_each(|_| std::thread::spawn(|| burn(MS / 20)).join().unwrap());
        let before = descriptors_and_timers();
        spawn(2000);
        // The rings of perf events are no anonymous memory.
        let mappings = || std::fs::read_to_string("/proc/self/maps").unwrap().lines().count();
        let (resident, mapped) = (support::anonymous_bytes(), mappings());
        spawn(8000);
        wait_for_descriptors_and_timers(before);
        assert!(support::anonymous_bytes() < resident + (8 << 20));
        assert!(mappings() < mapped + 1000);
        sampler.clear_data();
        std::thread::spawn(|| first(500 * MS)).join().unwrap();
        assert_share(&sampler.close(), "::first", 1.0);
    });
}

#[test]
fn the_hosts_own_handlers_get_their_signals_and_none_of_ours() {
    static CALLS: AtomicU32 = AtomicU32::new(0);
    extern "C" fn count(_: c_int) {
        CALLS.fetch_add(1, SeqCst);
    }
    /// `SIGWINCH` goes to the process, as a terminal's does, since ticks would merge with a thread's.
    fn send(signal: c_int) {
        let before = CALLS.load(SeqCst);
        // SAFETY: The handler only counts.
        unsafe {
            match signal {
                libc::SIGWINCH => libc::kill(libc::getpid(), signal),
                _ => libc::raise(signal),
            }
        };
        support::answer_within(10_000 * MS, || (CALLS.load(SeqCst) > before).then_some(()))
            .unwrap();
    }
    alone(|| {
        let signals = [libc::SIGURG, libc::SIGWINCH, libc::SIGTRAP, libc::SIGPROF];
        let send_all = || signals.map(send);
        // SAFETY: The handler only counts.
        let _ = signals.map(|signal| unsafe { libc::signal(signal, count as *const () as usize) });
        let sampler = this_thread().start().unwrap();
        for _ in 0..10 {
            first(20 * MS);
            send_all();
        }
        let profile = sampler.close();
        send_all();
        // SAFETY: The handler only counts.
        unsafe { libc::raise(libc::SIGWINCH) };
        assert_eq!(CALLS.load(SeqCst), 45);
        assert_share(&profile, "::first", 1.0);
    });
}

#[test]
fn a_trap_that_is_not_ours_still_ends_the_program() {
    let outcome = support::in_child(&[], || {
        let _sampler = this_thread().start().unwrap();
        // SAFETY: Ends the process, without a core file.
        unsafe {
            libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
            libc::raise(libc::SIGTRAP);
        }
    });
    let signal =
        outcome.map(|outcome| std::os::unix::process::ExitStatusExt::signal(&outcome.status));
    assert_eq!(signal, Some(Some(libc::SIGTRAP)));
}

#[test]
fn a_thread_near_its_guard_page_does_not_overflow() {
    #[inline(never)]
    fn descend_to(floor: usize) {
        let local = black_box(0u8);
        if (&raw const local).addr() > floor {
            descend_to(floor)
        } else {
            first(200 * MS)
        }
        black_box(());
    }
    alone(|| {
        let sampler = this_thread().start().unwrap();
        let (mut start, mut size) = (std::ptr::null_mut(), 0);
        // SAFETY: The attributes are filled before they are read.
        unsafe {
            let mut attributes = std::mem::zeroed();
            libc::pthread_getattr_np(libc::pthread_self(), &mut attributes);
            libc::pthread_attr_getstack(&attributes, &mut start, &mut size);
        }
        // Once with room, for the loader to bind what it calls. Then with less than a signal frame.
        first(MS);
        descend_to(start.addr() + 1200);
        assert_share(&sampler.close(), "::descend_to", 1.0);
    });
}

#[test]
fn a_tick_inside_a_handler_on_the_alternate_stack_does_not_overflow() {
    extern "C" fn busy_handler(_: c_int) {
        first(200 * MS);
    }
    #[inline(never)]
    fn raise_signal() {
        // SAFETY: The handler only computes and reads a clock.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            (action.sa_sigaction, action.sa_flags) =
                (busy_handler as *const () as usize, libc::SA_ONSTACK);
            libc::sigaction(libc::SIGUSR1, &action, std::ptr::null_mut());
            black_box(libc::raise(libc::SIGUSR1));
        }
    }
    alone(|| {
        let sampler = this_thread().start().unwrap();
        first(MS);
        raise_signal();
        assert_share(&sampler.close(), "::raise_signal", 1.0);
    });
}

#[test]
fn no_clock_ever_interrupts_a_blocked_call() {
    alone(|| {
        for (clock, perf_events) in [(Clock::Cpu, true), (Clock::Cpu, false), (Clock::Wall, true)] {
            let builder = CpuSampler::builder().clock(clock).perf_events(perf_events);
            let _sampler = builder.period(MS / 10).start().unwrap();
            under_load(
                2,
                |_| burn(MS),
                || {
                    for _ in 0..300 {
                        burn(MS / 2);
                        // SAFETY: There are no descriptors to read.
                        assert_eq!(unsafe { libc::poll(std::ptr::null_mut(), 0, 1) }, 0);
                    }
                },
            );
        }
    });
}

#[test]
fn fork_finishes_with_gigabytes_mapped_and_children_leave_the_sampler_alone() {
    let outcome = support::in_child(&[("STACKSPY", "cpu")], || {
        let mut memory = vec![0u8; 2 << 30];
        memory.iter_mut().step_by(8192).for_each(|byte| *byte = 1);
        let sampler = std::cell::Cell::new(Some(CpuSampler::builder().start().unwrap()));
        for _ in 0..10 {
            support::assert_exits_cleanly(support::fork(|| {
                burn(5 * MS);
                assert_eq!(sampler.take().unwrap().close().total(Metric::Samples), 0);
            }));
        }
        drop(black_box(memory));
        let sampler = sampler.take().unwrap();
        sampler.clear_data();
        first(300 * MS);
        assert_share(&sampler.close(), "::first", 1.0);
    });
    let Some(outcome) = outcome else { return };
    // A child whose clock has reached 10 ms has a report too, under a title of its own.
    let printed = outcome.succeeded().stderr;
    let of_children = printed.matches("stackspy: sampling (process ").count();
    assert_eq!(printed.matches("stackspy: ").count() - of_children, 1, "{printed}");
}

#[test]
fn a_program_started_by_exec_is_not_killed() {
    if support::is_child() {
        let _samplers = [Clock::Cpu, Clock::Wall]
            .map(|clock| this_thread().clock(clock).period(MS / 10).start().unwrap());
        burn(10 * MS);
        let script = "i=0; while [ $i -lt 5000 ]; do i=$((i+1)); done; echo survived";
        panic!("{}", std::process::Command::new("sh").args(["-c", script]).exec());
    }
    for _ in 0..10 {
        support::assert_has(
            &support::run(&mut support::this_test()).succeeded().stdout,
            "survived",
        );
    }
}
