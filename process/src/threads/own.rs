//! Threads that are stackspy's own.
//!
//! Hazard: when the last thread ends, it runs the host's exit handlers, which need the host's
//! descriptors. A thread with a table of its own must never be the last. So if its starter ends
//! first, the starter leaves a joiner behind: a thread that shares the host's table and waits for
//! the thread.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{io, ptr};

use super::registry::{Registry, STACK_BYTES};
use crate::os::thread_ids::{self, ThreadId, current, id_of};
use crate::os::{self, BlockedSignals, ThreadExit};
use crate::{Latch, ProcessLock, copies, gate, lock, own_heap};

static REGISTRY: ProcessLock<Registry<ThreadId, OwnThread>> = ProcessLock::new();
static STARTER_EXIT: ThreadExit = ThreadExit::new(leave_joiners);

/// Whether a thread is one of this copy of stackspy's.
extern "C" fn is_own(thread: ThreadId) -> bool {
    REGISTRY.lock().running.contains_key(&thread)
}

/// The nanoseconds that the threads of this copy of stackspy have run for.
extern "C" fn cpu_time() -> u64 {
    REGISTRY.lock().cpu_time(|&thread, _| thread_ids::cpu_time(thread).unwrap_or(0))
}

/// Whether this thread can allocate. With its first block, glibc reserves it an arena, for which
/// there may be no address space later. Our own heap falls back on that.
fn gets_memory() -> bool {
    let layout = Layout::new::<u8>();
    // SAFETY: The layout has a size, and the block is freed with it.
    unsafe {
        let block = std::hint::black_box(System.alloc(layout));
        if !block.is_null() {
            System.dealloc(block, layout);
        }
        !block.is_null()
    }
}

/// A thread that takes none of the host's signals and whose allocations never count. It is no
/// `std::thread`, because those allocate before their closure runs.
#[derive(Clone)]
pub struct OwnThread(Arc<OwnThreadState>);

struct OwnThreadState {
    /// The pthread handle; `None` once the thread has been joined.
    handle: Mutex<Option<usize>>,
    starter: ThreadId,
    /// Whether the thread that started this one has ended. Until then, the host has a thread left.
    has_outlived_starter: AtomicBool,
    has_memory: Arc<Latch<bool>>,
}

type Work = Box<dyn FnOnce(&OwnThread) + Send>;

impl OwnThread {
    /// Runs `work` on a new thread, and waits until that has got its first memory. The work has to
    /// ask now and then whether it [must end](Self::must_end), or end with a thread that does.
    pub fn spawn(work: impl FnOnce(&OwnThread) + Send + 'static) -> io::Result<Self> {
        os::stay_loaded();
        copies::offer_threads(&copies::Threads { contains: is_own, cpu_time });
        let thread = Self::start(Box::new(work))?;
        STARTER_EXIT.arm();
        own_heap::refill_reserve();
        // The thread may take longer while a constructor holds the loader's lock.
        match thread.0.has_memory.take_within(Duration::from_secs(1)) {
            Some(false) => Err(io::ErrorKind::OutOfMemory.into()),
            Some(true) | None => Ok(thread),
        }
    }

    fn start(work: Work) -> io::Result<Self> {
        let work = Box::into_raw(Box::new(work));
        // The lock is held until the thread is listed, so that no sampler takes the thread for the
        // host's.
        let mut registry = REGISTRY.lock();
        let (mut attributes, mut handle) = (MaybeUninit::uninit(), MaybeUninit::uninit());
        // SAFETY: Each value is filled before it is read. The box goes to the thread, or is taken
        // back if there is none. The thread cannot end while the registry is locked.
        let (handle, id) = unsafe {
            libc::pthread_attr_init(attributes.as_mut_ptr());
            libc::pthread_attr_setstacksize(attributes.as_mut_ptr(), STACK_BYTES);
            let _blocked = BlockedSignals::all();
            let mut create = |attributes| {
                libc::pthread_create(handle.as_mut_ptr(), attributes, run, work.cast())
            };
            let error = match create(attributes.as_ptr()) {
                // The host's thread-locals do not fit into a stack of our size.
                libc::EINVAL => create(ptr::null()),
                error => error,
            };
            libc::pthread_attr_destroy(attributes.as_mut_ptr());
            if error != 0 {
                drop(Box::from_raw(work));
                return Err(io::Error::from_raw_os_error(error));
            }
            (handle.assume_init() as usize, id_of(handle.assume_init()))
        };
        let thread = Self(Arc::new(OwnThreadState {
            handle: Mutex::new(Some(handle)),
            starter: current(),
            has_outlived_starter: AtomicBool::new(false),
            has_memory: Latch::new(),
        }));
        registry.running.insert(id, thread.clone());
        Ok(thread)
    }

    /// Whether the thread that started this one has ended, and has run its destructors.
    pub(super) fn has_outlived_starter(&self) -> bool {
        self.0.has_outlived_starter.load(Relaxed)
    }

    /// Waits until the thread has ended.
    pub fn join(&self) {
        // The handle stays locked meanwhile, so that a second caller waits too.
        let mut handle = lock(&self.0.handle);
        if let Some(handle) = handle.take() {
            // SAFETY: The thread is joinable, and its handle has been taken.
            unsafe { libc::pthread_join(handle as libc::pthread_t, ptr::null_mut()) };
        }
    }
}

impl Drop for OwnThreadState {
    fn drop(&mut self) {
        if let Some(handle) = lock(&self.handle).take() {
            // SAFETY: The thread is joinable, and its handle has been taken.
            unsafe { libc::pthread_detach(handle as libc::pthread_t) };
        }
    }
}

extern "C" fn run(work: *mut c_void) -> *mut c_void {
    // The gate is never restored: thread-local destructors follow, and on a joiner perhaps the
    // host's exit handlers.
    std::mem::forget(gate::unrecorded());
    let _own_work = gate::own_work();
    // SAFETY: `start` gave up the box, and the name is a C string.
    let work = unsafe {
        libc::prctl(libc::PR_SET_NAME, c"stackspy".as_ptr());
        Box::from_raw(work.cast::<Work>())
    };
    let this = REGISTRY.lock().running.get(&current()).cloned();
    if let Some(this) = this {
        // Without memory, the work's first allocation would abort the program.
        let has_memory = gets_memory();
        this.0.has_memory.put(has_memory);
        if has_memory {
            // A panic ends the work, and not the program.
            let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| work(&this)));
        }
    }
    let mut registry = REGISTRY.lock();
    registry.remove(&current(), os::thread_cpu_time().unwrap_or_default().as_nanos() as u64);
    ptr::null_mut()
}

fn leave_joiners() {
    let _own_work = gate::own_work();
    let is_started_here = |thread: &&OwnThread| thread.0.starter == current();
    let started: Vec<_> =
        REGISTRY.lock().running.values().filter(is_started_here).cloned().collect();
    for thread in started {
        thread.0.has_outlived_starter.store(true, Relaxed);
        // Without a joiner, the process still ends.
        let _ = OwnThread::start(Box::new(move |_| thread.join()));
    }
}
