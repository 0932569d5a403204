//! Numbers each module that has been met, for the life of the process and without a lock. Runs in the
//! signal handler and the allocator hook.

use std::cell::UnsafeCell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use object::NativeEndian;
use object::elf::{FileHeader64, PF_R, PF_W, PT_GNU_EH_FRAME, PT_LOAD};
use object::read::elf::{FileHeader, ProgramHeader};
use stackspy_model::Segment;

/// What tells a module from others, wherever it is loaded. The identity outlives the module.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Identity<'a> {
    /// The path that the loader was given; empty for the executable.
    pub(crate) path: &'a [u8],
    pub(crate) build_id: &'a [u8],
    /// The [`checksum`] of a module without a build id.
    pub(crate) checksum: Option<u64>,
}

pub(crate) const MOST_MODULES: usize = 16_000;
/// The table is at most half full. A frame has room for any index below this number.
const SLOTS: usize = 2 * MOST_MODULES;
const TEXT_BYTES: usize = 4 << 20;

/// An entry of a hash table, whose position is the module's index.
struct Slot {
    /// The identity's hash; 0 while the slot is free.
    hash: AtomicU64,
    is_ready: AtomicBool,
    /// Where the module was loaded when it was last met.
    last_start: AtomicUsize,
    contents: UnsafeCell<Contents>,
}

#[derive(Clone, Copy)]
struct Contents {
    /// Where the path starts in [`TEXTS`], where the build id does, and where that ends.
    bounds: [u32; 3],
    /// The checksum; 0 for none.
    checksum: u64,
}

// SAFETY: The cell is written once, by the thread that claimed the slot, before `is_ready`.
unsafe impl Sync for Slot {}

/// The paths and build ids of all modules, one after another.
struct Texts(UnsafeCell<[u8; TEXT_BYTES]>);

// SAFETY: Each range is written once, by the thread that reserved it, before its slot is ready.
unsafe impl Sync for Texts {}

/// The table and the texts are all zeros, so only the pages in use take memory.
static TABLE: [Slot; SLOTS] = [const {
    Slot {
        hash: AtomicU64::new(0),
        is_ready: AtomicBool::new(false),
        last_start: AtomicUsize::new(0),
        contents: UnsafeCell::new(Contents { bounds: [0; 3], checksum: 0 }),
    }
}; SLOTS];
static TEXTS: Texts = Texts(UnsafeCell::new([0; TEXT_BYTES]));
static USED_TEXT_BYTES: AtomicUsize = AtomicUsize::new(0);
static MODULES: AtomicUsize = AtomicUsize::new(0);

/// The identity of the module with this index.
pub(crate) fn of(index: u16) -> Option<Identity<'static>> {
    let slot = TABLE.get(usize::from(index)).filter(|slot| slot.is_ready.load(Acquire))?;
    // SAFETY: Nothing writes the cell or its texts once `is_ready` is set.
    unsafe {
        let Contents { bounds: [path, build_id, end], checksum } = *slot.contents.get();
        let text = |start: u32, end: u32| {
            let first = TEXTS.0.get().cast::<u8>().add(start as usize);
            std::slice::from_raw_parts(first, (end - start) as usize)
        };
        let checksum = Some(checksum).filter(|&checksum| checksum != 0);
        Some(Identity { path: text(path, build_id), build_id: text(build_id, end), checksum })
    }
}

/// Where a module was loaded when it was last met. Something else may lie there now.
pub(crate) fn last_start(index: u16) -> Option<usize> {
    Some(TABLE.get(usize::from(index))?.last_start.load(Relaxed))
}

/// Whether some module has been refused an index.
pub(crate) fn have_run_out() -> bool {
    MODULES.load(Relaxed) > MOST_MODULES || USED_TEXT_BYTES.load(Relaxed) > TEXT_BYTES
}

