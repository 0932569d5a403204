//! What the copies of stackspy offer each other. They may be of different versions, so no type in
//! this file may ever change.

use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Acquire;

use crate::gate;
use crate::inline::InlineAtomic;

/// One copy. All its pointers are null, or lead to statics of a module that stays loaded.
#[repr(C)]
pub(super) struct StackspyCopy {
    /// The next copy in a ring of all; null while this copy knows of no other.
    pub(super) next: AtomicPtr<StackspyCopy>,
    pub(super) threads: AtomicPtr<Threads>,
    pub(super) run: AtomicPtr<Run>,
    /// Whether the calling thread is doing work that the copy leaves out of its reports.
    is_working: extern "C" fn() -> bool,
}

/// A copy's own threads.
#[repr(C)]
pub(crate) struct Threads {
    /// Whether the thread with this number of the kernel's is one of them.
    pub(crate) contains: extern "C" fn(i32) -> bool,
    /// The nanoseconds that they have run for.
    pub(crate) cpu_time: extern "C" fn() -> u64,
}

/// A copy's process-wide run.
#[repr(C)]
pub(crate) struct Run {
    /// Stops the recording, as the last reports are about to be made.
    pub(crate) stop: extern "C" fn(),
    pub(crate) report_before: extern "C" fn(Ending),
}

/// A call that ends the program, and runs no exit handler.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Ending {
    /// `_exit`.
    Exit = 0,
    /// `exec` or `daemon`. The program goes on if the call fails.
    Replacement = 1,
}

pub(super) static THIS: StackspyCopy = StackspyCopy {
    next: AtomicPtr::new(ptr::null_mut()),
    threads: AtomicPtr::new(ptr::null_mut()),
    run: AtomicPtr::new(ptr::null_mut()),
    is_working,
};

extern "C" fn is_working() -> bool {
    gate::current() != gate::Gate::Recording
}

fn follow<T>(field: &'static AtomicPtr<T>) -> Option<&'static T> {
    // SAFETY: A copy's pointer is null, or leads to a static of a module that stays loaded.
    unsafe { field.load(Acquire).as_ref() }
}

/// This copy, and then each other that it has met.
fn all() -> impl Iterator<Item = &'static StackspyCopy> {
    std::iter::successors(Some(&THIS), |copy| {
        follow(&copy.next).filter(|&next| !ptr::eq(next, &THIS))
    })
}

/// The threads of each copy that has started any.
#[cfg(target_os = "linux")]
pub(crate) fn threads() -> impl Iterator<Item = &'static Threads> {
    all().filter_map(|copy| follow(&copy.threads))
}

/// The run of each copy that has one.
pub(crate) fn runs() -> impl Iterator<Item = &'static Run> {
    all().filter_map(|copy| follow(&copy.run))
}

/// Whether this copy has met another. The allocator hook calls this.
#[inline(always)]
pub fn are_several() -> bool {
    THIS.next.load_inline(Acquire) as usize != 0
}

/// Whether this thread is doing work that another copy leaves out. The allocator hook calls this.
pub fn is_other_working() -> bool {
    all().skip(1).any(|copy| (copy.is_working)())
}
