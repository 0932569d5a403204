//! On real workloads and on awkward stacks, every capture is what `backtrace` finds: whole, and as
//! far as a context goes.
#![cfg(all(
    any(all(target_os = "linux", target_env = "gnu"), all(windows, target_arch = "x86_64")),
    not(feature = "__portable")
))]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::RefCell;
use std::collections::HashMap;
use std::hint::black_box;
use std::mem::MaybeUninit;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use stackspy_model::Selection;
use stackspy_stacks::unwind::{Capturer, Depth, Registers, modules};
use stackspy_stacks::{Fingerprint, RawFrame};
use stackspy_workloads::Workload;

/// A capturer, with what it has said so far.
struct CheckedCapturer {
    capturer: Capturer,
    frames_of: HashMap<Fingerprint, Vec<RawFrame>>,
}

impl CheckedCapturer {
    fn new(depth: Depth) -> Self {
        let mut capturer = Capturer::default();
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
    whole: CheckedCapturer,
    context: CheckedCapturer,
    compared: usize,
    first_mismatch: Option<[Vec<RawFrame>; 3]>,
}

/// Where signal handlers return to, once one is installed.
static SIGNAL_RETURN: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static COMPARISON: RefCell<Option<Comparison>> = const { RefCell::new(None) };
}

#[inline(never)]
fn compare(registers: &Registers, comparison: &mut Comparison) {
    let (mut expected, mut is_caller, mut is_interrupted) = (Vec::new(), false, false);
    backtrace::trace(|frame| {
        // A fiber's callers may lie at lower addresses again.
        is_caller |= frame.sp().addr() > std::ptr::from_ref(registers).addr();
        if is_caller && !frame.ip().is_null() {
            // Unlike a return address, the address at which a signal struck is exact.
            let address = frame.ip().addr() - usize::from(!is_interrupted);
            // SAFETY: The frame is on this thread's stack.
            expected.push(unsafe { modules::frame_on_stack(address) });
            is_interrupted = frame.ip().addr() == SIGNAL_RETURN.load(Relaxed);
        }
        true
    });
    let whole = comparison.whole.capture(registers);
    let context = comparison.context.capture(registers);
    comparison.compared += 1;
    if *whole != expected || context.len() < expected.len().min(5) || !expected.starts_with(context)
    {
        comparison.first_mismatch.get_or_insert([expected, whole.clone(), context.clone()]);
    }
}

#[inline(never)]
fn on_allocation() {
    let registers = Registers::here();
    // While the comparison is borrowed, the allocations are its own.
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
        // SAFETY: The caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: The caller's promises are passed on.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOC: stackspy::Allocator<Comparing> = stackspy::Allocator::new(Comparing);

impl Comparison {
    fn new() -> Self {
        Self {
            whole: CheckedCapturer::new(Depth::whole()),
            context: CheckedCapturer::new(Depth::context(&Selection::default(), true)),
            compared: 0,
            first_mismatch: None,
        }
    }

    /// Compares all that `work` allocates on this thread.
    fn watch(mut self, work: &dyn Fn()) -> Self {
        // SAFETY: Only this thread's allocator captures with them, from its own frame.
        unsafe {
            self.whole.capturer.move_to_this_thread();
            self.context.capturer.move_to_this_thread();
        }
        COMPARISON.set(Some(self));
        work();
        COMPARISON.take().unwrap()
    }

    /// Each stack must have come at least twice, with the same fingerprint.
    fn assert_agreed(self) {
        assert_eq!(self.first_mismatch, None);
        assert!(self.compared > 1000 && self.whole.frames_of.len() <= self.compared / 2);
    }
}

fn agrees(work: &dyn Fn()) {
    Comparison::new().watch(&|| (0..black_box(2)).for_each(|_| work())).assert_agreed();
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
        let local = black_box(Aligned(depth));
        if depth == 0 {
            drop(black_box(Box::new(0)))
        } else {
            shifted(depth, depth - 1)
        }
        black_box(&local.0);
    }

    #[inline(never)]
    fn shifted(times: u8, depth: u8) {
        if times == 0 {
            realigned(depth)
        } else {
            shifted(times - 1, depth)
        }
        black_box(());
    }

    agrees(&|| (0..1000).for_each(|round: u32| shifted((round % 37) as u8, (round % 3) as u8)));
}

/// Allocates beneath a chain of calls that the digits of `path` choose, and at every third level.
#[inline(never)]
fn descend(path: u32, links: [fn(u32); 3]) {
    if path.is_multiple_of(3) {
        drop(black_box(Box::new(0)));
    }
    if path > 0 {
        links[path as usize / 3 % 3](path / 4);
    }
    black_box(());
}

