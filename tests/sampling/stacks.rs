//! Stacks are whole, or else marked.

use std::hint::black_box;

use stackspy_workloads::Workload;

use crate::control::deep;
use crate::support::alone;
#[cfg(target_os = "linux")]
use crate::support::plugin::Plugin;
use crate::support::time::{assert_share, has_perf_events, paths, repeat_for, share};
use crate::{MS, first, this_thread};

#[test]
fn stacks_of_real_workloads_reach_the_threads_root() {
    let sample_all = || {
        for workload in Workload::TUNED {
            let work = workload.prepare();
            let sampler = this_thread().stack_limit(4096).start().unwrap();
            repeat_for(300 * MS, &work);
            assert_share(&sampler.close(), "thread_start", 1.0);
        }
    };
    std::thread::Builder::new().stack_size(64 << 20).spawn(sample_all).unwrap().join().unwrap();
}

#[test]
fn a_limit_keeps_the_innermost_frames_and_marks_the_cut() {
    let sampler = this_thread().stack_limit(30).start().unwrap();
    deep(100, &mut || first(300 * MS));
    let profile = sampler.close();
    let (path, _) = paths(&profile).into_iter().max_by_key(|&(_, weight)| weight).unwrap();
    assert_eq!((path.len(), path[0].as_str()), (31, "[stack cut]"));
    assert_share(&profile, "::first", 1.0);
    // The function counts once, though it is in each stack many times.
    assert_share(&profile, "::deep", 1.0);
}

