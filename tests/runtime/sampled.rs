//! Guest frames in CPU samples.

use std::cell::RefCell;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use stackspy::guest::{self, GuestFrame};
use stackspy::{Clock, CpuSampler, Metric, Profile, SourceFilter, Tag, View};

use crate::deferred::{attach, vm};
use crate::mini::builtins::Builtin;
use crate::mini::{Error, Machine, Value};
use crate::pushed::{THREE_DEEP, through_rust};
use crate::support::time::{assert_share, burn, paths, repeat_for, thread_time, time_for_a_split};
use crate::support::{alone, assert_has};
use crate::{machine_with, names};

const MS: Duration = Duration::from_millis(1);

fn sample(work: impl FnOnce()) -> Profile {
    let sampler = CpuSampler::builder().all_threads(false).perf_events(true).start().unwrap();
    work();
    sampler.close()
}

const SPLIT: &str = "
    fn spin(n) { while n > 0 { n = n - 1; } }
    fn sixty() { spin(6000); } fn thirty() { spin(3000); } fn ten() { spin(1000); }
    sixty(); thirty(); ten();";

#[test]
fn a_split_among_guest_functions_is_read_in_both_tiers_after_the_vm_is_gone() {
    for tier in [0, 1] {
        let mut machine = machine_with(SPLIT, tier, []);
        machine.run().unwrap();
        let profile = sample(move || repeat_for(time_for_a_split(), || drop(machine.run())));
        for (name, expected) in [("sixty", 0.6), ("thirty", 0.3), ("ten", 0.1)] {
            assert_share(&profile.clone().view(View::Guest), name, expected);
        }
        let top = &profile.histogram()[0];
        assert_eq!((top.entry().name(), top.tier_weight(tier)), ("spin", top.total_weight()));
        assert_has(
            &profile.view(View::Tiers).view(View::CallTree).to_string(),
            &format!("tier {tier}"),
        );
    }
}

#[test]
fn a_rust_callback_gets_its_own_time() {
    thread_local!(static IN_CALLBACK: RefCell<Duration> = RefCell::default());
    #[inline(never)]
    fn callback(_: &mut Machine) -> Result<Value, Error> {
        let began = thread_time();
        burn(9 * MS);
        IN_CALLBACK.with_borrow_mut(|time| *time += thread_time() - began);
        Ok(Value::Nil)
    }
    let mut machine = machine_with(
        "let n = 4000; while n > 0 { n = n - 1; } callback();",
        0,
        [Builtin("callback", callback)],
    );
    let profile = sample(|| repeat_for(600 * MS, || drop(machine.run())));
    let expected = IN_CALLBACK.take().as_nanos() as f64 / profile.total(Metric::Nanoseconds) as f64;
    assert_share(&profile, "::callback", expected);
    assert_share(&profile.view(View::Guest), "main", 1.0);
}

#[test]
fn take_sample_shows_guest_and_rust_frames_in_call_order() {
    thread_local!(static SEEN: RefCell<String> = RefCell::default());
    #[inline(never)]
    fn looks(_: &mut Machine) -> Result<Value, Error> {
        let threads = CpuSampler::builder()
            .all_threads(false)
            .exclude_library(true)
            .start()
            .unwrap()
            .take_sample();
        SEEN.set(names(
            threads
                .iter()
                .find(|thread| thread.name().starts_with("sampled::"))
                .unwrap()
                .frames()
                .unwrap(),
        ));
        Ok(Value::Nil)
    }
    alone(|| {
        machine_with(THREE_DEEP, 0, [Builtin("rust", through_rust), Builtin("innermost", looks)])
            .run()
            .unwrap();
        let seen = SEEN.take();
        assert!(seen.starts_with("<looks> c <through_rust> b <through_rust> a main"), "{seen}");
    });
}

#[test]
fn a_filter_that_asks_for_statements_gets_them() {
    let mut machine = machine_with("let n = 3000;\nwhile n > 0 {\nn = n - 1;\n}", 0, []);
    let filter = SourceFilter::new().tag(Tag::STATEMENT);
    let sampler =
        CpuSampler::builder().all_threads(false).filter(filter).view(View::Guest).start().unwrap();
    let roots = sample(|| {
        repeat_for(300 * MS, || drop(machine.run()));
        // Unless it is paused, this sampler also sees the other's report being made, which can take
        // longer.
        sampler.set_collecting(false);
    });
    let tree = sampler.close().call_tree();
    let lines: Vec<_> =
        tree.iter().take(2).map(|row| (row.depth(), row.entry().to_string())).collect();
    assert_eq!(lines, [(0, "main (test.mini:2)".into()), (1, "main (test.mini:3)".into())]);
    assert!(roots.histogram().iter().all(|row| !row.entry().tags().contains(&Tag::STATEMENT)));
}

#[test]
fn a_tick_never_sees_half_a_frame_while_the_stack_grows_and_shrinks() {
    alone(|| {
        let frames: Vec<_> =
            (0..300).map(|depth| GuestFrame::new(&depth.to_string(), None)).collect();
        let sampler = CpuSampler::builder().period(MS / 10).view(View::Guest).start().unwrap();
        // Each thread starts without a buffer, and grows it several times.
        for _ in 0..2000 {
            let climb = || {
                repeat_for(MS / 4, || {
                    frames.iter().for_each(|&frame| guest::push(frame));
                    frames.iter().for_each(|_| guest::pop());
                });
            };
            std::thread::scope(|threads| drop(threads.spawn(climb)));
        }
        // Without perf events, only a thread that lives for a while is sampled.
        repeat_for(200 * MS, || {
            frames.iter().for_each(|&frame| guest::push(frame));
            guest::truncate(0);
        });
        let paths = paths(&sampler.close());
        let of_guests: Vec<_> =
            paths.iter().filter(|(path, _)| !path[0].starts_with('[')).collect();
        assert!(!of_guests.is_empty());
        for (path, _) in of_guests {
            assert!(
                path.iter().enumerate().all(|(depth, name)| *name == depth.to_string()),
                "{path:?}"
            );
        }
    });
}

