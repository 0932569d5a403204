//! WebAssembly frames in samples and allocation contexts.

use std::sync::mpsc;

use guests::Guest;
use stackspy::{Budget, Clock, CpuSampler, Profile};
use stackspy_wasmtime::{CRANELIFT_TIER, WINCH_TIER};
use wasmtime::{Caller, Strategy};

use crate::support::assert_has;
use crate::support::time::{
    NOT_SAMPLED, assert_share, burn, paths, repeat_for, share, thread_time,
};
use crate::{MS, allocate, frames_of_allocation, names, split};

const COMPILERS: [(Strategy, u8); 2] =
    [(Strategy::Cranelift, CRANELIFT_TIER), (Strategy::Winch, WINCH_TIER)];

fn sample(clock: Clock, work: impl FnOnce()) -> Profile {
    let sampler = CpuSampler::builder().all_threads(false).clock(clock).start().unwrap();
    work();
    sampler.close()
}

/// Calls the export `inner` if it is given 1.
#[inline(never)]
fn call_back(mut caller: Caller<()>, argument: u32, at_the_end: &dyn Fn()) {
    if argument == 0 {
        return at_the_end();
    }
    let inner = caller.get_export("inner").unwrap().into_func().unwrap();
    std::hint::black_box(inner.typed::<u32, ()>(&caller).unwrap().call(caller, 0)).unwrap();
}

const CALL_ORDER: &str = "<call_back> inner <call_back> middle outer <call>";

#[test]
fn a_split_over_two_functions_and_the_host_is_read_with_its_tier() {
    for (strategy, tier) in COMPILERS {
        let (module, _attached) = split(strategy);
        // The host takes a tenth of the time, however fast each compiler's code is.
        let mut guest = Guest::new(&module, |mut caller: Caller<std::time::Duration>, _| {
            burn((thread_time() - *caller.data()) / 9);
            *caller.data_mut() = thread_time();
        });
        *guest.store.data_mut() = thread_time();
        let time = crate::support::time::time_for_a_split() * 2;
        let profile = sample(Clock::Cpu, || repeat_for(time, || guest.call("split", 2_000_000)));
        for (name, part) in [("heavy", 0.6), ("light", 0.3), ("::burn", 0.1)] {
            assert_share(&profile, name, part);
        }
        let rows = profile.histogram();
        let heavy = rows.iter().find(|row| row.entry().name() == "heavy").unwrap();
        assert_eq!(heavy.tier_weight(tier), heavy.total_weight());
    }
}

#[test]
fn ticks_in_prologues_and_trampolines_reach_the_root() {
    for (strategy, _) in COMPILERS {
        let (module, _attached) = split(strategy);
        // An import that is itself WebAssembly, so that no time goes to unoptimised Rust.
        let leaf =
            wasmtime::Module::new(module.engine(), "(module (func (export \"f\") (param i32)))");
        let leaf = leaf.unwrap();
        let _leaf_attached = stackspy_wasmtime::attach(&leaf).unwrap();
        let mut with_host = Guest::<()>::new(&module, |_, _| {});
        let mut store = wasmtime::Store::new(module.engine(), ());
        let import = wasmtime::Instance::new(&mut store, &leaf, &[]).unwrap();
        let import = import.get_export(&mut store, "f").unwrap();
        let instance = wasmtime::Instance::new(&mut store, &module, &[import]).unwrap();
        let mut without_host = Guest { store, instance };
        for guest in [&mut with_host, &mut without_host] {
            // The calls are so deep that finding the export, in unoptimised Rust, takes next to
            // none of the time.
            let profile = sample(Clock::Cpu, || repeat_for(500 * MS, || guest.call("calls", 21)));
            assert!(share(&profile, "[callers unknown]") <= 0.005, "{profile}");
            assert_share(&profile, "Guest<T>::call", 1.0);
            assert_share(&profile, "calls", 1.0);
        }
    }
}

#[test]
fn an_allocation_and_a_budget_show_rust_and_wasm_in_call_order() {
    for (strategy, _) in COMPILERS {
        let (module, _attached) = split(strategy);
        let mut guest = Guest::new(&module, |caller, depth| call_back(caller, depth, &allocate));
        assert_has(&names(&frames_of_allocation(|| guest.call("outer", 1))), CALL_ORDER);
        let failure = Budget::new().max_bytes(1 << 20).try_check(|| guest.call("outer", 0));
        assert_has(&failure.unwrap_err().to_string(), "middle");
    }
}

#[test]
fn a_wait_and_take_sample_show_the_same_order() {
    let (module, _attached) = split(Strategy::Cranelift);
    let sleep = || std::thread::sleep(300 * MS);
    let mut guest = Guest::new(&module, move |caller, depth| call_back(caller, depth, &sleep));
    let profile = sample(Clock::Wall, || guest.call("outer", 1));
    for name in ["inner", "outer", "Guest<T>::call"] {
        assert_share(&profile, name, 1.0);
    }

    let (sender, stacks) = mpsc::channel();
    let take = move || {
        let sampler = CpuSampler::builder().exclude_library(true).start().unwrap();
        // SAFETY: The call takes no pointer.
        let this = unsafe { libc::gettid() } as u64;
        sender.send(sampler.take_sample().into_iter().find(|stack| stack.id() == this)).unwrap();
    };
    Guest::new(&module, move |caller, depth| call_back(caller, depth, &take)).call("outer", 1);
    assert_has(&names(stacks.recv().unwrap().unwrap().frames().unwrap()), CALL_ORDER);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_tick_at_any_instruction_of_a_call_reaches_its_caller() {
    crate::support::alone(|| {
        let modules = COMPILERS.map(|(strategy, _)| split(strategy));
        let mut guests = modules.each_ref().map(|(module, _)| Guest::<()>::new(module, |_, _| {}));
        let mut call_both = || guests.iter_mut().for_each(|guest| guest.call("calls", 1));
        call_both();
        let profile = crate::support::stepping::sample_each_instruction(call_both);
        assert!(profile.total(stackspy::Metric::Samples) > 1000, "{profile}");
        for (path, _) in paths(&profile) {
            let is_whole = path.iter().any(|name| name.ends_with("sample_each_instruction"));
            assert!(is_whole || path == [NOT_SAMPLED], "{path:#?}");
        }
    });
}
