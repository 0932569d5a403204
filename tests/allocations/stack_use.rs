//! How much of a small stack the allocator hook takes, on each of its paths.

use std::hint::black_box;

use stackspy::guest::{DeferredStack, GuestFrame};
use stackspy::{AllocSpy, AllocSpyBuilder, Labels, Limit, unrecorded};

use crate::{churn, descend};

/// The test thread's stack: too small for the hook's own work, and large enough to show how far
/// that would reach.
const STACK_BYTES: usize = 56 << 10;
const PAINTED_WORDS: usize = 4096;
const PAINT: usize = 0x5a5a_5a5a;
/// The frames that lead to the spare stack, with the C library's calls for a first one.
const MOST_EXTRA_BYTES: usize = if cfg!(debug_assertions) { 4096 } else { 1024 };

/// Fills the stack below the caller, and returns the lowest address that it filled.
#[inline(never)]
fn paint() -> *const usize {
    black_box(&mut [PAINT; PAINTED_WORDS]).as_ptr()
}

/// The bytes of stack that `work` takes on a small thread, after `prepare` has run there.
fn stack_use<T>(prepare: impl FnOnce() -> T + Send, work: fn()) -> usize {
    let measure = || {
        let _prepared = prepare();
        let lowest = paint();
        work();
        let mut untouched = 0;
        // SAFETY: The word lies on this thread's stack, which is mapped.
        while untouched < PAINTED_WORDS && unsafe { lowest.add(untouched).read_volatile() } == PAINT
        {
            untouched += 1;
        }
        (PAINTED_WORDS - untouched) * size_of::<usize>()
    };
    let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
    std::thread::scope(|threads| thread.spawn_scoped(threads, measure).unwrap().join().unwrap())
}

/// Allocates, resizes and frees at stacks that the thread has not met, and again at the same ones.
fn allocate_at_new_stacks() {
    for path in (0..64).chain(0..64) {
        descend(path, 3, &|| black_box(vec![0u8; 100]).reserve(5000));
    }
}

fn assert_takes_little_stack<T>(builder: AllocSpyBuilder, prepare: impl Fn() -> T + Sync) {
    let unprofiled = stack_use(|| unrecorded(allocate_at_new_stacks), allocate_at_new_stacks);
    let spy = builder.clone().start().unwrap();
    // The first stacks of a scope take another path than the later ones.
    for earlier_allocations in [0, 20_000] {
        churn(earlier_allocations, 8);
        let handle = spy.handle();
        let profiled = stack_use(|| (handle.enter(), prepare()), allocate_at_new_stacks);
        assert!(
            profiled <= unprofiled + MOST_EXTRA_BYTES,
            "{profiled} for {unprofiled}: {builder:?}"
        );
    }
    assert!(spy.close().unwrap().allocations() > 0);
}

#[test]
fn no_mode_works_on_a_small_stack_of_the_hosts() {
    crate::support::alone(|| {
        let frame = GuestFrame::new("guest", None);
        let label = Labels::new().with("key", "value");
        for live in [false, true] {
            let contexts = || AllocSpy::builder().live(live);
            assert_takes_little_stack(contexts(), || ());
            assert_takes_little_stack(contexts().context_size(Limit::All), || ());
            assert_takes_little_stack(contexts().sample_every(1000), || ());
            assert_takes_little_stack(contexts(), || (label.enter(), frame.enter()));
            assert_takes_little_stack(contexts(), DeferredStack::new);
        }
    });
}