#[test]
fn a_deferred_runtime_supplies_its_frames_for_samples() {
    let deferred = attach();
    let [main, long, short] = ["main", "long", "short"].map(|name| GuestFrame::new(name, None));
    let profile = sample(|| {
        vm::execute(&mut || {
            for (function, time) in [(long, 6 * MS), (short, 2 * MS)].into_iter().cycle().take(200)
            {
                burn(time);
                deferred.supply([function, main]);
            }
        });
    });
    assert_share(&profile, "long", 0.75);
    assert_share(&profile, "short", 0.25);

    let never_supplied = CpuSampler::builder().all_threads(false).start().unwrap();
    vm::execute(&mut || burn(300 * MS));
    assert_share(&never_supplied.close(), "[guest stack unknown]", 1.0);
}

#[test]
fn time_in_the_inner_allocator_is_its_own() {
    let churn =
        || (0..1000).for_each(|_| drop(std::hint::black_box(Vec::<u8>::with_capacity(5000))));
    let rows = sample(|| repeat_for(300 * MS, churn)).histogram();
    assert!(rows.iter().any(|row| row.entry().name().ends_with("malloc")), "{rows:?}");
}

fn sample_wall(work: impl FnOnce()) -> Profile {
    let sampler = CpuSampler::builder().all_threads(false).clock(Clock::Wall).start().unwrap();
    work();
    sampler.close()
}

#[test]
fn a_blocked_thread_shows_its_pushed_frames_in_call_order() {
    #[inline(never)]
    fn sleeps(_: &mut Machine) -> Result<Value, Error> {
        std::thread::sleep(300 * MS);
        Ok(Value::Nil)
    }
    let builtins = [Builtin("rust", through_rust), Builtin("innermost", sleeps)];
    let mut machine = machine_with(THREE_DEEP, 0, builtins);
    let paths = paths(&sample_wall(|| drop(machine.run())).exclude_library(true));
    let (path, _) = paths.iter().max_by_key(|(_, weight)| weight).unwrap();
    let last_names: Vec<_> = path.iter().map(|name| name.rsplit("::").next().unwrap()).collect();
    assert!(
        last_names.join(" ").ends_with("main a through_rust b through_rust c sleeps"),
        "{path:?}"
    );
}

#[test]
fn a_runtime_that_polls_supplies_its_frames_for_each_wait() {
    let deferred = attach();
    let profile = sample_wall(|| {
        for name in ["earlier", "later"] {
            vm::execute(&mut || std::thread::sleep(400 * MS));
            assert!(deferred.is_wanted());
            deferred.supply([GuestFrame::new(name, None)]);
        }
    });
    assert_share(&profile, "earlier", 0.5);
    assert_share(&profile, "later", 0.5);
}

#[test]
fn a_runtime_with_a_callback_is_woken_once_for_a_wait() {
    static WAKES: AtomicU32 = AtomicU32::new(0);
    unsafe extern "C" fn wake(_: *mut std::ffi::c_void) {
        WAKES.fetch_add(1, Relaxed);
    }
    let wakes_in_a_wait = || {
        let builder = CpuSampler::builder().all_threads(false).clock(Clock::Wall).period(20 * MS);
        let sampler = builder.start().unwrap();
        // SAFETY: The callback only counts.
        let deferred = unsafe { guest::DeferredStack::with_callback(wake, std::ptr::null_mut()) };
        WAKES.store(0, Relaxed);
        vm::execute(&mut || std::thread::sleep(600 * MS));
        let wakes = WAKES.load(Relaxed);
        deferred.supply([GuestFrame::new("waiting", None)]);
        assert_share(&sampler.close(), "waiting", 1.0);
        wakes
    };
    // A tick that finds the thread about to run wakes it too, which a busy machine makes likelier.
    assert_eq!((0..5).map(|_| wakes_in_a_wait()).find(|&wakes| wakes <= 1), Some(1));
}

#[test]
#[cfg(target_os = "linux")]
fn samples_that_only_wait_for_long_do_not_cost_the_next_ones() {
    static WAITS: AtomicU32 = AtomicU32::new(0);
    /// Stands for a preemption in the middle of each sample.
    unsafe extern "C" fn wait(_: *mut std::ffi::c_void) {
        WAITS.fetch_add(1, Relaxed);
        std::thread::sleep(50 * MS);
    }
    alone(|| {
        let sampler = CpuSampler::builder().all_threads(false).period(20 * MS).start().unwrap();
        // SAFETY: The callback only counts and sleeps, which a signal handler may do.
        let deferred = unsafe { guest::DeferredStack::with_callback(wait, std::ptr::null_mut()) };
        vm::execute(&mut || burn(300 * MS));
        deferred.supply([GuestFrame::new("working", None)]);
        assert_eq!(sampler.close().lost_samples(), 0);
        assert!(WAITS.load(Relaxed) > 2);
    });
}
