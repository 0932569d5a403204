//! Suspends a thread of the host's for a moment.
//!
//! Hazard: `ExitProcess` kills all other threads. If ours had just suspended the one that calls it,
//! nothing would resume that, and the process would hang. `ExitProcess` first takes the lock of the
//! process's environment block, so that lock is held around each suspension. It also keeps two
//! samplers from suspending each other.

use std::marker::PhantomData;
use std::ops::Range;
use std::ptr;

use windows_sys::Wdk::System::Threading::{NtQueryInformationThread, ThreadBasicInformation};
use windows_sys::Win32::System::Diagnostics::Debug::{
    CONTEXT, CONTEXT_CONTROL_AMD64, CONTEXT_INTEGER_AMD64, GetThreadContext,
};
use windows_sys::Win32::System::Kernel::NT_TIB;
use windows_sys::Win32::System::Threading::{ResumeThread, SuspendThread};

use super::handle::{ThreadHandle, late_functions};
use super::host::HostThread;

/// While this exists, the process does not begin to exit. Its holder must take no other lock and use no
/// thread-local: a thread that is making the key of one waits for the permit.
pub struct SuspensionPermit {
    unlock: unsafe extern "system" fn(),
    _this_thread: PhantomData<*const ()>,
}

impl SuspensionPermit {
    /// Waits for the permit. `None` if Windows has no such lock.
    pub fn take() -> Option<Self> {
        let (lock, unlock) = late_functions().lock_peb.zip(late_functions().unlock_peb)?;
        // SAFETY: The call takes nothing, and this thread unlocks when the permit is dropped.
        unsafe { lock() };
        Some(Self { unlock, _this_thread: PhantomData })
    }
}

impl Drop for SuspensionPermit {
    fn drop(&mut self) {
        // SAFETY: This thread holds the lock.
        unsafe { (self.unlock)() };
    }
}

/// A thread that stands still until this is dropped. Meanwhile, nothing may lock or allocate.
pub struct Suspended<'a> {
    thread: &'a ThreadHandle,
    /// The program counter.
    pub pc: usize,
    /// The stack pointer.
    pub sp: usize,
    /// The frame pointer register, whatever the code uses it for.
    pub fp: usize,
    /// Whether the thread was suspended already.
    pub is_held_by_host: bool,
    /// The committed part of the thread's stack.
    stack: Range<usize>,
}

/// `GetThreadContext` needs more alignment than the declaration has.
#[repr(C, align(16))]
struct AlignedContext(CONTEXT);

impl HostThread {
    /// `None` if the thread has ended, or is about to.
    pub fn suspend<'a>(&'a self, _: &'a SuspensionPermit) -> Option<Suspended<'a>> {
        let thread = &self.handle;
        // SAFETY: The handle is open, and the guard resumes the thread.
        let earlier = Some(unsafe { SuspendThread(thread.raw()) }).filter(|&it| it != u32::MAX)?;
        let mut suspended =
            Suspended { thread, pc: 0, sp: 0, fp: 0, is_held_by_host: earlier > 0, stack: 0..0 };
        let wanted = CONTEXT_CONTROL_AMD64 | CONTEXT_INTEGER_AMD64;
        let mut context = AlignedContext(CONTEXT { ContextFlags: wanted, ..CONTEXT::default() });
        // The suspension is only asked for so far. This call waits until the thread has stopped.
        // SAFETY: The handle is open, and the place is valid.
        if unsafe { GetThreadContext(thread.raw(), &mut context.0) } == 0 {
            return None;
        }
        [suspended.pc, suspended.sp, suspended.fp] =
            [context.0.Rip, context.0.Rsp, context.0.Rbp].map(|register| register as usize);
        suspended.stack = suspended.read_bounds()?;
        Some(suspended)
    }
}

impl Suspended<'_> {
    /// `None` if the thread is ending, and so may not have stopped.
    fn read_bounds(&self) -> Option<Range<usize>> {
        const STILL_RUNNING: i32 = 0x103;
        /// `THREAD_BASIC_INFORMATION`.
        #[repr(C)]
        struct Basics {
            exit_status: i32,
            environment_block: *const NT_TIB,
            rest: [usize; 4],
        }
        let mut basics = Basics { exit_status: 0, environment_block: ptr::null(), rest: [0; 4] };
        let (place, bytes) = ((&raw mut basics).cast(), size_of::<Basics>() as u32);
        // SAFETY: The place has that size. The block of a thread that stands still stays as it is.
        unsafe {
            let (thread, class) = (self.thread.raw(), ThreadBasicInformation);
            let status = NtQueryInformationThread(thread, class, place, bytes, ptr::null_mut());
            if status < 0 || basics.exit_status != STILL_RUNNING {
                return None;
            }
            let block = basics.environment_block.as_ref()?;
            Some(block.StackLimit.addr()..block.StackBase.addr())
        }
    }

    /// The readable part of the thread's stack from `sp` on; `None` if `sp` is on some other stack.
    pub fn stack_from(&self, sp: usize) -> Option<Range<usize>> {
        /// A frame that has just been made may reach into the guard page, which must not be read.
        const GUARD_BYTES: usize = 4096;
        let Range { start, end } = self.stack;
        (start.saturating_sub(GUARD_BYTES)..end).contains(&sp).then(|| sp.max(start)..end)
    }
}

impl Drop for Suspended<'_> {
    fn drop(&mut self) {
        // SAFETY: The handle is open, and this undoes our own suspension.
        unsafe { ResumeThread(self.thread.raw()) };
    }
}
