//! The wall clock, which reads blocked threads from outside.

use std::hint::black_box;
use std::sync::{Barrier, Mutex, mpsc};
use std::time::{Duration, Instant};

use stackspy::{Clock, CpuSampler, Metric, Profile};

#[cfg(target_os = "linux")]
use crate::support::plugin::Plugin;
use crate::support::time::{assert_near, assert_share, placed, share, thread_time};
use crate::support::{alone, assert_has, under_load};
use crate::{MS, first, this_thread};

#[inline(never)]
fn sleeps(time: Duration) {
    std::thread::sleep(time);
    black_box(1);
}

#[inline(never)]
#[cfg(windows)]
fn polls(time: Duration) {
    // SAFETY: The call takes no pointer, and nothing queues a call for this thread.
    let result =
        unsafe { windows_sys::Win32::System::Threading::SleepEx(time.as_millis() as u32, 1) };
    assert_eq!(result, 0);
}

#[inline(never)]
#[cfg(target_os = "linux")]
fn polls(time: Duration) {
    // SAFETY: There are no descriptors to read.
    assert_eq!(unsafe { libc::poll(std::ptr::null_mut(), 0, time.as_millis() as i32) }, 0);
}

#[inline(never)]
fn receives(time: Duration) {
    let (_sender, receiver) = mpsc::channel::<()>();
    receiver.recv_timeout(time).unwrap_err();
}

/// Beside the load of one test, the short waits of another would mostly be time in the queue.
static PROCESSORS: Mutex<()> = Mutex::new(());

