//! Lists the host's threads, and starts those that are stackspy's own. For Linux.
//! [`current`] runs in the signal handler.

use std::collections::HashSet;
use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::sync::mpsc;
use std::{io, ptr};

use crate::{ProcessLock, gate};

/// The kernel's number for a thread.
pub type ThreadId = libc::pid_t;

/// From the thread's clock id, which libc makes without a system call.
pub fn current() -> ThreadId {
    let mut clock = 0;
    // SAFETY: The thread is this one, and the call only reads its control block.
    unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &mut clock) };
    !(clock >> 3)
}

static OWN_THREADS: ProcessLock<HashSet<ThreadId>> = ProcessLock::new();

/// The threads of the process, without stackspy's own.
pub fn list() -> io::Result<Vec<ThreadId>> {
    let own = OWN_THREADS.lock();
    let tasks = std::fs::read_dir("/proc/self/task")?;
    let ids = tasks.filter_map(|task| task.ok()?.file_name().to_str()?.parse().ok());
    Ok(ids.filter(|id| !own.contains(id)).collect())
}

/// A thread that takes none of the host's signals and whose allocations never count. It is no
/// `std::thread`, because those allocate before their closure runs.
pub struct OwnThread {
    /// The kernel's number for it.
    pub id: ThreadId,
    handle: usize,
}

type Work = Box<dyn FnOnce() + Send>;

impl OwnThread {
    /// Runs `work` on a new thread.
    pub fn spawn(work: impl FnOnce() + Send + 'static) -> io::Result<Self> {
        extern "C" fn run(work: *mut c_void) -> *mut c_void {
            // For good, so that thread-local destructors are covered too.
            std::mem::forget(gate::pause());
            // SAFETY: `spawn` gave up the box, and the name is a C string.
            let work = unsafe {
                libc::prctl(libc::PR_SET_NAME, c"stackspy".as_ptr());
                Box::from_raw(work.cast::<Work>())
            };
            // A panic ends sampling, and not the program.
            let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
            ptr::null_mut()
        }
        let (tell, told) = mpsc::sync_channel(1);
        let work: *mut Work = Box::into_raw(Box::new(Box::new(move || {
            let _ = tell.send(current());
            work();
        })));
        // Held until the thread is listed, so that no other sampler takes it for the host's.
        let mut own = OWN_THREADS.lock();
        let [mut all, mut before] = [MaybeUninit::uninit(); 2];
        let mut handle = MaybeUninit::uninit();
        // SAFETY: Each value is filled before it is read. The box goes to the thread, or is taken
        // back if there is none.
        let handle = unsafe {
            libc::sigfillset(all.as_mut_ptr());
            libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
            let error = libc::pthread_create(handle.as_mut_ptr(), ptr::null(), run, work.cast());
            libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut());
            if error != 0 {
                drop(Box::from_raw(work));
                return Err(io::Error::from_raw_os_error(error));
            }
            handle.assume_init() as usize
        };
        let id = told.recv().map_err(io::Error::other)?;
        own.insert(id);
        Ok(Self { id, handle })
    }

    /// Waits for the work to end.
    pub fn join(self) {
        // SAFETY: The thread is joinable, and `self` is consumed.
        unsafe { libc::pthread_join(self.handle as libc::pthread_t, ptr::null_mut()) };
        OWN_THREADS.lock().remove(&self.id);
    }
}

/// Whether the process has no thread of that number. It changes `errno`.
pub(crate) fn has_ended(thread: ThreadId) -> bool {
    let [process, thread, no_signal] =
        [std::process::id() as ThreadId, thread, 0].map(libc::c_long::from);
    // SAFETY: The call takes no pointer, and sends nothing.
    let is_refused = unsafe { libc::syscall(libc::SYS_tgkill, process, thread, no_signal) } != 0;
    is_refused && io::Error::last_os_error().raw_os_error() == Some(libc::ESRCH)
}
