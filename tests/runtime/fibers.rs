//! Stacks that a runtime has registered.

use std::hint::black_box;
use std::time::Duration;

use corosensei::stack::{DefaultStack, Stack};
use corosensei::{Coroutine, Yielder};
use stackspy::guest::{Fiber, GuestFrame};
use stackspy::{AllocSpy, Clock, CpuSampler, Limit, Profile, StackTraceEntry};

use crate::support::assert_has;
use crate::support::time::{assert_share, burn};

const MS: Duration = Duration::from_millis(1);

fn names(frames: &[StackTraceEntry]) -> String {
    crate::names_in(module_path!(), frames)
}

pub(crate) struct Task {
    /// This field is declared first, so that the fiber is dropped before its stack.
    _fiber: Fiber,
    pub(crate) coroutine: Coroutine<(), (), ()>,
}

// SAFETY: The tests keep only values that are `Send` across a suspension.
unsafe impl Send for Task {}

fn register(stack: &DefaultStack) -> Fiber {
    // SAFETY: The call takes no pointer. Above its guard page the stack is readable, and each
    // caller keeps it for longer than the result.
    unsafe {
        let guard = libc::sysconf(libc::_SC_PAGESIZE) as usize;
        Fiber::register(stack.limit().get() + guard..stack.base().get())
    }
}

impl Task {
    pub(crate) fn new(work: impl FnOnce(&Yielder<(), ()>) + 'static) -> Self {
        let stack = DefaultStack::default();
        let _fiber = register(&stack);
        Self { _fiber, coroutine: Coroutine::with_stack(stack, |yielder, ()| work(yielder)) }
    }
}

#[inline(never)]
fn first_resumer(task: &mut Task) {
    task.coroutine.resume(());
    black_box(1);
}

#[inline(never)]
fn second_resumer(task: &mut Task) {
    task.coroutine.resume(());
    black_box(2);
}

#[inline(never)]
fn allocate() {
    black_box(Vec::<u8>::with_capacity(1 << 20));
}

/// Runs `work` on a fiber twice, and the second time on another thread.
fn profile_of_two_threads(clock: Clock, work: fn()) -> Profile {
    let mut task = Task::new(move |yielder| {
        work();
        yielder.suspend(());
        work();
    });
    let sampler = CpuSampler::builder().clock(clock).all_threads(false);
    first_resumer(&mut task);
    let on_other_thread = move || {
        let sampler = sampler.start().unwrap();
        second_resumer(&mut task);
        sampler.close()
    };
    std::thread::spawn(on_other_thread).join().unwrap()
}

#[test]
fn samples_and_waits_reach_the_thread_that_has_resumed_the_fiber() {
    let works: [(_, fn()); 2] =
        [(Clock::Cpu, || burn(300 * MS)), (Clock::Wall, || std::thread::sleep(300 * MS))];
    for (clock, work) in works {
        assert_share(&profile_of_two_threads(clock, work), "::second_resumer", 1.0);
    }
}

#[test]
fn pushed_frames_keep_their_places_on_nested_fibers() {
    #[inline(never)]
    fn under(name: &str, work: &mut dyn FnMut()) {
        let _frame = GuestFrame::new(name, None).enter();
        work();
    }
    // Later mappings lie lower, so this covers a parent above its child and one below.
    for is_inner_older in [true, false] {
        let make_inner = || Task::new(|_| under("c", &mut || black_box(allocate as fn())()));
        let older = is_inner_older.then(make_inner);
        let mut outer = Task::new(move |_| {
            let mut inner = older.unwrap_or_else(make_inner);
            under("b", &mut || second_resumer(&mut inner));
        });
        let spy = AllocSpy::builder().context_size(Limit::All).start().unwrap();
        under("a", &mut || first_resumer(&mut outer));
        let frames = names(spy.close().unwrap().contexts()[0].frames());
        assert_has(&frames, "<allocate> c <second_resumer> b <first_resumer> a");
    }
}

extern "C" fn work() {
    allocate();
    burn(300 * MS);
}

#[inline(never)]
fn scheduler(stack: &DefaultStack) {
    let fiber = register(stack);
    // SAFETY: Both contexts outlive the switch, and `work` returns to the first.
    unsafe {
        let [mut back, mut context]: [libc::ucontext_t; 2] = std::mem::zeroed();
        assert_eq!(libc::getcontext(&mut context), 0);
        context.uc_stack.ss_size = 256 << 10;
        context.uc_stack.ss_sp = (stack.base().get() - context.uc_stack.ss_size) as *mut _;
        context.uc_link = &mut back;
        libc::makecontext(&mut context, work, 0);
        assert_eq!(fiber.resume(|| libc::swapcontext(&mut back, &context)), 0);
    }
}

#[test]
fn a_fiber_without_unwind_tables_is_linked_by_resume() {
    let sampler = CpuSampler::builder().all_threads(false).start().unwrap();
    let spy = AllocSpy::builder().context_size(Limit::All).start().unwrap();
    scheduler(&DefaultStack::default());
    let (profile, report) = (sampler.close(), spy.close().unwrap());
    assert_share(&profile, "::scheduler", 1.0);
    assert_has(&names(report.contexts()[0].frames()), "<allocate> <work> <scheduler>");
}
