//! The sampler on Windows, which suspends threads that may hold any lock.

use std::ffi::c_void;
use std::hint::black_box;
use std::io::{Read, Write};
use std::os::windows::process::CommandExt;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use stackspy::guest::GuestFrame;
use stackspy::{Clock, CpuSampler, Metric};
use windows_sys::Win32::Foundation::{FreeLibrary, STATUS_CONTROL_C_EXIT};
use windows_sys::Win32::System::Console::{
    CTRL_C_EVENT, GenerateConsoleCtrlEvent, SetConsoleCtrlHandler,
};
use windows_sys::Win32::System::LibraryLoader::{GetProcAddress, LoadLibraryA};
use windows_sys::Win32::System::Threading::{CREATE_NO_WINDOW, ExitProcess, GetCurrentProcess};

use crate::control::deep;
use crate::support::time::{assert_near, assert_share, paths, placed, share, thread_time};
use crate::support::{self, alone, assert_has, under_load};
use crate::{MS, first, second, this_thread};

/// Far more than any of these tests takes, and less than a hang should cost.
const PATIENCE: Duration = Duration::from_secs(60);

/// Loads a library of the system's, has it call `callback` once, and unloads it.
#[inline(never)]
fn load_and_call(callback: fn()) {
    type Visit = extern "system" fn(*const u8, u64, u32, &fn()) -> i32;
    extern "system" fn visit(_: *const u8, _: u64, _: u32, callback: &fn()) -> i32 {
        callback();
        0
    }
    // SAFETY: The function has this type, and is used only while its library is loaded.
    unsafe {
        let library = LoadLibraryA(c"dbghelp.dll".as_ptr().cast());
        let function = GetProcAddress(library, c"EnumerateLoadedModules64".as_ptr().cast());
        let enumerate: extern "system" fn(*mut c_void, Visit, &fn()) -> i32 =
            std::mem::transmute(function.unwrap());
        enumerate(GetCurrentProcess(), visit, &callback);
        FreeLibrary(library);
    }
}

fn entered(phase: &str) -> stackspy::LabelGuard {
    stackspy::Labels::new().with("phase", phase).enter()
}

/// Computes for some wall time, which may be far less than a tick of the thread's clock.
#[inline(always)]
fn spin(time: Duration) {
    let began = Instant::now();
    while began.elapsed() < time {
        (0..1000).for_each(|step| _ = black_box(step));
    }
}

#[test]
fn hosts_that_allocate_load_libraries_panic_and_start_threads_all_the_time_go_on() {
    if !support::is_child() {
        support::run_within(PATIENCE, &mut support::this_test()).succeeded();
        return;
    }
    let samplers = [Clock::Cpu, Clock::Wall]
        .map(|clock| CpuSampler::builder().clock(clock).period(MS / 10).start().unwrap());
    let rounds = [const { AtomicU64::new(0) }; 5];
    let load = |role: usize| {
        match role {
            0 => (1..200).for_each(|size| drop(black_box(vec![0u8; size * 997]))),
            1 => load_and_call(|| {}),
            2 => {
                let unwinds = || deep(20, &mut || std::panic::resume_unwind(Box::new(())));
                assert!(std::panic::catch_unwind(unwinds).is_err());
            }
            3 => {
                let labelled = || (entered("short"), GuestFrame::new("guest", None).enter());
                std::thread::spawn(move || drop(labelled())).join().unwrap();
            }
            _ => assert!(std::env::vars_os().count() > 0),
        }
        rounds[role].fetch_add(1, SeqCst);
    };
    under_load(rounds.len(), load, || {
        let began = Instant::now();
        while began.elapsed() < 4000 * MS || rounds.iter().any(|it| it.load(SeqCst) < 20) {
            assert!(!samplers[0].take_sample().is_empty());
            std::thread::sleep(10 * MS);
        }
    });
    for sampler in samplers {
        assert!(sampler.close().total(Metric::Samples) > 0);
    }
}

#[test]
fn a_program_that_exits_amid_samples_ends_with_its_code() {
    thread_local! {
        static SAMPLER: CpuSampler = CpuSampler::builder().period(MS / 10).start().unwrap();
    }
    if support::is_child() {
        let _label = entered("exit");
        SAMPLER.with(|_| spin(5 * MS));
        // SAFETY: The call takes no pointer.
        unsafe { ExitProcess(7) };
    }
    for _ in 0..20 {
        // A destructor that waited for the sampler's dead thread would take ten seconds.
        let outcome = support::run_within(Duration::from_secs(9), &mut support::this_test());
        assert_eq!(outcome.status.code(), Some(7));
    }
}

/// Presses Ctrl-C in a child with a console of its own, after some work.
fn after_ctrl_c(prepare: fn(), afterwards: fn()) -> Option<support::Outcome> {
    if support::is_child() {
        // SAFETY: Without a handler, the call only keeps Ctrl-C from being ignored.
        unsafe { SetConsoleCtrlHandler(None, 0) };
        prepare();
        first(200 * MS);
        // SAFETY: The call takes no pointer, and reaches only this process's own console.
        assert_ne!(unsafe { GenerateConsoleCtrlEvent(CTRL_C_EVENT, 0) }, 0);
        afterwards();
        return None;
    }
    let mut test = support::this_test();
    // Callers come after each function that has a sample of its own, and those are many by chance.
    test.env("STACKSPY", "cpu").env("STACKSPY_LIMIT", "all");
    Some(support::run_within(PATIENCE, test.creation_flags(CREATE_NO_WINDOW)))
}

