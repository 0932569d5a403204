//! Memory straight from the kernel, of which only the pages that are used count.

use std::ffi::c_int;
use std::ops::{Deref, DerefMut, Range};
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;

/// A mapping of zeros.
struct Pages {
    start: NonNull<u8>,
    bytes: usize,
}

// SAFETY: The value owns its mapping, and lends nothing by itself.
unsafe impl Send for Pages {}
// SAFETY: As for `Send`.
unsafe impl Sync for Pages {}

impl Pages {
    fn new(bytes: usize, sharing: c_int) -> Option<Self> {
        let (bytes, rights) = (bytes.max(1), libc::PROT_READ | libc::PROT_WRITE);
        let flags = sharing | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: The kernel picks addresses that nothing uses.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), bytes, rights, flags, -1, 0) };
        let start = NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED)?;
        Some(Self { start, bytes })
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: The mapping is this value's, and nothing borrows it any more.
        unsafe { libc::syscall(libc::SYS_munmap, self.start.as_ptr(), self.bytes) };
    }
}

/// A vector of a fixed capacity that needs no allocator.
pub struct MappedVec<T> {
    pages: Pages,
    items: NonNull<T>,
    length: usize,
    capacity: usize,
}

impl<T: Copy> MappedVec<T> {
    /// An empty vector; `None` if there is no address space for it.
    pub fn with_capacity(capacity: usize) -> Option<Self> {
        let pages = Pages::new(capacity.checked_mul(size_of::<T>())?, libc::MAP_PRIVATE)?;
        Some(Self { items: pages.start.cast(), pages, length: 0, capacity })
    }

    /// Adds an item, and returns its index; `None` if the vector is full.
    #[inline]
    pub fn push(&mut self, item: T) -> Option<usize> {
        if self.length == self.capacity {
            return None;
        }
        // SAFETY: The place lies in the mapping, which is aligned to a page.
        unsafe { self.items.add(self.length).write(item) };
        self.length += 1;
        Some(self.length - 1)
    }

    /// Takes the last item.
    #[inline]
    pub fn pop(&mut self) -> Option<T> {
        let last = *self.last()?;
        self.length -= 1;
        Some(last)
    }

    /// Asks for huge pages, which spare a vector that is read at random most misses of the TLB. Call it
    /// before the vector is filled, and only if it will be.
    pub fn use_huge_pages(&self) {
        let Pages { start, bytes } = self.pages;
        // SAFETY: The advice changes no contents, and a kernel may refuse it.
        unsafe { libc::madvise(start.as_ptr().cast(), bytes, libc::MADV_HUGEPAGE) };
    }

    /// Forgets all items.
    pub fn clear(&mut self) {
        self.length = 0;
    }

    /// The addresses of the vector's memory.
    pub fn addresses(&self) -> Range<usize> {
        self.pages.start.addr().get()..self.pages.start.addr().get() + self.pages.bytes
    }
}

impl MappedVec<u32> {
    /// A full vector of zeros, which take no memory until they are changed.
    pub fn zeros(length: usize) -> Option<Self> {
        Some(Self { length, ..Self::with_capacity(length)? })
    }
}

impl<T> Deref for MappedVec<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        // SAFETY: That many items have been written, or are zeros of a type that allows them.
        unsafe { std::slice::from_raw_parts(self.items.as_ptr(), self.length) }
    }
}

impl<T> DerefMut for MappedVec<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: As in `deref`, and the vector is borrowed exclusively.
        unsafe { std::slice::from_raw_parts_mut(self.items.as_ptr(), self.length) }
    }
}

/// Words that a process shares with the copies that it makes afterwards. They are 0 at first.
pub struct SharedWords(Pages);

impl SharedWords {
    /// Maps the words; `None` if there is no address space for them.
    pub fn new(count: usize) -> Option<Self> {
        Pages::new(count.checked_mul(size_of::<AtomicU64>())?, libc::MAP_SHARED).map(Self)
    }
}

impl Deref for SharedWords {
    type Target = [AtomicU64];

    fn deref(&self) -> &[AtomicU64] {
        let Pages { start, bytes } = self.0;
        // SAFETY: The words lie in the mapping, and any bits are a valid atomic.
        unsafe { std::slice::from_raw_parts(start.as_ptr().cast(), bytes / size_of::<AtomicU64>()) }
    }
}