type Part = (&'static str, fn(Duration), Duration);

/// The time for which `work`, which never waits, neither ran nor stood in the scheduler's queue.
#[cfg(target_os = "linux")]
fn stolen_during(work: impl FnOnce()) -> Duration {
    let runnable = || {
        let (ran, statistics) =
            (thread_time(), std::fs::read_to_string("/proc/thread-self/schedstat").unwrap());
        ran + Duration::from_nanos(statistics.split(' ').nth(1).unwrap().parse().unwrap())
    };
    let (before, began) = (runnable(), Instant::now());
    work();
    began.elapsed().saturating_sub(runnable() - before)
}

/// Zero, since on Windows the place of a thread tells whether it waits, and not its clock.
#[cfg(windows)]
fn stolen_during(work: impl FnOnce()) -> Duration {
    work();
    Duration::ZERO
}

/// Runs the parts in turn, and checks each share against the time that it really took.
fn assert_split(parts: &[Part], rounds: usize) -> Profile {
    let sampler = this_thread().clock(Clock::Wall).start().unwrap();
    let (mut spent, mut stolen) = (vec![Duration::ZERO; parts.len()], Duration::ZERO);
    for _ in 0..rounds {
        for (&(name, part, time), spent) in parts.iter().zip(&mut spent) {
            let began = Instant::now();
            if name == "::first" {
                stolen += stolen_during(|| part(time));
            } else {
                part(time);
            }
            *spent += began.elapsed();
        }
    }
    let (profile, all) = (sampler.close(), spent.iter().sum::<Duration>());
    assert!(placed(&profile) >= all * 95 / 100, "of {all:?}:\n{profile}");
    let in_parts: f64 = parts.iter().map(|(name, ..)| share(&profile, name)).sum();
    for (&(name, ..), spent) in parts.iter().zip(spent) {
        // What a hypervisor takes from running code is on no clock, and may pass for waiting.
        let (least, most) =
            if name == "::first" { (spent - stolen, spent) } else { (spent, spent + stolen) };
        let found = share(&profile, name) / in_parts;
        let expected = found.clamp(least.div_duration_f64(all), most.div_duration_f64(all));
        assert_near(found, expected, profile.total(Metric::Samples), &profile);
    }
    assert!(in_parts > 0.8, "{profile}");
    profile
}

#[test]
fn long_waits_and_work_get_their_shares_and_whole_stacks() {
    let parts: [Part; 4] = [
        ("::sleeps", sleeps, 500 * MS),
        ("::polls", polls, 300 * MS),
        ("::first", first, 300 * MS),
        ("::receives", receives, 400 * MS),
    ];
    let profile = assert_split(&parts, 1);
    assert_share(&profile, "thread_start", 1.0);
    assert_has(&profile.to_string(), "of wall time");
}

#[test]
fn short_waits_and_work_get_their_shares() {
    let _locked = PROCESSORS.lock();
    drop(assert_split(&[("::sleeps", sleeps, 3 * MS), ("::first", first, 2 * MS)], 300));
}

#[test]
fn time_in_the_schedulers_queue_goes_to_the_code_that_waits_to_run() {
    let _locked = PROCESSORS.lock();
    let processors = std::thread::available_parallelism().unwrap().get();
    let parts: [Part; 2] = [("::first", first, 200 * MS), ("::sleeps", sleeps, 600 * MS)];
    under_load(2 * processors, |_| first(MS), || drop(assert_split(&parts, 1)));
}

#[test]
#[cfg(all(target_os = "linux", not(target_feature = "crt-static")))]
fn a_wait_inside_a_library_loaded_late_has_its_whole_stack() {
    extern "C" fn called_back() {
        sleeps(300 * MS);
    }
    let plugin = Plugin::new("waiting_plugin", 512);
    let sampler = this_thread().clock(Clock::Wall).start().unwrap();
    plugin.load_and_call(called_back);
    let profile = sampler.close();
    for name in ["::sleeps", "waiting_plugin", "thread_start"] {
        assert_share(&profile, name, 1.0);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_wait_beneath_a_frame_of_variable_size_has_its_whole_stack() {
    #[inline(never)]
    fn reserves(bytes: usize) {
        alloca::with_alloca_zeroed(bytes, |_| polls(150 * MS));
        black_box(());
    }
    let sampler = this_thread().clock(Clock::Wall).start().unwrap();
    [100, 9000].into_iter().for_each(reserves);
    let profile = sampler.close();
    for name in ["::polls", "::reserves", "thread_start"] {
        assert_share(&profile, name, 1.0);
    }
}

#[test]
fn later_threads_count_from_their_start_under_their_names() {
    alone(|| {
        let sampler = CpuSampler::builder().clock(Clock::Wall).by_thread(true).start().unwrap();
        let builder = std::thread::Builder::new().name("sleeper".into());
        builder.spawn(|| sleeps(1000 * MS)).unwrap().join().unwrap();
        let profile = sampler.close();
        let rows = profile.histogram();
        let row = rows.iter().find(|row| row.entry().name().ends_with("::sleeps")).unwrap();
        assert_eq!(row.thread(), Some("sleeper"));
        // The main thread and the test's wait for just as long.
        assert_share(&profile, "::sleeps", 1.0 / 3.0);
    });
}

#[test]
fn a_snapshot_has_a_wait_that_is_still_going_on_and_a_pause_leaves_it_out() {
    alone(|| {
        let began = Instant::now();
        let sampler = CpuSampler::builder().clock(Clock::Wall).by_thread(true).start().unwrap();
        sleeps(300 * MS);
        let rows = sampler.snapshot().histogram();
        let of_main = rows.iter().filter(|row| row.thread() == Some("main"));
        assert!(of_main.map(|row| row.self_weight()).sum::<u64>() >= 300_000_000);
        sampler.set_collecting(false);
        let collected = began.elapsed();
        sleeps(300 * MS);
        assert!(sampler.close().total(Metric::Nanoseconds) <= 2 * collected.as_nanos() as u64);
    });
}

#[test]
fn asking_for_every_stack_interrupts_no_call() {
    alone(|| {
        let sampler = this_thread().start().unwrap();
        let alternate = |_| (first(MS / 10), polls(MS)).1;
        let count_polling = || {
            let is_polling = |thread: &stackspy::ThreadStack| {
                thread.frames().unwrap_or_default().iter().any(|at| at.name().ends_with("::polls"))
            };
            (0..50).flat_map(|_| sampler.take_sample()).filter(is_polling).count()
        };
        assert!(under_load(2, alternate, count_polling) > 0);
    });
}

#[test]
fn threads_whose_names_differ_only_after_15_bytes_stay_apart_on_either_clock() {
    alone(|| {
        for (clock, work) in [(Clock::Cpu, first as fn(Duration)), (Clock::Wall, sleeps)] {
            let sampler = CpuSampler::builder().clock(clock).by_thread(true).start().unwrap();
            let names = ["connection-worker-1", "connection-worker-2 größer"];
            let (began, may_end) = (Barrier::new(3), Barrier::new(3));
            let profile = std::thread::scope(|threads| {
                for name in names {
                    let work = || (work(200 * MS), began.wait(), may_end.wait());
                    std::thread::Builder::new()
                        .name(name.into())
                        .spawn_scoped(threads, work)
                        .unwrap();
                }
                began.wait();
                let (stacks, profile) = (sampler.take_sample(), sampler.close());
                may_end.wait();
                assert!(names.iter().all(|&name| stacks.iter().any(|stack| stack.name() == name)));
                profile
            });
            let rows = profile.histogram();
            for name in names {
                assert!(rows.iter().any(|row| row.thread() == Some(name)), "{profile}");
            }
            assert!(rows.iter().all(|row| row.thread() != Some("connection-work")), "{profile}");
        }
    });
}
