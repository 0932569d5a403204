//! Threads that are stackspy's own.
//!
//! Hazards: a thread needs the loader's lock to start and to end, and the host may hold that while it
//! waits for us. A process lives for as long as any thread does, and has the code of the last. And
//! `ExitProcess` kills our threads with whatever locks they hold, and then runs destructors.

use std::ffi::c_void;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::{io, ptr};

use windows_sys::Win32::System::SystemServices::DLL_PROCESS_DETACH;
use windows_sys::Win32::System::Threading::{
    CREATE_SUSPENDED, CreateThread, GetCurrentThread, ResumeThread,
    STACK_SIZE_PARAM_IS_A_RESERVATION, SetThreadPriority, THREAD_PRIORITY_HIGHEST,
};

use super::handle::{CpuTimes, ThreadHandle, ThreadId, current};
use super::host::HostThread;
use crate::threads::registry::{Registry, STACK_BYTES};
use crate::{ProcessLock, fork, gate, lock, os, startup, wait_until};

/// The name by which the copies of stackspy know each other's threads.
const NAME: &str = "stackspy";

static REGISTRY: ProcessLock<Registry<ThreadId, OwnThread>> = ProcessLock::new();
/// How many threads are at work, for code that must not wait for the registry.
static WORKING: AtomicUsize = AtomicUsize::new(0);

/// The loader calls these sections' functions in the order of their names. The standard library's,
/// which runs the destructors of thread-locals, is in `.CRT$XLB`.
#[used]
#[unsafe(link_section = ".CRT$XLAB")]
static ON_DETACH: extern "system" fn(*mut c_void, u32, *mut c_void) = on_detach;

extern "system" fn on_detach(_: *mut c_void, reason: u32, _: *mut c_void) {
    if reason == DLL_PROCESS_DETACH && WORKING.load(Relaxed) > 0 {
        fork::forget_other_threads();
    }
}

fn is_own(thread: ThreadId) -> bool {
    REGISTRY.lock().running.contains_key(&thread)
}

impl HostThread {
    /// Whether the thread is the host's, and has not ended.
    pub fn is_running_for_host(&self) -> bool {
        let has_our_name = || self.handle.name().is_some_and(|name| name == NAME);
        !self.has_ended() && !is_own(self.id()) && !has_our_name()
    }
}

/// The nanoseconds that the threads of this copy of stackspy have run for.
pub fn own_cpu_time() -> u64 {
    REGISTRY.lock().cpu_time(|_, thread| thread.cpu_time())
}

/// Has this thread run before the host's, so that it is on time and keeps none suspended for long.
pub fn raise_priority() {
    // SAFETY: The handle stands for this thread.
    unsafe { SetThreadPriority(GetCurrentThread(), THREAD_PRIORITY_HIGHEST) };
}

/// A thread whose allocations never count. It is no `std::thread`, because those allocate before
/// their closure runs.
#[derive(Clone)]
pub struct OwnThread(Arc<OwnThreadState>);

struct OwnThreadState {
    handle: ThreadHandle,
    id: ThreadId,
    /// The thread of the host's that was last seen to run.
    survivor: Mutex<Option<HostThread>>,
}

type Work = Box<dyn FnOnce(&OwnThread) + Send>;

impl OwnThread {
    /// Runs `work` on a new thread. The work has to ask now and then whether it
    /// [must end](Self::must_end), or end with a thread that does.
    pub fn spawn(work: impl FnOnce(&OwnThread) + Send + 'static) -> io::Result<Self> {
        if startup::is_under_way() && os::images::is_in_library() {
            return Err(io::Error::other("no thread can start while a DLL is being loaded"));
        }
        os::stay_loaded();
        let work = Box::into_raw(Box::<Work>::new(Box::new(work)));
        let (flags, mut id) = (CREATE_SUSPENDED | STACK_SIZE_PARAM_IS_A_RESERVATION, 0);
        let survivor = Mutex::new(HostThread::open(current()));
        // The lock is held until the thread is listed, so that no sampler takes it for the host's.
        let mut registry = REGISTRY.lock();
        // SAFETY: The box goes to the thread, or is taken back if there is none.
        let handle = unsafe {
            let made =
                CreateThread(ptr::null(), STACK_BYTES, Some(run), work.cast(), flags, &mut id);
            ThreadHandle::adopt(made).ok_or_else(|| {
                let cause = io::Error::last_os_error();
                drop(Box::from_raw(work));
                cause
            })?
        };
        handle.set_name(NAME);
        let thread = Self(Arc::new(OwnThreadState { handle, id, survivor }));
        registry.running.insert(id, thread.clone());
        WORKING.fetch_add(1, Relaxed);
        // SAFETY: The handle is open.
        unsafe { ResumeThread(thread.0.handle.raw()) };
        Ok(thread)
    }

    /// Whether the host's last thread has ended.
    pub fn must_end(&self) -> bool {
        let mut survivor = lock(&self.0.survivor);
        if survivor.as_ref().is_some_and(|thread| !thread.has_ended()) {
            return false;
        }
        let found = HostThread::all_after(None).into_iter().find(HostThread::is_running_for_host);
        let is_last = found.is_none();
        *survivor = found.or(survivor.take());
        is_last
    }

    /// Waits a second at most until the thread has done its work. Its very end is not waited for.
    pub fn join(&self) {
        wait_until(|| !is_own(self.0.id));
    }

    fn cpu_time(&self) -> u64 {
        self.0.handle.times().map_or(0, CpuTimes::total)
    }

    /// The code for the thread to end with, which is the process's if the host has no thread left.
    fn exit_code(&self) -> u32 {
        lock(&self.0.survivor).as_ref().and_then(|last| last.handle.exit_code()).unwrap_or(0)
    }
}

unsafe extern "system" fn run(work: *mut c_void) -> u32 {
    // The gate is never restored, since the destructors of thread-locals follow.
    std::mem::forget(gate::unrecorded());
    let _own_work = gate::own_work();
    // SAFETY: `spawn` gave up the box.
    let work = unsafe { Box::from_raw(work.cast::<Work>()) };
    let Some(this) = REGISTRY.lock().running.get(&current()).cloned() else { return 0 };
    // A panic ends the work, and not the program.
    let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| work(&this)));
    let mut registry = REGISTRY.lock();
    registry.remove(&current(), this.cpu_time());
    WORKING.fetch_sub(1, Relaxed);
    this.exit_code()
}