#[test]
fn ctrl_c_leaves_a_report_and_still_ends_the_program() {
    let Some(outcome) = after_ctrl_c(|| {}, || std::thread::sleep(2 * PATIENCE)) else { return };
    assert_has(&outcome.stderr, "sampling::first");
    // Wine's own handler exits with 0.
    assert!(matches!(outcome.status.code(), Some(0 | STATUS_CONTROL_C_EXIT)), "{outcome:?}");
}

#[test]
fn a_program_that_takes_ctrl_c_itself_is_sampled_on() {
    static HAS_COME: AtomicBool = AtomicBool::new(false);
    extern "system" fn take(_: u32) -> i32 {
        HAS_COME.store(true, SeqCst);
        1
    }
    // SAFETY: The handler has the type that Windows calls.
    let prepare = || assert_ne!(unsafe { SetConsoleCtrlHandler(Some(take), 1) }, 0);
    let afterwards = || {
        while !HAS_COME.load(SeqCst) {
            std::thread::sleep(MS);
        }
        second(200 * MS);
    };
    let Some(outcome) = after_ctrl_c(prepare, afterwards) else { return };
    assert_has(&outcome.succeeded().stderr, "sampling::second");
}

#[test]
fn pushed_frames_and_labels_are_in_the_samples_of_either_clock() {
    for clock in [Clock::Cpu, Clock::Wall] {
        let sampler = this_thread().clock(clock).start().unwrap();
        let began = Instant::now();
        first(300 * MS);
        let outside = began.elapsed();
        let guards = (entered("inside"), GuestFrame::new("script", None).enter());
        second(300 * MS);
        drop(guards);
        let inside = 1.0 - outside.div_duration_f64(began.elapsed());
        let expected = if clock == Clock::Cpu { 0.5 } else { inside };
        let profile = sampler.close();
        assert_share(&profile, "script", expected);
        for (path, _) in
            paths(&profile).iter().filter(|(it, _)| it.iter().any(|it| it.ends_with("::second")))
        {
            let caller = path.iter().take_while(|name| !name.ends_with("::second")).last();
            assert_eq!(caller.unwrap(), "script");
        }
        let labelled =
            crate::by_label::total(&profile, "phase", Some("inside"), Metric::Nanoseconds);
        assert_near(
            labelled as f64 / placed(&profile).as_nanos() as f64,
            expected,
            profile.total(Metric::Samples),
            &profile,
        );
    }
}

#[test]
fn waits_between_work_that_is_shorter_than_a_tick_get_no_cpu_time() {
    #[inline(never)]
    fn works() {
        spin(2 * MS);
    }
    let (began, sampler) = (thread_time(), this_thread().start().unwrap());
    while thread_time() - began < 600 * MS {
        works();
        std::thread::sleep(3 * MS);
    }
    let profile = sampler.close();
    // The calls that set the timer and read the clock take some CPU time too.
    assert!(share(&profile, "::works") > 0.7, "{profile}");
    assert_eq!(share(&profile, "NtWaitForSingleObject"), 0.0, "{profile}");
    assert!(placed(&profile) >= 500 * MS, "{profile}");
}

#[test]
fn a_blocked_read_is_a_wait_and_takes_no_cpu_time() {
    #[inline(never)]
    fn reads(pipe: &mut dyn Read) {
        pipe.read_exact(&mut [0]).unwrap();
    }
    let [cpu, wall] = [Clock::Cpu, Clock::Wall].map(|it| this_thread().clock(it).start().unwrap());
    let (began, (mut reader, mut writer)) = (Instant::now(), std::io::pipe().unwrap());
    std::thread::spawn(move || (std::thread::sleep(600 * MS), writer.write_all(b"x")));
    reads(&mut reader);
    let waited = began.elapsed();
    first(600 * MS);
    let expected = waited.div_duration_f64(began.elapsed());
    let (wall, cpu) = (wall.close(), cpu.close());
    assert_share(&cpu, "::first", 1.0);
    assert!(share(&cpu, "::reads") < 0.06, "{cpu}");
    assert_near(share(&wall, "::reads"), expected, wall.total(Metric::Samples), &wall);
}

#[test]
fn a_library_loaded_late_is_unwound_and_named_after_it_is_gone() {
    alone(|| {
        let sampler = this_thread().start().unwrap();
        load_and_call(|| first(500 * MS));
        let profile = sampler.close();
        for name in ["::first", "dbghelp.dll", "::load_and_call", "RtlUserThreadStart"] {
            assert_share(&profile, name, 1.0);
        }
    });
}

/// Unoptimised functions are so short that many samples fall into prologues and epilogues.
#[test]
fn no_sample_of_a_real_workload_loses_its_callers() {
    let work = stackspy_workloads::Workload::SerdeJson.prepare();
    let sampler = this_thread().period(MS / 5).start().unwrap();
    support::time::repeat_for(2000 * MS, &work);
    let profile = sampler.close();
    let mut broken = paths(&profile);
    broken.retain(|(path, _)| !matches!(&*path[0], "RtlUserThreadStart" | "[time not sampled]"));
    let lost: u64 = broken.iter().map(|(_, weight)| weight).sum();
    assert!(u128::from(lost) * 100 < placed(&profile).as_nanos(), "{broken:?}");
}
