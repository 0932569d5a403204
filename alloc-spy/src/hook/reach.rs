//! Tests which allocations reach the hook.

use std::hint::black_box;
use std::mem::ManuallyDrop;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use stackspy_process::{gate, own_heap};

use super::thread_state::this_thread;
use crate::scope::registry;

static INSTALLED: AtomicBool = AtomicBool::new(false);

/// Whether [`is_installed`] has found so. A fork handler may ask.
pub(crate) fn is_known_to_be_installed() -> bool {
    INSTALLED.load(Relaxed)
}

/// Whether the global allocator is ours.
pub(crate) fn is_installed() -> bool {
    is_reached_by(&INSTALLED, || drop(black_box(Box::new(0u8))))
}

/// Whether the global allocator is ours also for the code that comes compiled with the standard
/// library. As a shared library, that code has an allocator of its own.
pub(crate) fn serves_library() -> bool {
    static SERVES: AtomicBool = AtomicBool::new(false);
    // `to_uppercase` is neither generic nor inlined, and must resize this text. The text may be
    // another allocator's, so it is freed only once it is known to be ours.
    let mut text = ManuallyDrop::new(String::new());
    let serves = is_reached_by(&SERVES, || *text = black_box("ŉ").to_uppercase());
    if serves {
        stackspy_process::unrecorded(|| drop(ManuallyDrop::into_inner(text)));
    } else {
        own_heap::switch_off();
    }
    serves
}

/// Whether `work` reaches the hook. It must free or resize a block, since unrecorded allocations go
/// unnoticed.
fn is_reached_by(known: &AtomicBool, work: impl FnOnce()) -> bool {
    if !known.load(Relaxed) {
        // The work must count as the host's, or its block might come from our own heap.
        let _unrecorded = gate::unrecorded();
        registry::while_armed(|| {
            this_thread().epoch.set(0);
            work();
            // Only the hook brings the epoch up to date.
            known.fetch_or(this_thread().epoch.get() != 0, Relaxed);
        });
    }
    known.load(Relaxed)
}
