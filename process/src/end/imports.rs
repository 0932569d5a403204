//! Redirects calls of the C library's functions: those of our own module, and in a
//! [preloaded](crate::preloaded) library those of all modules that came with the program.

use std::ffi::CStr;
use std::ops::{ControlFlow, Range};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};

use crate::os::{self, LoadedModule};
use crate::preloaded::is_preloaded;

/// A function of the C library, and ours that takes its place.
pub(super) struct Redirection {
    pub(super) name: &'static CStr,
    pub(super) replacement: usize,
    /// Gets the address of the function that the modules would have called.
    pub(super) original: &'static AtomicUsize,
}

pub(super) fn redirect(redirections: &[Redirection]) {
    let mut callers: Vec<(&Redirection, Vec<Range<usize>>)> = Vec::new();
    visit_slots(redirections, |module, redirection, _| {
        let segments = module.segments(libc::PT_LOAD).map(|segment| segment.addresses);
        callers.push((redirection, segments.collect()));
    });
    for Redirection { name, original, .. } in redirections {
        // A slot may not be filled yet. And in a program that is not position-independent, the usual
        // lookup may find a stub that jumps through the very slot.
        // SAFETY: The name is a C string.
        let found = [libc::RTLD_DEFAULT, libc::RTLD_NEXT]
            .map(|from| unsafe { libc::dlsym(from, name.as_ptr()) }.addr());
        let is_elsewhere = |address: &usize| {
            let mut of_function = callers.iter().filter(|(it, _)| it.name == *name);
            !of_function.any(|(_, segments)| segments.iter().any(|it| it.contains(address)))
        };
        original.store(found.into_iter().find(is_elsewhere).unwrap_or(0), Release);
    }
    visit_slots(redirections, |module, redirection, slot| {
        if redirection.original.load(Acquire) != 0 {
            // SAFETY: A slot is an aligned word, and the replacement takes the same arguments.
            unsafe { module.overwrite(slot, redirection.replacement) };
        }
    });
}

fn visit_slots<'a>(
    redirections: &'a [Redirection],
    mut visit: impl FnMut(&LoadedModule, &'a Redirection, usize),
) {
    os::visit_modules(&mut |module| {
        if is_preloaded() || module.contains((redirect as fn(_) as *const ()).addr()) {
            for (name, slot) in module.slots() {
                if let Some(redirection) = redirections.iter().find(|it| it.name == name) {
                    visit(&module, redirection, slot);
                }
            }
        }
        ControlFlow::Continue(())
    });
}