#[test]
#[cfg(all(target_os = "linux", not(target_feature = "crt-static")))]
fn a_library_loaded_late_is_unwound_and_named_after_it_is_gone() {
    extern "C" fn called_back() {
        first(200 * MS);
    }
    let plugin = Plugin::new("late_plugin", 512);
    let sampler = this_thread().start().unwrap();
    plugin.load_and_call(called_back);
    let profile = sampler.close();
    for name in ["late_plugin", "load_and_call"] {
        assert_share(&profile, name, 1.0);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn walks_on_small_mapped_stacks_are_cut_short_and_marked() {
    alone(|| {
        let sampler = this_thread().period(MS / 10).start().unwrap();
        repeat_for(500 * MS, || {
            let stack = corosensei::stack::DefaultStack::new(8192).unwrap();
            let count = |_: &_, ()| (0..50_000).for_each(|step| _ = black_box(step));
            corosensei::Coroutine::<(), (), (), _>::with_stack(stack, count).resume(());
        });
        let profile = sampler.close();
        assert!(share(&profile, "[callers unknown]") > 0.2, "{profile}");
    });
}

#[test]
#[cfg(target_arch = "x86_64")]
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn assembly_without_unwind_tables_ends_the_walk_with_a_mark() {
    #[unsafe(naked)]
    extern "C" fn bare_loop(_rounds: usize) {
        // The function hides its return address, and fills the frame pointer with junk.
        std::arch::naked_asm!(
            "push rbp",
            "mov rbp, 7",
            "2:",
            "dec rdi",
            "jnz 2b",
            "pop rbp",
            "ret"
        );
    }
    let sampler = this_thread().start().unwrap();
    repeat_for(200 * MS, || bare_loop(1_000_000));
    let profile = sampler.close();
    for name in ["bare_loop", "[callers unknown]"] {
        assert_share(&profile, name, 1.0);
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
#[cfg(target_os = "linux")]
fn assembly_that_stores_its_stack_pointer_as_openssls_does_has_its_callers() {
    #[unsafe(naked)]
    extern "C" fn realigns(_rounds: usize) {
        std::arch::naked_asm!(
            ".cfi_startproc",
            "mov rax, rsp",
            ".cfi_def_cfa_register rax",
            "sub rsp, 128",
            "and rsp, -64",
            "mov [rsp + 24], rax",
            // The caller's stack pointer is `breg7 24; deref; plus_uconst 8`.
            ".cfi_escape 0x0f, 5, 0x77, 24, 0x06, 0x23, 8",
            "2:",
            "dec rdi",
            "jnz 2b",
            "mov rsp, [rsp + 24]",
            ".cfi_def_cfa rsp, 8",
            "ret",
            ".cfi_endproc",
        );
    }
    let sampler = this_thread().start().unwrap();
    repeat_for(200 * MS, || realigns(1_000_000));
    let profile = sampler.close();
    for name in ["realigns", "thread_start"] {
        assert_share(&profile, name, 1.0);
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
#[cfg(all(target_os = "linux", not(target_feature = "crt-static")))]
fn a_frame_that_gcc_has_realigned_has_its_callers_at_every_instruction() {
    extern "C" fn called_back() {
        first(100 * MS);
    }
    // The test's own function may be inlined into the harness.
    #[inline(never)]
    fn calls_library(call: extern "C" fn(extern "C" fn())) {
        call(called_back);
        black_box(());
    }
    let source = ("realigned.c", include_str!("../programs/realigned.c"));
    let plugin = Plugin::of(source, "calls_realigned", 100, &[]);
    let loaded = plugin.load(libc::RTLD_NOW);
    // SAFETY: The function has this type.
    let call = unsafe { loaded.function::<extern "C" fn(extern "C" fn())>() };
    let sampler = this_thread().start().unwrap();
    calls_library(call);
    let profile = sampler.close();
    for name in ["calls_library", "thread_start"] {
        assert_share(&profile, name, 1.0);
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
#[cfg(target_os = "linux")]
fn a_handler_on_the_alternate_stack_has_the_callers_that_it_interrupted() {
    extern "C" fn busy_handler(_: i32) {
        first(200 * MS);
    }
    #[inline(never)]
    fn raises() {
        // SAFETY: The handler only computes and reads a clock.
        black_box(unsafe { libc::raise(libc::SIGUSR1) });
    }
    alone(|| {
        let stack = vec![0u8; 256 << 10].leak();
        // SAFETY: The stack is never freed, and all zeros is a valid action.
        unsafe {
            let stack = libc::stack_t {
                ss_sp: stack.as_mut_ptr().cast(),
                ss_flags: 0,
                ss_size: stack.len(),
            };
            libc::sigaltstack(&stack, std::ptr::null_mut());
            let mut action: libc::sigaction = std::mem::zeroed();
            (action.sa_sigaction, action.sa_flags) =
                (busy_handler as *const () as usize, libc::SA_ONSTACK);
            libc::sigaction(libc::SIGUSR1, &action, std::ptr::null_mut());
        }
        let sampler = this_thread().start().unwrap();
        raises();
        let profile = sampler.close();
        for name in ["::first", "::raises"] {
            assert_share(&profile, name, 1.0);
        }
    });
}

#[test]
#[cfg(all(target_os = "linux", not(target_feature = "crt-static")))]
fn a_function_without_a_symbol_in_a_library_that_is_gone_is_one_row() {
    extern "C" fn called_back() {
        first(50 * MS);
    }
    let plugin = Plugin::with_flags("stripped_plugin", 8, &["-DTWICE", "-s"]);
    let sampler = this_thread().start().unwrap();
    plugin.load_and_call(called_back);
    let profile = sampler.close();
    // A tick may also meet the library's constructor or destructor, which are other functions.
    let to_callback = paths(&profile).into_iter().map(|(path, _)| path);
    let to_callback = to_callback.filter(|path| path.iter().any(|name| name.ends_with("::first")));
    let unnamed: std::collections::HashSet<String> =
        to_callback.flatten().filter(|name| name.starts_with("libstripped_plugin.so+")).collect();
    assert_eq!(unnamed.len(), 1, "{}", profile.limit(99));
}

#[test]
#[cfg(target_arch = "x86_64")]
#[cfg(target_os = "linux")]
fn a_tick_inside_another_handler_is_walked_through_the_signal_frame() {
    extern "C" fn busy_handler(_: i32) {
        first(200 * MS);
    }
    #[inline(never)]
    fn raises() {
        // SAFETY: The handler only computes and reads a clock.
        unsafe {
            libc::signal(libc::SIGUSR1, busy_handler as *const () as usize);
            black_box(libc::raise(libc::SIGUSR1));
        }
    }
    alone(|| {
        let sampler = this_thread().start().unwrap();
        raises();
        let profile = sampler.close();
        for name in ["::first", "::raises"] {
            assert_share(&profile, name, 1.0);
        }
    });
}

#[test]
#[cfg(target_os = "linux")]
fn a_thread_gets_on_even_if_each_sample_outlasts_the_period() {
    alone(|| {
        let builder = this_thread().perf_events(true).period(MS / 10);
        let sampler = builder.stack_limit(16_384).start().unwrap();
        deep(16_000, &mut || (0..5_000_000).for_each(|step| _ = black_box(step)));
        // Timers leave a whole tick between two samples.
        assert!(sampler.close().lost_samples() > 0 || !has_perf_events());
    });
}
