//! A handle of a thread, and what can be asked of it without stopping the thread.

use std::ffi::c_void;
use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle};
use std::ptr;

use once_cell::race::OnceBox;
use windows_sys::Win32::Foundation::{FILETIME, HANDLE, LocalFree, NTSTATUS, WAIT_OBJECT_0};
use windows_sys::Win32::System::Threading::{
    GetCurrentProcess, GetCurrentThreadId, GetExitCodeThread, GetProcessTimes, GetThreadId,
    GetThreadTimes, OpenThread, THREAD_GET_CONTEXT, THREAD_QUERY_INFORMATION,
    THREAD_SUSPEND_RESUME, THREAD_SYNCHRONIZE, WaitForSingleObject,
};
use windows_sys::core::{BOOL, HRESULT, PCWSTR, PWSTR};

use crate::os::function;

/// The system's number for a thread.
pub type ThreadId = u32;

/// The calling thread's number.
pub fn current() -> ThreadId {
    // SAFETY: The call takes nothing and cannot fail.
    unsafe { GetCurrentThreadId() }
}

const ACCESS: u32 =
    THREAD_GET_CONTEXT | THREAD_QUERY_INFORMATION | THREAD_SUSPEND_RESUME | THREAD_SYNCHRONIZE;

/// The functions that are looked up, since some versions of Windows lack them or do not declare them.
pub(super) struct LateFunctions {
    next_thread:
        Option<unsafe extern "system" fn(HANDLE, HANDLE, u32, u32, u32, &mut HANDLE) -> NTSTATUS>,
    get_name: Option<unsafe extern "system" fn(HANDLE, &mut PWSTR) -> HRESULT>,
    set_name: Option<unsafe extern "system" fn(HANDLE, PCWSTR) -> HRESULT>,
    pub(super) lock_peb: Option<unsafe extern "system" fn()>,
    pub(super) unlock_peb: Option<unsafe extern "system" fn()>,
}

pub(super) fn late_functions() -> &'static LateFunctions {
    static FOUND: OnceBox<LateFunctions> = OnceBox::new();
    // SAFETY: Each field has the type of its function.
    FOUND.get_or_init(|| unsafe {
        Box::new(LateFunctions {
            next_thread: function(c"ntdll.dll", c"NtGetNextThread"),
            get_name: function(c"kernelbase.dll", c"GetThreadDescription"),
            set_name: function(c"kernelbase.dll", c"SetThreadDescription"),
            lock_peb: function(c"ntdll.dll", c"RtlAcquirePebLock"),
            unlock_peb: function(c"ntdll.dll", c"RtlReleasePebLock"),
        })
    })
}

/// The nanoseconds that a thread has run. Windows counts them in whole ticks of its clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CpuTimes {
    /// The time in the program.
    pub user: u64,
    /// The time in the kernel.
    pub kernel: u64,
}

impl CpuTimes {
    /// Both times together.
    pub fn total(self) -> u64 {
        self.user + self.kernel
    }

    /// `read` gets the places for the times of creation, of exit, in the kernel and in the program.
    fn by(read: impl FnOnce([*mut FILETIME; 4]) -> BOOL) -> Option<Self> {
        let mut times = [FILETIME::default(); 4];
        let is_read = read(times.each_mut().map(ptr::from_mut)) != 0;
        let [_, _, kernel, user] = times.map(|time| {
            (u64::from(time.dwHighDateTime) << 32 | u64::from(time.dwLowDateTime)) * 100
        });
        is_read.then_some(Self { user, kernel })
    }
}

/// The nanoseconds that all threads of the process have run.
pub fn process_cpu_time() -> u64 {
    // SAFETY: The places are valid, and the handle stands for this process.
    let times =
        CpuTimes::by(|[a, b, c, d]| unsafe { GetProcessTimes(GetCurrentProcess(), a, b, c, d) });
    times.map_or(0, CpuTimes::total)
}

/// While this exists, no other thread gets the thread's number.
pub(super) struct ThreadHandle(OwnedHandle);

impl ThreadHandle {
    /// # Safety
    /// The handle must be null, or a thread's that nothing else closes.
    pub(super) unsafe fn adopt(handle: HANDLE) -> Option<Self> {
        // SAFETY: The caller vouches for the handle.
        (!handle.is_null()).then(|| Self(unsafe { OwnedHandle::from_raw_handle(handle) }))
    }

    pub(super) fn open(thread: ThreadId) -> Option<Self> {
        // SAFETY: The call takes no pointer, and returns a new handle or null.
        unsafe { Self::adopt(OpenThread(ACCESS, 0, thread)) }
    }

    /// The thread of this process that was made after another, or else the first.
    pub(super) fn after(previous: Option<&Self>) -> Option<Self> {
        let (previous, mut next) = (previous.map_or(ptr::null_mut(), Self::raw), ptr::null_mut());
        // SAFETY: `previous` is null or a thread's, and the call gives a new handle if it succeeds.
        unsafe {
            let status = late_functions().next_thread?(
                GetCurrentProcess(),
                previous,
                ACCESS,
                0,
                0,
                &mut next,
            );
            if status >= 0 { Self::adopt(next) } else { None }
        }
    }

    pub(super) fn raw(&self) -> *mut c_void {
        self.0.as_raw_handle()
    }

    pub(super) fn id(&self) -> ThreadId {
        // SAFETY: The handle is open.
        unsafe { GetThreadId(self.raw()) }
    }

    pub(super) fn times(&self) -> Option<CpuTimes> {
        // SAFETY: The handle is open, and the places are valid.
        CpuTimes::by(|[a, b, c, d]| unsafe { GetThreadTimes(self.raw(), a, b, c, d) })
    }

    pub(super) fn has_ended(&self) -> bool {
        // SAFETY: The handle is open.
        unsafe { WaitForSingleObject(self.raw(), 0) == WAIT_OBJECT_0 }
    }

    /// The code that the thread has ended with.
    pub(super) fn exit_code(&self) -> Option<u32> {
        let mut code = 0;
        // SAFETY: The handle is open, and the place is valid.
        (self.has_ended() && unsafe { GetExitCodeThread(self.raw(), &mut code) } != 0)
            .then_some(code)
    }

    /// The thread's name, if it has one.
    pub(super) fn name(&self) -> Option<String> {
        let mut text = ptr::null_mut();
        // SAFETY: If the call succeeds, the text ends with a zero and is ours to free.
        unsafe {
            if late_functions().get_name?(self.raw(), &mut text) < 0 {
                return None;
            }
            let units: Vec<u16> = (0..).map(|at| *text.add(at)).take_while(|&it| it != 0).collect();
            LocalFree(text.cast());
            Some(String::from_utf16_lossy(&units)).filter(|name| !name.is_empty())
        }
    }

    pub(super) fn set_name(&self, name: &str) {
        let units: Vec<u16> = name.encode_utf16().chain([0]).collect();
        if let Some(set_name) = late_functions().set_name {
            // SAFETY: The handle is open, and the text ends with a zero.
            unsafe { set_name(self.raw(), units.as_ptr()) };
        }
    }
}