/// Large frames that write nothing leave the return addresses of earlier stacks where they were.
#[test]
fn stale_slots() {
    #[inline(never)]
    fn link<const WORDS: usize>(path: u32) {
        let mut untouched = MaybeUninit::<[usize; WORDS]>::uninit();
        black_box(untouched.as_mut_ptr());
        descend(path, [link::<0>, link::<8>, link::<64>]);
        black_box(());
    }
    agrees(&|| (0..1500).for_each(link::<0>));
}

#[test]
#[cfg(target_os = "linux")]
fn frames_that_alloca_has_grown() {
    #[inline(never)]
    fn link<const SCALE: usize>(path: u32) {
        let bytes = 16 + path as usize % 7 * 16 * SCALE;
        alloca::with_alloca(bytes, |_| descend(path, [link::<0>, link::<1>, link::<9>]));
        black_box(());
    }
    agrees(&|| (0..1500).for_each(link::<1>));
}

/// On aarch64, the walker leaves signal frames to `backtrace` itself.
#[test]
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn signal_frames() {
    extern "C" fn handler(_: libc::c_int) {
        descend(black_box(21), [plain; 3]);
    }
    #[inline(never)]
    fn plain(path: u32) {
        descend(path, [plain; 3]);
        black_box(());
    }
    #[inline(never)]
    fn interrupted(path: u32) {
        // SAFETY: The signal comes here and now, where its handler may allocate.
        unsafe { libc::raise(libc::SIGUSR1) };
        descend(path, [plain, interrupted, interrupted]);
        black_box(());
    }
    // SAFETY: No other test of this program uses the signal, and zeros are a valid `sigaction`.
    let installed = unsafe {
        let mut installed: libc::sigaction = std::mem::zeroed();
        libc::signal(libc::SIGUSR1, handler as *const () as usize);
        libc::sigaction(libc::SIGUSR1, std::ptr::null(), &mut installed);
        installed
    };
    SIGNAL_RETURN.store(installed.sa_restorer.unwrap() as usize, Relaxed);
    agrees(&|| (0..300).for_each(interrupted));
}

/// glibc gives the stack of a thread that has ended to the next one of that size, and unmaps the
/// largest. Fibers take turns with the thread's own stack.
#[test]
#[cfg(target_os = "linux")]
fn reused_stacks() {
    #[inline(never)]
    fn link<const NUMBER: u8>(path: u32) {
        descend(path, [link::<0>, link::<1>, link::<2>]);
        black_box(NUMBER);
    }
    let mut comparison = Comparison::new();
    for (round, mebibytes) in (0..).zip([1, 1, 100, 2, 1, 100, 100, 1].repeat(2)) {
        let work = move || {
            for path in 0..100 {
                [link::<0>, link::<1>][round % 2](path);
                corosensei::Coroutine::<(), (), ()>::new(move |_, ()| link::<2>(path)).resume(());
            }
        };
        let thread = std::thread::Builder::new().stack_size(mebibytes << 20);
        comparison = thread.spawn(move || comparison.watch(&work)).unwrap().join().unwrap();
    }
    comparison.assert_agreed();
}

/// A fiber of Windows' has a stack of its own, which may lie where a deleted one did.
#[test]
#[cfg(windows)]
fn fibers_that_come_and_go() {
    use std::ffi::c_void;

    use windows_sys::Win32::System::Threading::{
        ConvertFiberToThread, ConvertThreadToFiber, CreateFiberEx, DeleteFiber, SwitchToFiber,
    };
    #[inline(never)]
    fn link(path: u32) {
        descend(path, [link; 3]);
        black_box(());
    }
    unsafe extern "system" fn start(parent: *mut c_void) {
        (0..50).for_each(link);
        // SAFETY: The parent waits for this fiber.
        unsafe { SwitchToFiber(parent) };
    }
    // SAFETY: Each fiber is deleted once it has switched back, and holds nothing to drop.
    agrees(&|| unsafe {
        let parent = ConvertThreadToFiber(std::ptr::null());
        for mebibytes in [1, 8, 2, 1, 16, 1].repeat(3) {
            let fiber = CreateFiberEx(0, mebibytes << 20, 0, Some(start), parent);
            SwitchToFiber(fiber);
            DeleteFiber(fiber);
            link(12);
        }
        ConvertFiberToThread();
    });
}
