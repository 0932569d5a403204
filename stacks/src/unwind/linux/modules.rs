//! Finds the module of an address. `locate` runs in the signal handler and the allocator hook.
//!
//! Hazards: the loader's lock may be held by code that waits for an allocating thread, and a
//! library may be unloaded and another one put in its place. So modules that cannot be unloaded
//! are listed once, and all others are asked for anew, without a lock, each time they are met.

use std::cell::UnsafeCell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use object::NativeEndian;
use object::elf::FileHeader64;
use object::read::elf::{FileHeader, NoteIterator, ProgramHeader};
use once_cell::race::OnceBox;
use stackspy_process::PostponedForks;

use crate::RawFrame;

/// Bytes in a buffer of fixed size.
#[derive(Clone, Copy)]
struct InlineBytes<const N: usize>([u8; N], usize);

impl<const N: usize> InlineBytes<N> {
    fn new(bytes: &[u8]) -> Option<Self> {
        let mut buffer = [0; N];
        buffer.get_mut(..bytes.len())?.copy_from_slice(bytes);
        Some(Self(buffer, bytes.len()))
    }

    fn bytes(&self) -> &[u8] {
        &self.0[..self.1]
    }
}

/// What tells a module from others, wherever it is loaded. The identity outlives the module.
struct ModuleIdentity {
    is_ready: AtomicBool,
    path_and_build_id: UnsafeCell<(InlineBytes<512>, InlineBytes<32>)>,
}

// SAFETY: The cell is written once, by the thread that claimed its index, before `is_ready`.
unsafe impl Sync for ModuleIdentity {}

const MOST_MODULES: usize = 2048;
static CLAIMED: AtomicUsize = AtomicUsize::new(0);
static IDENTITIES: [ModuleIdentity; MOST_MODULES] = [const {
    ModuleIdentity {
        is_ready: AtomicBool::new(false),
        path_and_build_id: UnsafeCell::new((InlineBytes([0; 512], 0), InlineBytes([0; 32], 0))),
    }
}; MOST_MODULES];

/// The path and build id of a module. The path is empty for the executable.
pub(crate) fn identity(index: u16) -> Option<(&'static [u8], &'static [u8])> {
    let identity = IDENTITIES.get(usize::from(index))?;
    identity.is_ready.load(Ordering::Acquire).then(|| {
        // SAFETY: Nothing writes the cell once `is_ready` is set.
        let (path, build_id) = unsafe { &*identity.path_and_build_id.get() };
        (path.bytes(), build_id.bytes())
    })
}

/// The index of a module, which is added if it is new. Two threads may both add it, which costs a
/// slot and no more.
fn index_of(path: &[u8], build_id: &[u8]) -> Option<u16> {
    let mut known = 0..CLAIMED.load(Ordering::Relaxed).min(MOST_MODULES) as u16;
    known.find(|&index| identity(index) == Some((path, build_id))).or_else(|| {
        let entry = (InlineBytes::new(path)?, InlineBytes::new(build_id)?);
        let index = CLAIMED.fetch_add(1, Ordering::Relaxed);
        let identity = IDENTITIES.get(index)?;
        // SAFETY: The index was handed out once, and nobody reads before `is_ready`.
        unsafe { *identity.path_and_build_id.get() = entry };
        identity.is_ready.store(true, Ordering::Release);
        Some(index as u16)
    })
}

/// A module as it is loaded now.
#[derive(Clone, Debug)]
pub(crate) struct Module {
    pub(crate) index: u16,
    /// What the loader added to the addresses in the file.
    pub(crate) bias: usize,
    pub(crate) range: Range<usize>,
    /// The address of the index of the module's unwind tables; 0 if it has none.
    pub(crate) eh_frame_hdr: usize,
    pub(crate) is_permanent: bool,
}

impl Module {
    #[inline]
    pub(crate) fn frame(&self, address: usize) -> RawFrame {
        RawFrame::in_module(self.index, address.wrapping_sub(self.bias) as u64)
    }
}

/// glibc's `struct dl_find_object`, with room to spare.
#[repr(C)]
struct FoundObject {
    flags: u64,
    start: usize,
    end: usize,
    link_map: *const LinkMap,
    eh_frame_hdr: usize,
    reserved: [u64; 11],
}

