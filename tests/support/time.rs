//! Spends known amounts of CPU time, and checks what a profile makes of them.

use std::hint::black_box;
use std::time::{Duration, Instant};

use stackspy::{Metric, Profile};

#[cfg(unix)]
pub fn clock(id: libc::clockid_t) -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is a valid place.
    assert_eq!(unsafe { libc::clock_gettime(id, &mut time) }, 0);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

#[cfg(windows)]
pub fn thread_time() -> Duration {
    use windows_sys::Win32::Foundation::FILETIME;
    use windows_sys::Win32::System::Threading::{GetCurrentThread, GetThreadTimes};
    let [mut made, mut ended, mut kernel, mut user] = [FILETIME::default(); 4];
    // SAFETY: The places are valid, and the handle stands for this thread.
    unsafe { GetThreadTimes(GetCurrentThread(), &mut made, &mut ended, &mut kernel, &mut user) };
    let units =
        |time: FILETIME| u64::from(time.dwHighDateTime) << 32 | u64::from(time.dwLowDateTime);
    Duration::from_nanos(100 * (units(kernel) + units(user)))
}

#[cfg(unix)]
pub fn thread_time() -> Duration {
    clock(libc::CLOCK_THREAD_CPUTIME_ID)
}

/// Repeats `work` for this much of the thread's CPU time, so that other load changes nothing.
#[inline(always)]
pub fn repeat_for(time: Duration, mut work: impl FnMut()) {
    let end = thread_time() + time;
    // Reading CPU time is a system call, which would be a tenth of short work on a fast processor.
    // The wall clock needs none, and never runs slower.
    let (mut began, mut left) = (Instant::now(), time);
    while !left.is_zero() {
        work();
        if began.elapsed() >= left {
            (began, left) = (Instant::now(), end.saturating_sub(thread_time()));
        }
    }
}

/// Computes in user mode.
#[inline(never)]
pub fn burn(time: Duration) {
    repeat_for(time, || {
        let mut step = 0;
        while black_box(step) < 20_000 {
            step += 1;
        }
    });
}

/// The total weight of the functions whose names end so.
pub fn weight(profile: &Profile, name: &str) -> u64 {
    let rows = profile.histogram();
    rows.iter().filter(|row| row.entry().name().ends_with(name)).map(|row| row.total_weight()).sum()
}

pub const NOT_SAMPLED: &str = "[time not sampled]";

/// The time that samples stand for. The total also has the rest of what the clocks counted.
pub fn placed(profile: &Profile) -> Duration {
    Duration::from_nanos(profile.total(Metric::Nanoseconds) - weight(profile, NOT_SAMPLED))
}

/// The weight of the functions whose names end so, as a part of all that was sampled.
pub fn share(profile: &Profile, name: &str) -> f64 {
    weight(profile, name) as f64 / placed(profile).as_nanos().max(1) as f64
}

/// Whether the kernel gives this process a task clock, asked without stackspy. Tests check less
/// without one, so `.ci/run` sets `TEST_NEEDS_PERF_EVENTS`, which makes its lack a failure.
#[cfg(target_os = "linux")]
pub fn has_perf_events() -> bool {
    // The type, size and kind of a `perf_event_attr`, and its flags for user mode alone.
    let attributes: [u64; 8] = [64 << 32 | 1, 1, 0, 0, 0, 1 << 5 | 1 << 6, 0, 0];
    // SAFETY: The attributes have the size that they state, and the descriptor is new.
    let has_them = unsafe {
        let event = libc::syscall(libc::SYS_perf_event_open, &attributes, 0i64, -1i64, -1i64, 8i64);
        event >= 0 && libc::close(event as i32) == 0
    };
    let cause = std::io::Error::last_os_error();
    assert!(
        has_them || std::env::var_os("TEST_NEEDS_PERF_EVENTS").is_none(),
        "perf events: {cause}"
    );
    has_them
}

#[cfg(not(target_os = "linux"))]
pub fn has_perf_events() -> bool {
    false
}

/// The CPU time that gives a thousand samples, with perf events if there are any.
pub fn time_for_a_split() -> Duration {
    Duration::from_secs(if has_perf_events() { 1 } else { 4 })
}

/// Allows five standard deviations for this many independent samples, and two points for the
/// work around the measured part.
#[track_caller]
pub fn assert_near(found: f64, expected: f64, samples: u64, profile: &Profile) {
    assert!(samples >= 20, "only {samples} samples:\n{profile}");
    let tolerance =
        5.0 * (expected.max(0.02) * (1.0 - expected).max(0.02) / samples as f64).sqrt() + 0.02;
    assert!(tolerance < expected, "{samples} samples cannot tell {expected} from 0:\n{profile}");
    assert!(
        (found - expected).abs() <= tolerance,
        "{found} is not {expected} ± {tolerance}:\n{profile}"
    );
}

#[track_caller]
pub fn assert_share(profile: &Profile, name: &str, expected: f64) {
    assert_near(share(profile, name), expected, profile.total(Metric::Samples), profile);
}

/// The names of the frames on each call path that has self weight, outermost first.
pub fn paths(profile: &Profile) -> Vec<(Vec<String>, u64)> {
    let (mut path, mut all) = (Vec::new(), Vec::new());
    for row in profile.call_tree() {
        path.truncate(row.depth());
        path.push(row.entry().name().to_owned());
        all.extend((row.self_weight() > 0).then(|| (path.clone(), row.self_weight())));
    }
    all
}
