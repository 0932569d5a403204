//! The threads of the process, their clocks, and the one that is ours.
//! The functions that take no lock and no path run in the signal handler.

use std::ffi::c_void;
use std::io;
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::mpsc;

use hashbrown::HashSet;
use stackspy_report::gate;
use stackspy_stacks::process::ProcessLock;

pub(super) type ThreadId = libc::pid_t;

/// The system's name of a thread, padded with zeros.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct ThreadName(pub(super) [u64; 2]);

impl ThreadName {
    pub(super) const MOST_BYTES: usize = 15;

    pub(super) fn of_this_thread() -> Self {
        let mut name = Self::default();
        // SAFETY: The kernel writes 16 bytes at most.
        unsafe { libc::prctl(libc::PR_GET_NAME, name.0.as_mut_ptr()) };
        name
    }

    pub(super) fn text(self) -> String {
        let bytes = self.0.map(u64::to_ne_bytes).concat();
        String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default())
            .into_owned()
    }
}

/// From the thread's clock id, which libc makes without a system call.
pub(super) fn current() -> ThreadId {
    let mut clock = 0;
    // SAFETY: The thread is this one, and the call only reads its control block.
    unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &mut clock) };
    !(clock >> 3)
}

pub(super) fn main_thread() -> ThreadId {
    std::process::id() as ThreadId
}

/// What a thread's CPU clock counts, as the kernel numbers it.
#[derive(Clone, Copy)]
pub(super) enum CpuTime {
    /// The scheduler ticks that found the thread running.
    Ticks = 0,
    /// Those that found it in user mode.
    UserTicks = 1,
    /// The exact time that it ran.
    Exact = 2,
}

impl CpuTime {
    /// The clock of a thread; 0 is the calling one.
    pub(super) fn of(self, thread: ThreadId) -> libc::clockid_t {
        const PER_THREAD: libc::clockid_t = 4;
        !thread << 3 | PER_THREAD | self as libc::clockid_t
    }
}

/// Nanoseconds; `None` if the clock's thread has ended.
pub(super) fn read_clock(clock: libc::clockid_t) -> Option<u64> {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is a valid place.
    let is_read = unsafe { libc::clock_gettime(clock, &mut time) } == 0;
    is_read.then(|| time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}

/// The time that scheduler ticks found a thread in the kernel.
pub(super) fn kernel_ticks(thread: ThreadId) -> u64 {
    // In this order, a tick in between can only make the result too small.
    let [all, user] = [CpuTime::Ticks, CpuTime::UserTicks].map(|time| read_clock(time.of(thread)));
    all.unwrap_or(0).saturating_sub(user.unwrap_or(0))
}

static OWN_THREADS: ProcessLock<HashSet<ThreadId>> = ProcessLock::new();

/// The threads of the process, without the samplers' own.
pub(super) fn list() -> io::Result<Vec<ThreadId>> {
    let own = OWN_THREADS.lock();
    let tasks = std::fs::read_dir("/proc/self/task")?;
    let ids = tasks.filter_map(|task| task.ok()?.file_name().to_str()?.parse().ok());
    Ok(ids.filter(|id| !own.contains(id)).collect())
}

/// `None` if the thread has ended.
pub(super) fn name_of(thread: ThreadId) -> Option<String> {
    let name = std::fs::read(format!("/proc/self/task/{thread}/comm")).ok()?;
    Some(String::from_utf8_lossy(&name).trim_end().to_owned())
}

/// A thread that takes none of the host's signals and whose allocations never count. It is no
/// `std::thread`, because those allocate before their closure runs.
pub(super) struct OwnThread {
    pub(super) id: ThreadId,
    handle: usize,
}

type Work = Box<dyn FnOnce() + Send>;

impl OwnThread {
    pub(super) fn spawn(work: impl FnOnce() + Send + 'static) -> io::Result<Self> {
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

    pub(super) fn join(self) {
        // SAFETY: The thread is joinable, and `self` is consumed.
        unsafe { libc::pthread_join(self.handle as libc::pthread_t, ptr::null_mut()) };
        OWN_THREADS.lock().remove(&self.id);
    }
}
