//! musl has no unwind tables, and samples in it still reach their callers.

use std::ffi::{c_int, c_void};
use std::hint::black_box;

use crate::support::time::{assert_share, paths, placed, repeat_for};
use crate::{MS, first, this_thread};

/// Spends its time in many kinds of libc's code: with jump tables, frames of variable size, calls
/// that never return, assembly, and callbacks.
#[inline(never)]
fn calls_libc() {
    extern "C" fn compare(left: *const c_void, right: *const c_void) -> c_int {
        // SAFETY: Both point into an array of these.
        unsafe { left.cast::<u32>().read().cmp(&right.cast::<u32>().read()) as c_int }
    }
    let mut numbers: Vec<u32> = (0..100).map(|at: u32| at.wrapping_mul(0x9e37_79b9)).collect();
    let mut text = [0; 400];
    // SAFETY: Each buffer has the size that is given, and each format fits its arguments.
    unsafe {
        libc::qsort(numbers.as_mut_ptr().cast(), numbers.len(), 4, Some(compare));
        for &number in &numbers[..10] {
            let (format, name) = (c"%f %u %s %x".as_ptr(), c"text".as_ptr());
            libc::snprintf(
                text.as_mut_ptr(),
                400,
                format,
                1e30 / f64::from(number + 1),
                number,
                name,
                7,
            );
            black_box(libc::strtod(text.as_ptr(), std::ptr::null_mut()));
            libc::free(black_box(libc::realloc(libc::calloc(number as usize % 999, 1), 5000)));
        }
        black_box(libc::getppid());
    }
    black_box(vec![1u8; 100_000].clone());
}

#[test]
fn no_sample_in_libc_loses_its_callers() {
    let sampler = this_thread().period(MS / 5).start().unwrap();
    // One tick in the kernel weighs 4 ms or more, which must stay far below the bound.
    repeat_for(5000 * MS, calls_libc);
    let profile = sampler.close();
    assert_share(&profile, "::calls_libc", 1.0);
    let is_whole = |path: &[String]| path.iter().any(|name| name.ends_with("thread_start"));
    let mut broken = paths(&profile);
    broken.retain(|(path, _)| !is_whole(path) && path[0] != "[time not sampled]");
    let lost: u64 = broken.iter().map(|(_, weight)| weight).sum();
    assert!(u128::from(lost) * 200 < placed(&profile).as_nanos(), "{broken:?}");
}

#[test]
fn a_thread_of_musls_default_size_is_sampled() {
    extern "C" fn start(_: *mut c_void) -> *mut c_void {
        first(300 * MS);
        std::ptr::null_mut()
    }
    crate::support::alone(|| {
        let sampler = stackspy::CpuSampler::builder().start().unwrap();
        // SAFETY: The handle is filled before it is read.
        unsafe {
            let (mut thread, none) = (std::mem::zeroed(), std::ptr::null_mut());
            assert_eq!(libc::pthread_create(&mut thread, std::ptr::null(), start, none), 0);
            libc::pthread_join(thread, std::ptr::null_mut());
        }
        let profile = sampler.close();
        assert_share(&profile, "::first", 1.0);
        let is_in_first = |path: &Vec<String>| path.iter().any(|name| name.ends_with("::first"));
        let whole = profile.exclude_library(false);
        for (path, _) in paths(&whole).iter().filter(|(path, _)| is_in_first(path)) {
            assert_eq!(path[0], "start");
        }
    });
}
