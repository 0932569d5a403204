//! Moves work to a spare stack. Runs in the allocator hook.
//!
//! Hazard: while a signal handler has left the alternate stack for ours, the kernel takes that for
//! unused, and would start the next handler over its frames. So signals are then blocked.

mod switch;

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::stack_bytes::{StackBytes, Unfinished};
use crate::inline::Cell;
use crate::os::{self, BlockedSignals, KeepErrno};
use crate::{alternate_stack, thread_stack};

/// The size of a spare stack, which is that of a Rust thread's.
const STACK_BYTES: usize = 2 << 20;

/// The starts of stacks that are not in use, or 0.
static UNUSED: [AtomicUsize; 4] = [const { AtomicUsize::new(0) }; 4];

struct SpareStackState {
    /// The start of the spare stack that the thread is on, or 0.
    spare: Cell<usize>,
    /// The frame that [`abandon`] returns to, or 0.
    way_back: Cell<usize>,
}

thread_local! {
    static LOCAL: SpareStackState =
        const { SpareStackState {  spare: Cell::new(0), way_back: Cell::new(0) } };
}

/// Whether the caller is on the thread's own stack, with that many bytes left. It is false until
/// [`with_stack`] has looked that stack up.
#[inline(always)]
pub fn has_stack(needed: StackBytes) -> bool {
    let here = std::mem::MaybeUninit::<u8>::uninit();
    let (here, (start, end)) = (&raw const here as usize, thread_stack::known_bounds());
    start + needed.0 < here && here < end
}

/// Runs `work` on the current stack if that many bytes are left, and otherwise on a spare one.
#[inline]
pub fn with_stack<T>(needed: StackBytes, work: impl FnOnce() -> T) -> T {
    let (mut work, mut result) = (Some(work), None);
    run_with_stack(needed, &mut || result = work.take().map(|work| work()));
    result.expect("the work has run")
}

fn run_with_stack(needed: StackBytes, work: &mut dyn FnMut()) {
    // A thread that is on a spare stack would gain nothing from another.
    if has_stack(needed) || is_spare((&raw const needed).addr()) {
        return work();
    }
    let mut look_up_and_work = || {
        thread_stack::bounds();
        work();
    };
    if run_on_spare(&mut look_up_and_work, false) == Err(Unfinished::NoStack) {
        work();
    }
}

/// Whether an address lies in the spare stack that this thread is on.
pub fn is_spare(address: usize) -> bool {
    let start = LOCAL.with(|local| local.spare.get());
    start != 0 && (start..start + STACK_BYTES).contains(&address)
}

/// Runs `work` on a spare stack, which it may leave for good by [`abandon`].
///
/// # Safety
/// The frames of `work` may never be dropped, so it must lend nothing to other threads.
pub unsafe fn run_abandonable(work: impl FnOnce()) -> Result<(), Unfinished> {
    let mut work = Some(work);
    run_on_spare(&mut || work.take().into_iter().for_each(|work| work()), true)
}

/// Inside [`run_abandonable`], goes back to its caller. Elsewhere it does nothing.
pub fn abandon() {
    let way_back = LOCAL.with(|local| local.way_back.get());
    if way_back != 0 {
        // SAFETY: The call that stored it is still under way. The stack that is left is never
        // used or freed again, so its frames are as those of a thread that sleeps for ever.
        unsafe { switch::go_back(way_back) }
    }
}

/// Calls `function` on the stack that ends at `top`. It is for a signal handler that has its own.
///
/// # Safety
/// That stack must be unused, aligned to 16 bytes and large enough. `function` must not unwind.
#[inline(always)]
pub unsafe fn call_on_stack<T>(
    top: usize,
    function: extern "C" fn(&mut T, usize),
    argument: &mut T,
) {
    // SAFETY: The caller vouches for the stack and the function.
    unsafe { switch::call(argument, function, top) }
}

