//! Shares and totals agree with the clocks.

use std::hint::black_box;
use std::io::Read;
use std::time::Duration;

use stackspy::{Clock, CpuSampler, Metric, Profile};
use stackspy_model::Recording;
use stackspy_report::ProfileContents;

use crate::support::time::{
    self, NOT_SAMPLED, assert_near, assert_share, has_perf_events, placed, repeat_for, thread_time,
    weight,
};
use crate::support::{alone, assert_has};
use crate::{MS, first, second, third, this_thread};

/// The profile lies within the clock's readings outside and inside its start and end.
#[track_caller]
fn assert_total(profile: &Profile, inside: Duration, outside: Duration) {
    let total = Duration::from_nanos(profile.total(Metric::Nanoseconds));
    // The sampler checks its periods against the clock only now and then.
    assert!(
        inside <= total && total <= outside + outside / 20,
        "{total:?} is not in {inside:?}..{outside:?}"
    );
}

#[test]
fn a_split_is_read_and_the_total_is_the_threads_time_on_either_cpu_clock() {
    for perf_events in [true, false].into_iter().take(if cfg!(windows) { 1 } else { 2 }) {
        // Enough for a thousand samples at a tick rate of 250.
        let time = if perf_events { time::time_for_a_split() } else { 4000 * MS };
        let began = thread_time();
        let sampler = this_thread().perf_events(perf_events).start().unwrap();
        first(time * 6 / 10);
        second(time * 3 / 10);
        third(time / 10);
        let profile = sampler.close();
        assert_total(&profile, time, thread_time() - began);
        assert!(placed(&profile) >= time * 95 / 100, "{profile}");
        for (name, expected) in [("::first", 0.6), ("::second", 0.3), ("::third", 0.1)] {
            assert_share(&profile, name, expected);
        }
    }
}

#[test]
#[cfg(target_os = "linux")]
fn perf_events_give_the_rate_asked_for_wherever_the_kernel_has_them() {
    let sampler = this_thread().perf_events(true).period(MS / 2).start().unwrap();
    first(1000 * MS);
    let profile = sampler.close().width(500);
    if has_perf_events() {
        assert_has(&profile.to_string(), "perf events gave ");
        assert!(
            profile.total(Metric::Samples) as f64 >= 2000.0 - 5.0 * 2000f64.sqrt(),
            "{profile}"
        );
    } else {
        assert_has(&profile.to_string(), "They are not used because: ");
    }
}

#[test]
fn two_equal_threads_get_equal_shares_and_rows_of_their_own() {
    alone(|| {
        let sampler = CpuSampler::builder().by_thread(true).start().unwrap();
        let spawn = |name: &str, work: fn(Duration)| {
            std::thread::Builder::new().name(name.into()).spawn(move || work(500 * MS)).unwrap()
        };
        for thread in [spawn("left", first), spawn("right", second)] {
            thread.join().unwrap();
        }
        let profile = sampler.close();
        assert_share(&profile, "::first", 0.5);
        assert_share(&profile, "::second", 0.5);
        let rows = profile.histogram();
        let second = rows.iter().find(|row| row.entry().name().ends_with("::second")).unwrap();
        assert_eq!(second.thread(), Some("right"));
        assert!(rows.iter().all(|row| row.thread() != Some("stackspy")));
    });
}

#[test]
#[cfg(target_os = "linux")]
fn time_in_short_threads_is_placed_or_labelled() {
    alone(|| {
        let process_time = || time::clock(libc::CLOCK_PROCESS_CPUTIME_ID);
        let began = process_time();
        let sampler = CpuSampler::builder().perf_events(true).start().unwrap();
        (0..800).for_each(|_| std::thread::spawn(|| first(MS * 5 / 2)).join().unwrap());
        let profile = sampler.close();
        assert_total(&profile, 2000 * MS, process_time() - began);
        let [placed, unplaced] = ["::first", NOT_SAMPLED].map(|name| weight(&profile, name));
        assert!(placed + unplaced > 1_900_000_000, "{profile}");
        // Timers find only the few threads that a list and then a tick meet.
        assert!(placed > 1_000_000_000 || !has_perf_events(), "{profile}");
    });
}