/// The public start of `struct link_map`.
#[repr(C)]
struct LinkMap {
    bias: usize,
    name: *const c_char,
}

type FindObject = unsafe extern "C" fn(usize, *mut FoundObject) -> c_int;

struct Prepared {
    permanent: Vec<Module>,
    /// `_dl_find_object`, which glibc has from 2.35 on.
    find_object: Option<FindObject>,
}

static PREPARED: OnceBox<Prepared> = OnceBox::new();

/// Lists the modules that cannot be unloaded. Until this has run, no address is in a module.
pub(crate) fn prepare() {
    PREPARED.get_or_init(|| {
        // SAFETY: The name is a C string, and a symbol of that name has this type.
        let (loader, find_object) = unsafe {
            let symbol = libc::dlsym(libc::RTLD_DEFAULT, c"_dl_find_object".as_ptr());
            let find_object = std::mem::transmute::<*mut c_void, Option<FindObject>>(symbol);
            (libc::getauxval(libc::AT_BASE) as usize, find_object)
        };
        let loaded = loaded();
        // `dlopen` appends to the list, so all that precedes the loader came with the program.
        // Our own module stays too, as far as we can ever see.
        let last_at_start = loaded.iter().position(|module| module.range.contains(&loader));
        let periods = |&(at, module): &(usize, &Module)| {
            at <= last_at_start.unwrap_or(0) || module.range.contains(&own_address())
        };
        let permanent = loaded.iter().enumerate().filter(periods);
        let permanent =
            permanent.map(|(_, m)| Module { is_permanent: true, ..m.clone() }).collect();
        Box::new(Prepared { permanent, find_object })
    });
}

/// An address in the module that stackspy is linked into.
pub(crate) fn own_address() -> usize {
    (prepare as fn() as *const ()).addr()
}

/// The module that holds `address`, which must be of code that is on this thread's stack, or be
/// [held in place](hold_in_place).
#[inline]
pub(crate) fn locate(address: usize) -> Option<Module> {
    let prepared = PREPARED.get()?;
    match prepared.permanent.iter().find(|module| module.range.contains(&address)) {
        Some(module) => Some(module.clone()),
        None => locate_unloadable(prepared.find_object?, address),
    }
}

/// Runs `read` while the module of any address, if it has one, cannot be unloaded. This may take
/// the loader's lock, so only our own threads may call it. `None` if the address is in no module.
pub(crate) fn hold_in_place<T>(address: usize, read: impl FnOnce() -> T) -> Option<T> {
    unsafe extern "C" fn run(_: *mut libc::dl_phdr_info, _: usize, work: *mut c_void) -> c_int {
        // SAFETY: `work` is the closure below.
        unsafe { (*work.cast::<&mut dyn FnMut()>())() };
        1
    }
    let prepared = PREPARED.get()?;
    if prepared.permanent.iter().any(|module| module.range.contains(&address)) {
        return Some(read());
    }
    // SAFETY: All zeros is a valid `FoundObject`, and nothing that it points to is read.
    if unsafe { prepared.find_object?(address, &mut std::mem::zeroed()) } != 0 {
        return None;
    }
    let (mut read, mut result) = (Some(read), None);
    let mut work: &mut dyn FnMut() = &mut || {
        // A panic must not unwind through the loader.
        result = read.take().and_then(|read| catch_unwind(AssertUnwindSafe(read)).ok());
    };
    // A child would find the loader's lock held for good.
    let _postponed = PostponedForks::new();
    // SAFETY: The callback matches its pointer. glibc unmaps only under the lock that this takes.
    unsafe { libc::dl_iterate_phdr(Some(run), (&raw mut work).cast()) };
    result
}

/// The frame for an address, as a capture has it.
///
/// # Safety
/// The address must be of code that is on this thread's stack.
pub unsafe fn frame_on_stack(address: usize) -> RawFrame {
    frame(address)
}

/// The frame for an address on this thread's stack, in its module if that is known.
#[inline]
pub(crate) fn frame(address: usize) -> RawFrame {
    // Nearly all frames are the executable's, which comes first.
    match PREPARED.get().and_then(|prepared| prepared.permanent.first()) {
        Some(program) if program.range.contains(&address) => program.frame(address),
        _ => frame_in_library(address),
    }
}

