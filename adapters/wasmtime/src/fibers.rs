//! Stacks for async calls, which are registered for as long as they exist.

use std::ops::Range;
use std::sync::Arc;
use std::{io, ptr};

use stackspy::guest::Fiber;
use wasmtime::{StackCreator, StackMemory};

/// Stacks like wasmtime's own, on which async calls can be sampled.
///
/// ```
/// let mut config = wasmtime::Config::new();
/// config.with_host_stack(stackspy_wasmtime::fiber_stacks());
/// ```
///
/// wasmtime does not tell where its own stacks are, and its pooling allocator takes no others.
pub fn fiber_stacks() -> Arc<dyn StackCreator> {
    Arc::new(Creator)
}

struct Creator;

// SAFETY: Each stack is a new mapping of zeros in whole pages, above a guard page.
unsafe impl StackCreator for Creator {
    fn new_stack(&self, size: usize, _zeroed: bool) -> wasmtime::Result<Box<dyn StackMemory>> {
        let mapping = Mapping::new(size)?;
        // SAFETY: The fiber is dropped before the mapping.
        let _fiber = unsafe { Fiber::register(mapping.usable()) };
        Ok(Box::new(Stack { _fiber, mapping }))
    }
}

struct Stack {
    _fiber: Fiber,
    mapping: Mapping,
}

// SAFETY: The stack is a mapping of its own in whole pages, above a guard page.
unsafe impl StackMemory for Stack {
    fn top(&self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.mapping.usable().end)
    }

    fn range(&self) -> Range<usize> {
        self.mapping.usable()
    }

    fn guard_range(&self) -> Range<*mut u8> {
        let pointer = ptr::with_exposed_provenance_mut;
        pointer(self.mapping.start)..pointer(self.mapping.usable().start)
    }
}

struct Mapping {
    start: usize,
    guard_bytes: usize,
    bytes: usize,
}

impl Mapping {
    fn new(usable_bytes: usize) -> io::Result<Self> {
        // SAFETY: The call takes no pointer.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let bytes = usable_bytes.max(1).div_ceil(page).saturating_add(1).saturating_mul(page);
        let kind = libc::MAP_PRIVATE | libc::MAP_ANON;
        // SAFETY: A new mapping at an address of the kernel's choice disturbs nothing.
        let start = unsafe { libc::mmap(ptr::null_mut(), bytes, libc::PROT_NONE, kind, -1, 0) };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        let mapping = Self { start: start.expose_provenance(), guard_bytes: page, bytes };
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: The range belongs to the new mapping.
        match unsafe { libc::mprotect(start.byte_add(page), bytes - page, access) } {
            0 => Ok(mapping),
            _ => Err(io::Error::last_os_error()),
        }
    }

    fn usable(&self) -> Range<usize> {
        self.start + self.guard_bytes..self.start + self.bytes
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: The mapping is ours, and wasmtime drops a stack only when nothing runs on it.
        unsafe { libc::munmap(ptr::with_exposed_provenance_mut(self.start), self.bytes) };
    }
}