struct PendingCall<'a> {
    work: &'a mut dyn FnMut(),
    may_abandon: bool,
    outcome: Option<std::thread::Result<()>>,
}

#[cold]
#[inline(never)]
fn run_on_spare(work: &mut dyn FnMut(), may_abandon: bool) -> Result<(), Unfinished> {
    extern "C" fn enter(call: &mut PendingCall, way_back: usize) {
        if call.may_abandon {
            LOCAL.with(|local| local.way_back.set(way_back));
        }
        call.outcome = Some(catch_unwind(AssertUnwindSafe(&mut *call.work)));
    }
    let start = take_stack().ok_or(Unfinished::NoStack)?;
    // The check is a system call, which a small thread would otherwise make for each allocation.
    let may_be_alternate = !has_stack(StackBytes(0));
    let _blocked = (may_be_alternate && alternate_stack::is_in_use()).then(BlockedSignals::all);
    let (spare, way_back) = LOCAL.with(|local| (local.spare.replace(start), local.way_back.get()));
    let mut call = PendingCall { work, may_abandon, outcome: None };
    // SAFETY: The stack is ours alone and aligned, and `enter` catches every panic.
    unsafe { switch::call(&mut call, enter, start + STACK_BYTES) };
    LOCAL.with(|local| {
        local.spare.set(spare);
        local.way_back.set(way_back);
    });
    let outcome = call.outcome.ok_or(Unfinished::Abandoned)?;
    give_back(start);
    outcome.map_err(|panic| resume_unwind(panic))
}

fn take_stack() -> Option<usize> {
    let _errno = KeepErrno::now();
    let unused = UNUSED.iter().map(|slot| slot.swap(0, Acquire)).find(|&start| start != 0);
    unused.or_else(|| os::map_stack(STACK_BYTES))
}

fn give_back(start: usize) {
    if !UNUSED.iter().any(|slot| slot.compare_exchange(0, start, Release, Relaxed).is_ok()) {
        // SAFETY: The stack came from `map_stack`, and nothing runs on it.
        unsafe { os::unmap_stack(start, STACK_BYTES) };
    }
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    use super::*;

    fn on_small_thread(work: impl FnOnce() + Send + 'static) {
        std::thread::Builder::new().stack_size(32 << 10).spawn(work).unwrap().join().unwrap();
    }

    #[test]
    fn a_small_thread_gets_room() {
        #[inline(never)]
        fn large_frame() -> usize {
            black_box(&mut [1u8; 200_000]).len()
        }
        on_small_thread(|| assert_eq!(with_stack(StackBytes::REPORT, large_frame), 200_000));
    }

    #[test]
    fn a_thread_with_room_stays_on_its_stack() {
        thread_stack::bounds();
        assert!(with_stack(StackBytes::HOOK, || LOCAL.with(|local| local.spare.get() == 0)));
    }

    #[test]
    fn a_panic_crosses_back_and_a_backtrace_reaches_the_caller() {
        #[inline(never)]
        fn caller_on_the_old_stack() -> String {
            black_box(with_stack(StackBytes::REPORT, || {
                std::backtrace::Backtrace::force_capture().to_string()
            }))
        }
        on_small_thread(|| {
            assert!(caller_on_the_old_stack().contains("caller_on_the_old_stack\n"));
            let panics = || with_stack(StackBytes::REPORT, || resume_unwind(Box::new(7)));
            let panic = catch_unwind::<_, ()>(panics).unwrap_err();
            assert_eq!(panic.downcast_ref(), Some(&7));
        });
    }

    #[test]
    fn abandoned_work_goes_no_further() {
        let mut steps = 0;
        let work = || {
            steps += 1;
            with_stack(StackBytes::REPORT, abandon);
            steps += 1;
        };
        // SAFETY: The work starts no thread.
        let outcome = unsafe { run_abandonable(work) };
        abandon();
        assert_eq!((outcome, steps), (Err(Unfinished::Abandoned), 1));
    }
}
