//! Starting, pausing, clearing, snapshots and `take_sample`.

use std::sync::mpsc;
use std::time::Duration;

use stackspy::{Metric, SamplerError};

use crate::support::time::{assert_share, share};
use crate::support::{alone, assert_has};
use crate::{MS, first, second, third, this_thread};

#[test]
fn bad_settings_are_typed_errors() {
    let period = this_thread().period(Duration::ZERO).start().unwrap_err();
    assert!(matches!(period, SamplerError::Period(Duration::ZERO)));
    assert_has(&period.to_string(), "from 100 µs");
    assert!(matches!(this_thread().stack_limit(0).start(), Err(SamplerError::StackLimit(0))));
}

#[test]
fn nothing_is_sampled_while_paused_and_clearing_forgets() {
    let sampler = this_thread().start().unwrap();
    first(50 * MS);
    assert!(share(&sampler.snapshot(), "::first") > 0.0);
    sampler.clear_data();
    sampler.set_collecting(false);
    assert!(!sampler.is_collecting());
    second(50 * MS);
    sampler.set_collecting(true);
    assert!(sampler.is_collecting());
    third(300 * MS);
    let profile = sampler.close();
    assert_eq!(["::first", "::second"].map(|name| share(&profile, name)), [0.0; 2]);
    assert_share(&profile, "::third", 1.0);
}

#[test]
fn a_delay_puts_off_the_first_sample() {
    let waiting = this_thread().delay(Duration::from_secs(3600)).start().unwrap();
    let sampler = this_thread().delay(20 * MS).start().unwrap();
    while sampler.snapshot().total(Metric::Samples) == 0 {
        first(10 * MS);
    }
    assert!(waiting.is_collecting());
    assert_eq!(waiting.close().total(Metric::Nanoseconds), 0);
}

#[test]
fn parallel_samplers_each_see_their_own_thread() {
    std::thread::scope(|threads| {
        for (name, work) in [("::first", first as fn(_)), ("::second", second), ("::third", third)]
        {
            threads.spawn(move || {
                let sampler = this_thread().start().unwrap();
                work(300 * MS);
                assert_share(&sampler.close(), name, 1.0);
            });
        }
    });
}

#[inline(never)]
fn waits(ready: mpsc::Sender<()>, release: mpsc::Receiver<()>) {
    ready.send(()).unwrap();
    release.recv().unwrap_err();
}

#[cfg(target_os = "linux")]
fn mask_ticks(how: i32) {
    // SAFETY: All zeros is the empty set.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigaddset(&mut set, libc::SIGURG);
        libc::sigaddset(&mut set, libc::SIGWINCH);
        libc::pthread_sigmask(how, &set, std::ptr::null_mut());
    }
}

#[inline(never)]
fn spins(ready: mpsc::Sender<()>, release: mpsc::Receiver<()>) {
    ready.send(()).unwrap();
    while release.try_recv() == Err(mpsc::TryRecvError::Empty) {}
}

#[test]
fn take_sample_shows_every_thread_and_names_one_that_does_not_answer() {
    #[inline(never)]
    fn asks(sampler: &stackspy::CpuSampler) -> Vec<stackspy::ThreadStack> {
        std::hint::black_box(sampler.take_sample())
    }
    fn spins_deaf(ready: mpsc::Sender<()>, release: mpsc::Receiver<()>) {
        #[cfg(target_os = "linux")]
        mask_ticks(libc::SIG_BLOCK);
        spins(ready, release);
    }
    alone(|| {
        let sampler = this_thread().start().unwrap();
        sampler.set_collecting(false);
        let threads = [("waiter", waits as fn(_, _)), ("spinner", spins), ("deaf", spins_deaf)];
        let _releases = threads.map(|(name, work)| {
            let ((ready, is_ready), (release, released)) = (mpsc::channel(), mpsc::channel());
            std::thread::Builder::new()
                .name(name.into())
                .spawn(move || work(ready, released))
                .unwrap();
            is_ready.recv().unwrap();
            release
        });
        let threads = asks(&sampler);
        let frames =
            |name: &str| threads.iter().find(|t| t.name().starts_with(name)).unwrap().frames();
        assert!(frames("main").is_some() && threads.iter().all(|t| t.name() != "stackspy"));
        assert_eq!(frames("deaf").is_none(), cfg!(target_os = "linux"));
        for (thread, function) in [("waiter", "::waits"), ("spinner", "::spins")] {
            let frames = frames(thread).unwrap();
            assert!(frames.iter().any(|frame| frame.name().ends_with(function)), "{frames:?}");
        }
        let own = frames("control::").unwrap();
        assert!(own[0].name().ends_with("::asks"), "{own:?}");
    });
}

#[test]
fn snapshots_all_the_while_lose_nothing() {
    let sampler = this_thread().period(2 * MS).start().unwrap();
    let seen = std::sync::atomic::AtomicU64::new(0);
    let look = |_| {
        let now = sampler.snapshot().total(Metric::Samples);
        assert!(seen.swap(now, std::sync::atomic::Ordering::Relaxed) <= now);
    };
    crate::support::under_load(1, look, || first(500 * MS));
    let profile = sampler.close();
    assert_eq!(profile.lost_samples(), 0);
    assert_share(&profile, "::first", 1.0);
}

/// Calls `work` beneath `depth` more frames.
#[inline(never)]
pub fn deep(depth: usize, work: &mut dyn FnMut()) {
    if depth == 0 {
        work()
    } else {
        deep(depth - 1, work)
    }
    std::hint::black_box(());
}

#[test]
#[cfg(target_os = "linux")]
fn with_a_stalled_collector_recorded_and_lost_add_up_to_fired() {
    use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
    static FIRED: AtomicU64 = AtomicU64::new(0);
    static SAMPLERS_HANDLER: AtomicUsize = AtomicUsize::new(0);
    type Handler = extern "C" fn(i32, *mut libc::siginfo_t, *mut libc::c_void);
    extern "C" fn count(signal: i32, info: *mut libc::siginfo_t, context: *mut libc::c_void) {
        // SAFETY: The kernel's arguments go on to the handler that was installed before.
        unsafe {
            FIRED.fetch_add(((*info).si_code == libc::SI_TIMER).into(), Relaxed);
            std::mem::transmute::<usize, Handler>(SAMPLERS_HANDLER.load(Relaxed))(
                signal, info, context,
            );
        }
    }
    alone(|| {
        // Ticks get through only while they are counted.
        mask_ticks(libc::SIG_BLOCK);
        let sampler = this_thread().perf_events(false).stack_limit(2000).start().unwrap();
        crate::host::hold_collector(|| {
            // SAFETY: Swaps in a handler of the same type, with the same flags.
            unsafe {
                let mut action = std::mem::zeroed();
                libc::sigaction(libc::SIGURG, std::ptr::null(), &mut action);
                SAMPLERS_HANDLER.store(action.sa_sigaction, Relaxed);
                action.sa_sigaction = count as Handler as usize;
                libc::sigaction(libc::SIGURG, &action, std::ptr::null_mut());
            }
            deep(2000, &mut || {
                mask_ticks(libc::SIG_UNBLOCK);
                while FIRED.load(Relaxed) < 200 {
                    first(MS);
                }
                mask_ticks(libc::SIG_BLOCK);
            });
        });
        let profile = sampler.close();
        assert!(profile.lost_samples() > 0);
        assert_eq!(profile.total(Metric::Samples) + profile.lost_samples(), FIRED.load(Relaxed));
        assert_has(&profile.to_string(), &format!(", {} lost", profile.lost_samples()));
    });
}