#[inline(never)]
fn copies(time: Duration) {
    let (from, mut to) = (vec![1u8; 1 << 18], vec![2u8; 1 << 18]);
    repeat_for(time, || (0..8).for_each(|_| black_box(&mut to).copy_from_slice(&from)));
}

#[inline(never)]
fn reads(time: Duration) {
    let (mut zeros, mut buffer) = (std::fs::File::open("/dev/zero").unwrap(), vec![0; 1 << 20]);
    repeat_for(time, || zeros.read_exact(&mut buffer).unwrap());
}

#[test]
#[cfg(target_os = "linux")]
fn time_in_libc_and_in_the_kernel_shows_under_the_callers() {
    let sampler = this_thread().start().unwrap();
    for _ in 0..10 {
        copies(60 * MS);
        reads(60 * MS);
    }
    let profile = sampler.close();
    assert_share(&profile, "::copies", 0.5);
    assert_share(&profile, "::reads", 0.5);
}

#[test]
#[cfg(target_os = "linux")]
fn time_in_the_kernel_is_marked_on_either_kind_of_clock() {
    for has_perf_events in [true, false] {
        let sampler = this_thread().perf_events(has_perf_events).start().unwrap();
        for _ in 0..5 {
            first(100 * MS);
            reads(100 * MS);
        }
        let profile = sampler.close().width(200);
        let recording = Recording::of(&profile);
        let in_kernel = recording.kernel_nanoseconds() as f64 / placed(&profile).as_nanos() as f64;
        // The kernel's time is sampled at its ticks, which come at least 100 times a second.
        assert_near(in_kernel, 0.5, 100, &profile);
        let printed = profile.to_string();
        assert_has(&printed, "% of that time was in the kernel");
        let is_marked = |function: &str| {
            let lines = printed.lines().skip_while(|line| !line.contains(function)).skip(1);
            lines
                .take_while(|line| line.starts_with(' '))
                .any(|line| line.contains("% in the kernel"))
        };
        assert!(is_marked("::reads") && !is_marked("::burn"), "{printed}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn work_that_repeats_with_the_period_does_not_alias() {
    // Timers do alias with the kernel's tick, so for them the period is no multiple of that.
    let period = if has_perf_events() { 4 * MS } else { MS * 73 / 10 };
    for clock in [Clock::Cpu, Clock::Wall] {
        let sampler = this_thread().clock(clock).perf_events(true).period(period).start().unwrap();
        // The work keeps in step with the CPU clock, which drives the samples under any load.
        let began = thread_time();
        for half in 1..=800 {
            let work = if half % 2 == 0 { first } else { second };
            work((began + half * period / 2).saturating_sub(thread_time()));
        }
        // The shares go by count, since one wall sample also carries all the time in the queue
        // before it.
        let profile = sampler.close().metric(Metric::Samples);
        let [early, late] = ["::first", "::second"].map(|name| weight(&profile, name));
        time::assert_near(early as f64 / (early + late) as f64, 0.5, early + late, &profile);
    }
}

/// Makes `perf_event_open` fail, as container runtimes do.
#[cfg(target_os = "linux")]
fn forbid_perf_events() {
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ, 1, libc::SYS_perf_event_open as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog { len: 4, filter: filter.as_mut_ptr() };
    // SAFETY: The program is valid, and only restricts this thread and its children.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1usize, 0usize, 0usize, 0usize), 0);
        assert_eq!(
            libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER as usize, &program),
            0
        );
    }
}

#[test]
#[cfg(target_os = "linux")]
fn timers_take_over_when_perf_events_are_refused() {
    alone(|| {
        forbid_perf_events();
        let sampler = CpuSampler::builder().perf_events(true).start().unwrap();
        std::thread::spawn(|| first(800 * MS)).join().unwrap();
        let profile = sampler.close();
        assert!(placed(&profile) >= 600 * MS, "{profile}");
        assert_share(&profile, "::first", 1.0);
        let text = profile.width(500).to_string();
        assert_has(&text, ", 0 lost; CPU timers gave ");
        assert_has(&text, "They are not used because: Operation not permitted");
    });
}