#[inline(never)]
fn frame_in_library(address: usize) -> RawFrame {
    locate(address).map_or(RawFrame::absolute(address), |module| module.frame(address))
}

#[cold]
fn locate_unloadable(find_object: FindObject, address: usize) -> Option<Module> {
    // SAFETY: All zeros is a valid `FoundObject`, and the call is async-signal-safe. The module
    // has code on our stack, so it stays loaded, with its link map and its first page.
    let (found, bias, path, first_page) = unsafe {
        let mut found: FoundObject = std::mem::zeroed();
        if find_object(address, &mut found) != 0 {
            return None;
        }
        let LinkMap { bias, name } = *found.link_map;
        let first_page = std::slice::from_raw_parts(found.start as *const u8, 4096);
        (found, bias, CStr::from_ptr(name).to_bytes(), first_page)
    };
    let header = FileHeader64::<NativeEndian>::parse(first_page).ok()?;
    let segments = header.program_headers(NativeEndian, first_page).ok()?;
    let mut notes = segments.iter().filter_map(|s| s.notes(NativeEndian, first_page).ok()?);
    let index = index_of(path, notes.find_map(build_id_in).unwrap_or_default())?;
    let FoundObject { start, end, eh_frame_hdr, .. } = found;
    Some(Module { index, bias, range: start..end, eh_frame_hdr, is_permanent: false })
}

fn build_id_in<'a>(mut notes: NoteIterator<'a, FileHeader64<NativeEndian>>) -> Option<&'a [u8]> {
    std::iter::from_fn(|| notes.next().ok()?)
        .find(|note| {
            note.name() == object::elf::ELF_NOTE_GNU
                && note.n_type(NativeEndian) == object::elf::NT_GNU_BUILD_ID
        })
        .map(|note| note.desc())
}

/// All modules that are loaded now. Takes the loader's lock.
pub(crate) fn loaded() -> Vec<Module> {
    unsafe extern "C" fn add(info: *mut libc::dl_phdr_info, _: usize, all: *mut c_void) -> c_int {
        // SAFETY: The loader passes a valid description, and `all` is the vector below.
        unsafe { (*all.cast::<Vec<Module>>()).extend(describe(&*info)) };
        0
    }
    let mut all: Vec<Module> = Vec::new();
    // SAFETY: The callback matches the pointer that it is given.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut all).cast()) };
    all
}

/// # Safety
/// `info` must describe a module that stays loaded during the call.
unsafe fn describe(info: &libc::dl_phdr_info) -> Option<Module> {
    let bias = info.dlpi_addr as usize;
    // SAFETY: The loader's description is valid.
    let (segments, path) = unsafe {
        let name = if info.dlpi_name.is_null() { c"" } else { CStr::from_ptr(info.dlpi_name) };
        (std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()), name.to_bytes())
    };
    let of_type = |kind| segments.iter().filter(move |segment| segment.p_type == kind);
    let start = |segment: &libc::Elf64_Phdr| bias.wrapping_add(segment.p_vaddr as usize);
    let end = of_type(libc::PT_LOAD).map(|segment| start(segment) + segment.p_memsz as usize);
    let build_id = of_type(libc::PT_NOTE).find_map(|segment| {
        // SAFETY: Note segments lie within loaded ones.
        let bytes = unsafe {
            std::slice::from_raw_parts(start(segment) as *const u8, segment.p_memsz as usize)
        };
        build_id_in(NoteIterator::new(NativeEndian, segment.p_align, bytes).ok()?)
    });
    Some(Module {
        index: index_of(path, build_id.unwrap_or_default())?,
        bias,
        range: of_type(libc::PT_LOAD).map(start).min()?..end.max()?,
        eh_frame_hdr: of_type(libc::PT_GNU_EH_FRAME).next().map_or(0, start),
        is_permanent: false,
    })
}

/// The module with this index, if it stays loaded.
pub(crate) fn permanent(index: u16) -> Option<Module> {
    PREPARED.get()?.permanent.iter().find(|module| module.index == index).cloned()
}

/// Whether an address that [`locate`] does not find is in no module at all.
pub(crate) fn knows_all() -> bool {
    PREPARED.get().is_some_and(|prepared| prepared.find_object.is_some())
}
