//! The process's mappings and their pages, as `/proc` tells them. Nothing here allocates.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::os::unix::fs::FileExt;

/// glibc aligns the heap of each arena but the first to this, and has its size in its third word.
pub const ARENA_ALIGNMENT: usize = 64 << 20;

/// What a mapping shows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum MappingKind {
    /// Memory without a file.
    #[default]
    Anonymous,
    /// The memory that `brk` gives.
    Heap,
    /// The first thread's stack.
    Stack,
    /// A file, a device or memory that is shared.
    File,
    /// The kernel's own pages.
    Kernel,
}

/// One mapping.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mapping {
    /// The first address.
    pub start: usize,
    /// The address after the last.
    pub end: usize,
    /// What the mapping shows.
    pub kind: MappingKind,
    /// Whether the mapping can be read.
    pub is_readable: bool,
    /// Whether the mapping can be written to.
    pub is_writable: bool,
    /// Whether writes stay in this process.
    pub is_private: bool,
    /// Whether the mapping was made with `MAP_NORESERVE`, as allocators make theirs. Needs [`Detail::Usage`].
    pub is_unreserved: bool,
    /// The resident bytes. Needs [`Detail::Usage`].
    pub resident: u64,
    /// The resident bytes that no file backs. Needs [`Detail::Usage`].
    pub anonymous: u64,
}

/// How much to read of each mapping.
#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    /// Addresses, kind and rights.
    Layout,
    /// Also the use of memory, for which the kernel walks all page tables.
    Usage,
}

impl Mapping {
    /// The mapping's addresses.
    pub fn addresses(&self) -> Range<usize> {
        self.start..self.end
    }

    fn parse(line: &str) -> Option<Self> {
        let mut fields = line.split_ascii_whitespace();
        let (start, end) = fields.next()?.split_once('-')?;
        let rights = fields.next()?;
        let kind = match fields.nth(3) {
            Some("[heap]") => MappingKind::Heap,
            Some("[stack]") => MappingKind::Stack,
            Some(name) if name.starts_with("[v") => MappingKind::Kernel,
            Some(name) if !name.starts_with("[anon:") => MappingKind::File,
            _ => MappingKind::Anonymous,
        };
        Some(Self {
            start: usize::from_str_radix(start, 16).ok()?,
            end: usize::from_str_radix(end, 16).ok()?,
            kind,
            is_readable: rights.starts_with('r'),
            is_writable: rights.contains('w'),
            is_private: rights.ends_with('p'),
            ..Self::default()
        })
    }

    fn add_detail(&mut self, line: &str) {
        let Some((name, value)) = line.split_once(':') else { return };
        let bytes = || value.trim().trim_end_matches(" kB").parse::<u64>().unwrap_or(0) << 10;
        match name {
            "Rss" => self.resident = bytes(),
            "Anonymous" => self.anonymous = bytes(),
            "VmFlags" => self.is_unreserved = value.contains(" nr"),
            _ => {}
        }
    }
}

/// Passes each line of a file to `visit`, up to its first byte that is no UTF-8.
fn visit_lines(path: &str, mut visit: impl FnMut(&str)) -> Option<()> {
    // A line has a path of 4,096 bytes at most, in which the kernel may write four for each.
    let (mut file, mut buffer, mut filled) = (File::open(path).ok()?, [0; 20_000], 0);
    loop {
        let count @ 1.. = file.read(&mut buffer[filled..]).ok()? else { return Some(()) };
        filled += count;
        let whole = buffer[..filled].iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1);
        for line in buffer[..whole].split(|&byte| byte == b'\n') {
            line.utf8_chunks().take(1).for_each(|chunk| visit(chunk.valid()));
        }
        buffer.copy_within(whole..filled, 0);
        filled -= whole;
    }
}

/// Passes each mapping to `visit`, in the order of addresses. `None` if `/proc` does not tell them.
pub fn visit_mappings(detail: Detail, mut visit: impl FnMut(Mapping)) -> Option<()> {
    let path = match detail {
        Detail::Layout => "/proc/thread-self/maps",
        Detail::Usage => "/proc/thread-self/smaps",
    };
    let mut current: Option<Mapping> = None;
    visit_lines(path, |line| match line.starts_with(|first: char| first.is_ascii_uppercase()) {
        true => current.iter_mut().for_each(|mapping| mapping.add_detail(line)),
        false => Mapping::parse(line)
            .and_then(|next| current.replace(next))
            .into_iter()
            .for_each(&mut visit),
    })?;
    current.map(visit)
}

/// Where a page's contents are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PageState {
    /// Nowhere: the page has never been touched, or has been given back.
    Absent,
    /// In swap.
    Swapped,
    /// In memory that a parent or a child has too, or in the kernel's one page of zeros.
    Shared,
    /// In memory of this process alone.
    Exclusive,
}

/// The size of a page.
pub fn page_bytes() -> usize {
    // SAFETY: The call takes no pointer.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Tells the state of pages. It is quick if addresses rise.
///
/// `mincore` tells much the same, but systemd's usual filter kills a program for that call.
pub struct PageMap {
    file: File,
    page_bits: u32,
    /// The number of the page that `entries` begin with.
    first: Option<usize>,
    entries: [[u8; 8]; Self::WINDOW],
}

impl PageMap {
    const WINDOW: usize = 256;

    /// Opens the map of this process.
    pub fn open() -> Option<Self> {
        let file = File::open("/proc/thread-self/pagemap").ok()?;
        Some(Self { file, page_bits: page_bytes().ilog2(), first: None, entries: [[0; 8]; _] })
    }

    /// The state of the page that holds an address.
    pub fn state(&mut self, address: usize) -> Option<PageState> {
        const IS_PRESENT: u64 = 1 << 63;
        const IS_SWAPPED: u64 = 1 << 62;
        const IS_EXCLUSIVE: u64 = 1 << 56;
        let page = address >> self.page_bits;
        let first = page - page % Self::WINDOW;
        if self.first.take() != Some(first) {
            self.file.read_exact_at(self.entries.as_flattened_mut(), first as u64 * 8).ok()?;
        }
        self.first = Some(first);
        let entry = u64::from_ne_bytes(self.entries[page - first]);
        Some(match (entry & IS_PRESENT != 0, entry & IS_EXCLUSIVE != 0) {
            (true, true) => PageState::Exclusive,
            (true, false) => PageState::Shared,
            _ if entry & IS_SWAPPED != 0 => PageState::Swapped,
            _ => PageState::Absent,
        })
    }

    /// How many bytes of some whole pages are in memory of this process alone.
    pub fn exclusive_bytes(&mut self, pages: Range<usize>) -> Option<u64> {
        let mut bytes = 0;
        for address in pages.step_by(1 << self.page_bits) {
            if self.state(address)? == PageState::Exclusive {
                bytes += 1 << self.page_bits;
            }
        }
        Some(bytes)
    }
}
