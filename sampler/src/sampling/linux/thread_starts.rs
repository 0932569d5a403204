//! Learns of new threads within microseconds, so that short ones are sampled too.
//!
//! A task clock that sends our signal is not inherited. So the oldest threads each get an event
//! that records whom they start, and a second thread of ours waits for those records.

use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Acquire;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{io, ptr};

use hashbrown::HashMap;
use perf_event_open_sys::bindings::{PERF_RECORD_FORK, perf_event_mmap_page};
use stackspy_process::lock;
use stackspy_process::os::is_filtered;
use stackspy_process::threads::{OwnThread, ThreadId, remove_own};

use super::perf::owned;
use super::{checked, threads};
use crate::sampling::throttle::Throttle;

/// The most threads that get an event. Each takes two pages of the memory that a user may lock.
const MOST_WATCHED: usize = 64;
/// Tells the event that ends the thread from those of the host's threads.
const END: u64 = 0;

/// The records of one event, which the kernel overwrites in a circle.
struct Ring {
    start: usize,
    page_bytes: usize,
    /// The bytes that have been read since the ring was made.
    read: u64,
    event: OwnedFd,
}

impl Ring {
    fn map(event: OwnedFd) -> io::Result<Self> {
        // SAFETY: A new mapping at an address of the kernel's choice disturbs nothing.
        let (page_bytes, start) = unsafe {
            let page_bytes = libc::sysconf(libc::_SC_PAGESIZE) as usize;
            let (access, kind, event) = (libc::PROT_READ, libc::MAP_SHARED, event.as_raw_fd());
            (page_bytes, libc::mmap(ptr::null_mut(), 2 * page_bytes, access, kind, event, 0))
        };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        Ok(Self { start: start.expose_provenance(), page_bytes, read: 0, event })
    }

    fn word(&self, offset: usize) -> u64 {
        assert!(offset.is_multiple_of(8) && offset < 2 * self.page_bytes);
        // SAFETY: The word lies aligned in the mapping. Loads of this size never write.
        unsafe { &*ptr::with_exposed_provenance::<AtomicU64>(self.start + offset) }.load(Acquire)
    }

    /// Adds the threads that have been started since the last call.
    fn read_into(&mut self, started: &mut Vec<ThreadId>) {
        const HEAD_OFFSET: usize = std::mem::offset_of!(perf_event_mmap_page, data_head);
        /// A record has a header, the ids of the new task and of its parent, and a time. The record
        /// of an exit looks alike.
        const RECORD_BYTES: u64 = 32;
        let (head, capacity) = (self.word(HEAD_OFFSET), self.page_bytes as u64);
        for at in
            (self.read.max(head.saturating_sub(capacity))..head).step_by(RECORD_BYTES as usize)
        {
            let field = |at: u64| self.word(self.page_bytes + (at % capacity) as usize) as u32;
            let (kind, process, thread) = (field(at), field(at + 8), field(at + 16));
            if kind == PERF_RECORD_FORK && process == std::process::id() {
                started.push(thread as ThreadId);
            }
        }
        self.read = head;
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // SAFETY: The mapping is ours, and nothing points into it.
        unsafe { libc::munmap(self.start as *mut _, 2 * self.page_bytes) };
    }
}

struct StartEvents {
    epoll: OwnedFd,
    end: OwnedFd,
    rings: Mutex<HashMap<ThreadId, Ring>>,
}

/// The thread that waits for the host to start threads. Dropping this value ends it.
pub(super) struct ThreadStarts {
    shared: Arc<StartEvents>,
    thread: OwnThread,
}

impl ThreadStarts {
    /// Starts the waiting thread. Call this only on a thread with a descriptor table of its own,
    /// which the new one then shares.
    pub(super) fn start(on_thread_start: impl Fn(ThreadId) + Send + 'static) -> io::Result<Self> {
        // SAFETY: Neither call takes a pointer, and each makes a new descriptor.
        let (epoll, end) = unsafe {
            let epoll = owned(libc::epoll_create1(libc::EPOLL_CLOEXEC))?;
            (epoll, owned(libc::eventfd(0, libc::EFD_CLOEXEC))?)
        };
        let shared = Arc::new(StartEvents { epoll, end, rings: Mutex::default() });
        shared.wait_for(&shared.end, END)?;
        let for_thread = shared.clone();
        let thread = OwnThread::spawn(move |_| for_thread.run(on_thread_start))?;
        Ok(Self { shared, thread })
    }

