//! On real workloads, every stack that the fast path captures is the one `backtrace` finds.
#![cfg(all(target_os = "linux", not(feature = "__portable")))]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::RefCell;
use std::collections::HashMap;

use stackspy_report::settings::selection::Selection;
use stackspy_stacks::unwind::{Capturer, Depth, Registers, modules};
use stackspy_stacks::{Fingerprint, RawFrame};
use stackspy_workloads::Workload;

/// A capturer, with what it has said so far.
struct Witness {
    capturer: Capturer,
    frames_of: HashMap<Fingerprint, Vec<RawFrame>>,
}

impl Witness {
    fn new(depth: Depth) -> Self {
        let mut capturer = Capturer::default();
        capturer.move_to_this_thread();
        capturer.set_depth(depth);
        Self { capturer, frames_of: HashMap::new() }
    }

    /// The frames that a scope would count the allocation for: the first with its fingerprint.
    fn capture(&mut self, registers: &Registers) -> &Vec<RawFrame> {
        let fingerprint = self.capturer.capture(registers);
        self.frames_of.entry(fingerprint).or_insert_with(|| self.capturer.frames().to_vec())
    }
}

struct Comparison {
    whole: Witness,
    context: Witness,
    compared: usize,
    first_mismatch: Option<[Vec<RawFrame>; 3]>,
}

thread_local! {
    static COMPARISON: RefCell<Option<Comparison>> = const { RefCell::new(None) };
}

#[inline(never)]
fn compare(registers: &Registers, comparison: &mut Comparison) {
    let mut expected = Vec::new();
    backtrace::trace(|frame| {
        if frame.sp().addr() > std::ptr::from_ref(registers).addr() && !frame.ip().is_null() {
            expected.push(modules::frame(frame.ip().addr() - 1));
        }
        true
    });
    let whole = comparison.whole.capture(registers);
    let context = comparison.context.capture(registers);
    comparison.compared += 1;
    if *whole != expected || context.len() < 5 || !expected.starts_with(context) {
        comparison.first_mismatch.get_or_insert([expected, whole.clone(), context.clone()]);
    }
}

#[inline(never)]
fn on_allocation() {
    let registers = Registers::here();
    // While it is borrowed, the allocations are the comparison's own.
    let _ = COMPARISON.try_with(|slot| {
        if let Ok(Some(comparison)) = slot.try_borrow_mut().as_deref_mut() {
            compare(&registers, comparison);
        }
    });
}

struct Comparing;

// SAFETY: Every call goes to the system allocator unchanged.
unsafe impl GlobalAlloc for Comparing {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        on_allocation();
        // SAFETY: As above.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: As above.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOC: stackspy::Allocator<Comparing> = stackspy::Allocator::new(Comparing);

fn agrees(work: &dyn Fn()) {
    let whole = Witness::new(Depth::whole());
    let context = Witness::new(Depth::context(&Selection::default(), true));
    COMPARISON.set(Some(Comparison { whole, context, compared: 0, first_mismatch: None }));
    (0..std::hint::black_box(2)).for_each(|_| work());
    let comparison = COMPARISON.take().unwrap();
    assert_eq!(comparison.first_mismatch, None);
    assert!(
        comparison.compared > 1000 && comparison.whole.frames_of.len() <= comparison.compared / 2
    );
}

/// Stopping the walk early must not change any context.
fn short_walks_give_the_same_contexts(work: &dyn Fn()) {
    let [short, whole] = [5.into(), stackspy::Limit::All].map(|size| {
        let spy = stackspy::AllocSpy::builder().context_size(size).start().unwrap();
        work();
        spy.close().unwrap().profile().clone().context_size(5).contexts()
    });
    assert!(short == whole, "{} and {} contexts", short.len(), whole.len());
}

fn check(workload: Workload) {
    let on_deep_stack = std::thread::Builder::new().stack_size(64 << 20).spawn(move || {
        let work = workload.prepare();
        agrees(&work);
        short_walks_give_the_same_contexts(&work);
    });
    on_deep_stack.unwrap().join().unwrap();
}

#[test]
fn serde_json() {
    check(Workload::SerdeJson);
}

#[test]
fn syn() {
    check(Workload::Syn);
}

#[test]
fn regex() {
    check(Workload::Regex);
}

#[test]
fn rhai() {
    check(Workload::Rhai);
}

#[test]
fn toml() {
    check(Workload::Toml);
}

/// Such frames go by the frame pointer, and their size depends on where they start.
#[test]
fn realigned_frames_at_every_offset() {
    #[repr(align(256))]
    struct Aligned(u8);

    #[inline(never)]
    fn realigned(depth: u8) {
        let local = std::hint::black_box(Aligned(depth));
        if depth == 0 {
            drop(std::hint::black_box(Box::new(0)))
        } else {
            shifted(depth, depth - 1)
        }
        std::hint::black_box(&local.0);
    }

    #[inline(never)]
    fn shifted(times: u8, depth: u8) {
        if times == 0 {
            realigned(depth)
        } else {
            shifted(times - 1, depth)
        }
        std::hint::black_box(());
    }

    agrees(&|| (0..1000).for_each(|round: u32| shifted((round % 37) as u8, (round % 3) as u8)));
}
