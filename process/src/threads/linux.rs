//! Threads that are stackspy's own.
//!
//! Hazard: when the last thread ends, it runs the host's exit handlers, which need the host's
//! descriptors. A thread with a table of its own must never be the last. So if its starter ends
//! first, the starter leaves a joiner behind: a thread that shares the host's table and waits for
//! the thread.

use std::collections::HashMap;
use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{io, ptr};

use crate::os::thread_ids::{ThreadId, current, id_of};
use crate::os::{self, BlockedSignals, ThreadExit};
use crate::{Latch, ProcessLock, gate, lock};

const STACK_BYTES: usize = 1 << 20;

#[derive(Default)]
struct OwnThreads {
    running: HashMap<ThreadId, OwnThread>,
    /// Nanoseconds that the threads which have ended ran for.
    past_cpu_time: u64,
}

static REGISTRY: ProcessLock<OwnThreads> = ProcessLock::new();
static STARTER_EXIT: ThreadExit = ThreadExit::new(leave_joiners);

/// Takes our own threads out of a list.
pub fn remove_own(threads: &mut Vec<ThreadId>) {
    let registry = REGISTRY.lock();
    threads.retain(|thread| !registry.running.contains_key(thread));
}

/// The threads that are not ours. Call it only with descriptors of our own.
pub fn of_host() -> io::Result<Vec<ThreadId>> {
    let entries = std::fs::read_dir("/proc/self/task")?;
    let mut threads =
        entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect();
    remove_own(&mut threads);
    Ok(threads)
}

/// The main thread stays listed after it has ended. Call it only with descriptors of our own.
pub fn is_ended_main(thread: ThreadId) -> bool {
    // The state follows the name, which may hold anything.
    let is_zombie = |stat: Vec<u8>| {
        stat.rsplit(|&byte| byte == b')').next().is_some_and(|rest| rest.starts_with(b" Z"))
    };
    thread as u32 == std::process::id()
        && std::fs::read(format!("/proc/self/task/{thread}/stat")).is_ok_and(is_zombie)
}

/// Whether the host has a thread left. If that cannot be told, the answer is no, so that no thread
/// of ours keeps the process alive.
fn host_has_threads() -> bool {
    of_host().is_ok_and(|threads| !threads.into_iter().all(is_ended_main))
}

/// The nanoseconds that all our threads have run for, given a way to read those of one.
pub fn own_cpu_time(cpu_time: impl Fn(ThreadId) -> u64) -> u64 {
    let registry = REGISTRY.lock();
    registry.past_cpu_time + registry.running.keys().map(|&thread| cpu_time(thread)).sum::<u64>()
}

/// Gives this thread an empty descriptor table of its own, which the threads that it starts share.
///
/// # Safety
/// No code on this thread may go on to use a descriptor of the old table, nor pass on a new one.
pub unsafe fn leave_hosts_descriptors() -> io::Result<()> {
    let (first, last, unshare) = (0usize, u32::MAX as usize, libc::CLOSE_RANGE_UNSHARE as usize);
    // SAFETY: Only copies are closed, and the caller vouches that nothing uses them.
    unsafe {
        if libc::syscall(libc::SYS_close_range, first, last, unshare) == 0 {
            return Ok(());
        }
        // Before Linux 5.9.
        if libc::unshare(libc::CLONE_FILES) != 0 {
            return Err(io::Error::last_os_error());
        }
        libc::close(0);
        let copies = std::fs::read_dir("/proc/thread-self/fd")?;
        let copies = copies.filter_map(|copy| copy.ok()?.file_name().to_str()?.parse().ok());
        for copy in copies.collect::<Vec<_>>() {
            libc::close(copy);
        }
    }
    Ok(())
}

/// Runs `work` on a thread with descriptors of its own, and waits for it. The host can neither see
/// nor close what that opens. `None` without a thread or memory, or if the work panics.
///
/// # Safety
/// `work` must use no descriptor but those that it opens, and pass none on.
pub unsafe fn with_own_descriptors<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    let result = Arc::new(Mutex::new(None));
    let slot = result.clone();
    let thread = OwnThread::start(Box::new(move |_| {
        // SAFETY: The caller vouches for the work.
        let _ = unsafe { leave_hosts_descriptors() };
        let value = work();
        *lock(&slot) = Some(value);
    }));
    thread.ok()?.join();
    lock(&result).take()
}

/// Whether this thread can allocate. With its first block, glibc reserves it an arena, for which
/// there may be no address space later.
fn gets_memory() -> bool {
    let mut block = Vec::<u8>::new();
    let is_given = block.try_reserve(1).is_ok();
    std::hint::black_box(block);
    is_given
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
    /// ask now and then whether it [must end](Self::must_end).
    pub fn spawn(work: impl FnOnce(&OwnThread) + Send + 'static) -> io::Result<Self> {
        os::stay_loaded();
        let thread = Self::start(Box::new(work))?;
        STARTER_EXIT.arm();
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

    /// Whether the host's last thread has ended. Call it only with descriptors of our own.
    pub fn must_end(&self) -> bool {
        self.0.has_outlived_starter.load(Relaxed) && !host_has_threads()
    }

    /// Whether the host's last thread has ended. This form is for a thread that shares the host's
    /// descriptors.
    pub fn must_end_among_hosts_descriptors(&self) -> bool {
        self.0.has_outlived_starter.load(Relaxed)
            // SAFETY: `host_has_threads` only reads files in `/proc`.
            && unsafe { with_own_descriptors(host_has_threads) } != Some(true)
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
    registry.running.remove(&current());
    registry.past_cpu_time += os::thread_cpu_time().unwrap_or_default().as_nanos() as u64;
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
