//! A hook for a thread's end that is a thread-local. Runs in the allocator hook.
//!
//! macOS frees thread-locals before the destructors of pthread keys run, and Windows has no such
//! keys.

use std::cell::RefCell;

/// Calls a function when a thread that armed it exits.
pub struct ThreadExit(fn());

struct Armed(RefCell<Vec<fn()>>);

impl Drop for Armed {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(|function| function());
    }
}

impl ThreadExit {
    /// A hook that no thread has armed.
    pub const fn new(function: fn()) -> Self {
        Self(function)
    }

    /// Makes this thread call the function when it exits, unless that time has passed.
    pub fn arm(&'static self) {
        thread_local! {
            static ARMED: Armed = const { Armed(RefCell::new(Vec::new())) };
        }
        let _ = ARMED.try_with(|armed| armed.0.borrow_mut().push(self.0));
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

    use super::*;

    #[test]
    fn the_function_still_sees_the_threads_own_values() {
        thread_local! {
            static VALUE: Cell<u32> = const { Cell::new(0) };
        }
        static SEEN: AtomicU32 = AtomicU32::new(0);
        static HOOK: ThreadExit = ThreadExit::new(|| SEEN.store(VALUE.get(), Relaxed));
        std::thread::spawn(|| (VALUE.set(7), HOOK.arm())).join().unwrap();
        assert_eq!(SEEN.load(Relaxed), 7);
    }
}
