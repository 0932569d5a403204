//! A tick may come at any instruction, also one of ours, and its stack is whole.

use std::hint::black_box;

use corosensei::Yielder;
use stackspy::{AllocSpy, Labels, Metric};

use crate::fibers::Task;
use crate::generated::register;
use crate::machine_with;
use crate::support::alone;
use crate::support::jit::Function;
use crate::support::stepping::sample_each_instruction;
use crate::support::time::{NOT_SAMPLED, paths};

/// Code of others that replaces the registers or the stack. Its unwind tables are false meanwhile.
const SWITCHES: [&str; 3] = ["_Unwind_R", "corosensei::arch::", "stack_init_trampoline"];
/// The functions that a fiber's switches are inlined into. Without debug info they have no other name.
const INLINED_SWITCHES: &[&str] = match cfg!(debug_assertions) {
    true => &[],
    false => &["::resume_fiber", "::suspend_fiber", "::coroutine_func"],
};

/// Steps through the second run of `work`. The first one fills caches, which takes long.
fn assert_whole_stacks(mut work: impl FnMut()) {
    work();
    let profile = sample_each_instruction(&mut work);
    assert!(profile.total(Metric::Samples) > 100, "{profile}");
    for (path, _) in paths(&profile) {
        let is_whole = path.iter().any(|name| name.ends_with("sample_each_instruction"));
        let is_switch = |name: &String| SWITCHES.iter().any(|switch| name.starts_with(switch));
        let has_switch = |name: &String| INLINED_SWITCHES.iter().any(|end| name.ends_with(end));
        let is_in_switch =
            path.iter().rev().take(2).any(is_switch) || path.last().is_some_and(has_switch);
        assert!(is_whole || is_in_switch || path == [NOT_SAMPLED], "{path:#?}");
    }
}

extern "C" fn allocate() {
    black_box(Vec::<u8>::with_capacity(100));
}

#[test]
fn in_the_allocators_hook_and_labels() {
    alone(|| {
        let _spy = AllocSpy::builder().live(true).start().unwrap();
        let labels = Labels::new().with("route", "a");
        assert_whole_stacks(|| {
            let _entered = labels.enter();
            allocate();
        });
    });
}

#[test]
fn while_guest_frames_are_pushed() {
    alone(|| {
        let mut machine = machine_with("fn a() { return 1; } a();", 1, []);
        assert_whole_stacks(|| drop(machine.run().unwrap()));
    });
}

#[test]
fn while_generated_code_is_registered_and_runs() {
    alone(|| {
        let function = Function::generate();
        assert_whole_stacks(|| {
            let _code = register(&function, "generated");
            function.call(allocate, 2);
        });
    });
}

/// Returns whether the task has more to do.
#[inline(never)]
fn resume_fiber(task: &mut Task) -> bool {
    task.coroutine.resume(()).as_yield().is_some()
}

#[inline(never)]
fn suspend_fiber(yielder: &Yielder<(), ()>) {
    yielder.suspend(());
}

#[test]
fn while_fibers_switch() {
    alone(|| {
        assert_whole_stacks(|| {
            let mut task = Task::new(suspend_fiber);
            while resume_fiber(&mut task) {}
        });
    });
}

#[test]
fn while_a_panic_unwinds() {
    alone(|| {
        assert_whole_stacks(|| {
            let throw = || std::panic::resume_unwind(black_box(Box::new(1)));
            std::panic::catch_unwind::<_, ()>(throw).unwrap_err();
        });
    });
}