    /// Watches a thread through the event that `open` makes, if there is room. The children of
    /// one that is not watched are found in the next list.
    pub(super) fn watch(&self, thread: ThreadId, open: impl FnOnce() -> io::Result<OwnedFd>) {
        let mut rings = lock(&self.shared.rings);
        if rings.len() < MOST_WATCHED
            && let Ok(ring) = open().and_then(Ring::map)
            && self.shared.wait_for(&ring.event, thread as u64).is_ok()
        {
            rings.insert(thread, ring);
        }
    }

    pub(super) fn forget(&self, thread: ThreadId) {
        lock(&self.shared.rings).remove(&thread);
    }
}

impl Drop for ThreadStarts {
    fn drop(&mut self) {
        // SAFETY: The descriptor is open.
        if unsafe { libc::eventfd_write(self.shared.end.as_raw_fd(), 1) } == 0 {
            self.thread.join();
        }
    }
}

impl StartEvents {
    fn wait_for(&self, source: &OwnedFd, key: u64) -> io::Result<()> {
        // The event is edge-triggered, since that of a thread which has ended stays ready.
        let mut event =
            libc::epoll_event { events: (libc::EPOLLIN | libc::EPOLLET) as u32, u64: key };
        let (epoll, source) = (self.epoll.as_raw_fd(), source.as_raw_fd());
        // SAFETY: Both descriptors are open, and the event is valid.
        checked(unsafe { libc::epoll_ctl(epoll, libc::EPOLL_CTL_ADD, source, &mut event) })
            .map(drop)
    }

    fn run(&self, on_thread_start: impl Fn(ThreadId)) {
        ask_for_short_slices();
        let mut throttle = Throttle::new(25, 10_000_000);
        let (mut started, mut cpu_time) = (Vec::new(), 0);
        let mut events = [libc::epoll_event { events: 0, u64: 0 }; MOST_WATCHED];
        loop {
            let (epoll, room) = (self.epoll.as_raw_fd(), events.len() as i32);
            // SAFETY: `events` has room for that many.
            let ready =
                match checked(unsafe { libc::epoll_wait(epoll, events.as_mut_ptr(), room, -1) }) {
                    Ok(count) => &events[..count as usize],
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                    Err(_) => return,
                };
            for key in ready.iter().map(|event| event.u64) {
                if key == END {
                    return;
                }
                if let Some(ring) = lock(&self.rings).get_mut(&(key as ThreadId)) {
                    ring.read_into(&mut started);
                }
            }
            remove_own(&mut started);
            started.drain(..).for_each(&on_thread_start);
            let (now, before) = (threads::wall_time(), cpu_time);
            cpu_time = threads::current_cpu_time();
            throttle.charge(now, cpu_time.saturating_sub(before));
            std::thread::sleep(Duration::from_nanos(throttle.free_at().saturating_sub(now)));
        }
    }
}

/// Asks the scheduler for short slices. From Linux 6.12 on, this thread then gets a busy processor
/// as soon as it wakes.
fn ask_for_short_slices() {
    if is_filtered() {
        return;
    }
    // SAFETY: All zeros is a valid `sched_attr`, which has the size that is passed.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        let (this_thread, size, no_flags) = (0usize, size_of_val(&attributes), 0usize);
        libc::syscall(libc::SYS_sched_getattr, this_thread, &mut attributes, size, no_flags);
        if attributes.sched_policy == libc::SCHED_OTHER as u32 {
            attributes.sched_runtime = 100_000;
            libc::syscall(libc::SYS_sched_setattr, this_thread, &attributes, no_flags);
        }
    }
}