/// The index of a module that is loaded at `start`. Two threads may both add a new one, which costs a
/// slot and no more.
pub(super) fn index_of(identity: Identity, start: usize) -> Option<u16> {
    let hash = fold(fold(identity.checksum.unwrap_or(0), identity.path), identity.build_id) | 1;
    let mut indices = (0..SLOTS).map(|step| (((hash >> 32) as usize + step) % SLOTS) as u16);
    let mut taken =
        indices.clone().take_while(|&at| TABLE[usize::from(at)].hash.load(Relaxed) != 0);
    let index = match taken.find(|&index| of(index) == Some(identity)) {
        Some(known) => known,
        None => {
            let contents = store_texts(identity)?;
            let claim = |&at: &u16| {
                TABLE[usize::from(at)].hash.compare_exchange(0, hash, Relaxed, Relaxed).is_ok()
            };
            let index = indices.find(claim)?;
            let slot = &TABLE[usize::from(index)];
            // SAFETY: The slot was claimed once, and nobody reads before `is_ready`.
            unsafe { *slot.contents.get() = contents };
            slot.is_ready.store(true, Release);
            index
        }
    };
    let last_start = &TABLE[usize::from(index)].last_start;
    // Each walk through the module comes here, and threads should not write to one cache line.
    if last_start.load(Relaxed) != start {
        last_start.store(start, Relaxed);
    }
    Some(index)
}

/// Copies the texts of a new module; `None` if there is no room for it.
fn store_texts(Identity { path, build_id, checksum }: Identity) -> Option<Contents> {
    if MODULES.fetch_add(1, Relaxed) >= MOST_MODULES {
        return None;
    }
    let start = USED_TEXT_BYTES.fetch_add(path.len() + build_id.len(), Relaxed);
    let bounds = [start, start + path.len(), start + path.len() + build_id.len()];
    if bounds[2] > TEXT_BYTES {
        return None;
    }
    for (text, start) in [path, build_id].into_iter().zip(bounds) {
        // SAFETY: The range lies within the texts, and was reserved for this call.
        unsafe { TEXTS.0.get().cast::<u8>().add(start).copy_from(text.as_ptr(), text.len()) };
    }
    Some(Contents { bounds: bounds.map(|bound| bound as u32), checksum: checksum.unwrap_or(0) })
}

/// Adds bytes to a hash. It is the same in every process, and takes a word at a time.
fn fold(mut hash: u64, bytes: &[u8]) -> u64 {
    let mut add =
        |word: u64| hash = (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29);
    let (words, rest) = bytes.as_chunks();
    words.iter().for_each(|&word| add(u64::from_le_bytes(word)));
    rest.iter().for_each(|&byte| add(byte.into()));
    add(bytes.len() as u64);
    hash
}

/// Tells builds without a build id apart, by the start of the file and of its unwind tables. `read`
/// gets parts of read-only segments, which are the same in memory and in the file. Each walk through
/// such a module needs this, so the parts are short.
pub(crate) fn checksum<'a>(
    first_page: &[u8],
    read: impl Fn(Segment) -> Option<&'a [u8]>,
) -> Option<u64> {
    const MOST_BYTES: u64 = 2048;
    let header = FileHeader64::<NativeEndian>::parse(first_page).ok()?;
    let segments = header.program_headers(NativeEndian, first_page).ok()?;
    let of_type = |kind| segments.iter().filter(move |it| it.p_type(NativeEndian) == kind);
    let part_from = |address: u64| {
        of_type(PT_LOAD).find_map(|segment| {
            let inside = address.checked_sub(segment.p_vaddr(NativeEndian))?;
            let bytes = segment.p_filesz(NativeEndian).checked_sub(inside).filter(|&it| it > 0)?;
            let file_offset = segment.p_offset(NativeEndian) + inside;
            let is_read_only = segment.p_flags(NativeEndian) & (PF_R | PF_W) == PF_R;
            is_read_only.then_some(Segment { address, file_offset, bytes: bytes.min(MOST_BYTES) })
        })
    };
    let starts = of_type(PT_LOAD).take(1).chain(of_type(PT_GNU_EH_FRAME));
    let mut parts = starts.filter_map(|segment| part_from(segment.p_vaddr(NativeEndian)));
    parts.try_fold(0, |hash, part| Some(fold(hash, read(part)?))).map(|hash| hash | 1)
}
