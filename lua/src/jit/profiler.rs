//! Borrows LuaJIT's profiler, the only way to a safe point in compiled code.
//!
//! It is started with an interval that never ends. Its signal handler is then called directly
//! whenever stackspy wants a stack, and the host gets its `SIGPROF` and timer back.

use std::ffi::{c_char, c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering};

use mlua::ffi;
use stackspy::guest::{DeferredStack, GuestFrame};

use crate::AttachError;
use crate::stack::Levels;
use crate::vm::Vm;

type Callback = unsafe extern "C" fn(*mut c_void, *mut ffi::lua_State, c_int, c_int);

unsafe extern "C" {
    fn luaJIT_profile_start(
        state: *mut ffi::lua_State,
        mode: *const c_char,
        callback: Callback,
        data: *mut c_void,
    );
    fn luaJIT_profile_stop(state: *mut ffi::lua_State);
    fn setitimer(which: c_int, new: *const libc::itimerval, old: *mut libc::itimerval) -> c_int;
}

static IN_USE: AtomicBool = AtomicBool::new(false);

pub(super) struct Profiler {
    state: *mut ffi::lua_State,
    deferred: Option<DeferredStack>,
    collector: GuestFrame,
    compiler: GuestFrame,
}

/// Runs `change`, puts `SIGPROF` and its timer back, and returns the handler that it had set.
fn keeping_the_hosts_signal(change: impl FnOnce()) -> usize {
    // SAFETY: All zeros is a valid action and a stopped timer, and the host's own are restored.
    unsafe {
        let ([mut host, mut changed], [stopped, mut timer]): (
            [libc::sigaction; 2],
            [libc::itimerval; 2],
        ) = std::mem::zeroed();
        setitimer(libc::ITIMER_PROF, &stopped, &mut timer);
        libc::sigaction(libc::SIGPROF, std::ptr::null(), &mut host);
        change();
        libc::sigaction(libc::SIGPROF, &host, &mut changed);
        setitimer(libc::ITIMER_PROF, &timer, std::ptr::null_mut());
        if changed.sa_sigaction == host.sa_sigaction { 0 } else { changed.sa_sigaction }
    }
}

impl Profiler {
    /// # Safety
    /// `state` must outlive the result.
    pub(super) unsafe fn start(state: *mut ffi::lua_State) -> Result<Self, AttachError> {
        if IN_USE.swap(true, Ordering::Acquire) {
            return Err(AttachError::ProfilerInUse);
        }
        let [collector, compiler] =
            ["[garbage collector]", "[JIT compiler]"].map(|name| GuestFrame::new(name, None));
        let mut profiler = Self { state, deferred: None, collector, compiler };
        // `f` makes compiled code check in each function, or samples would go to where a trace ends.
        // SAFETY: The caller vouches for the state.
        let start = || unsafe {
            luaJIT_profile_start(state, c"fi2000000000".as_ptr(), on_sample, std::ptr::null_mut())
        };
        match keeping_the_hosts_signal(start) {
            0 => Err(AttachError::ProfilerInUse),
            handler => {
                // SAFETY: LuaJIT's handler is made for signals, and `drop` ends the calls before it
                // stops the profiler.
                let deferred =
                    unsafe { DeferredStack::with_callback(wake, handler as *mut c_void) };
                // The next safe point may be in a later call from the host.
                profiler.deferred = Some(deferred.only_inside_interpreter());
                Ok(profiler)
            }
        }
    }
}

impl Drop for Profiler {
    fn drop(&mut self) {
        self.deferred = None;
        // SAFETY: `start` vouches for the state.
        keeping_the_hosts_signal(|| unsafe { luaJIT_profile_stop(self.state) });
        IN_USE.store(false, Ordering::Release);
    }
}

unsafe extern "C" fn wake(handler: *mut c_void) {
    // SAFETY: `start` passed the address of a plain signal handler.
    unsafe { std::mem::transmute::<*mut c_void, extern "C" fn(c_int)>(handler)(libc::SIGPROF) };
}

unsafe extern "C" fn on_sample(
    _: *mut c_void,
    state: *mut ffi::lua_State,
    _samples: c_int,
    activity: c_int,
) {
    // SAFETY: LuaJIT passes the running state.
    let Some(vm) = (unsafe { Vm::of(state) }) else { return };
    let (Ok(profiler), Ok(mut functions)) =
        (vm.backend.profiler.try_borrow(), vm.functions.try_borrow_mut())
    else {
        return;
    };
    let Some(Profiler { deferred: Some(deferred), collector, compiler, .. }) = &*profiler else {
        return;
    };
    let (label, mut tier) = match activity as u8 {
        b'I' => (None, Some(0)),
        b'N' => (None, Some(1)),
        b'G' => (Some(*collector), None),
        b'J' => (Some(*compiler), None),
        _ => (None, None),
    };
    // SAFETY: This is a safe point.
    let mut levels = unsafe { Levels::new(state, 0) };
    // LuaJIT tells the tier of the innermost function only.
    deferred.supply(
        label.into_iter().chain(std::iter::from_fn(|| levels.next(&mut functions, tier.take()))),
    );
}
