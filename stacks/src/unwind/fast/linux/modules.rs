//! Finds the module of an address. `locate` runs in the signal handler and the allocator hook.
//!
//! Hazards: the loader's lock may be held by code that waits for an allocating thread, and a
//! library may be unloaded and another one put in its place. So modules that cannot be unloaded
//! are listed once, and all others are asked for anew, without a lock, each time they are met.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ops::{ControlFlow, Range};
use std::sync::OnceLock;

use object::NativeEndian;
use object::elf::FileHeader64;
use object::read::elf::{FileHeader, NoteIterator, ProgramHeader};
use once_cell::race::OnceBox;
use stackspy_model::Segment;
use stackspy_process::os::{self, LoadedModule, LoadedSegment};
use stackspy_process::preloaded::is_preloaded;

use super::identities::{self, Identity};
use crate::RawFrame;

/// A module as it is loaded now.
#[derive(Clone, Debug)]
pub(crate) struct Module {
    pub(crate) index: u16,
    /// What the loader added to the addresses in the file.
    pub(crate) bias: usize,
    pub(crate) range: Range<usize>,
    /// The module's instructions; empty if they are not known.
    #[allow(dead_code, reason = "only musl's code is read")]
    pub(crate) code: Range<usize>,
    /// The address of the index of the module's unwind tables; 0 if it has none.
    pub(crate) eh_frame_hdr: usize,
    pub(crate) is_permanent: bool,
}

impl Module {
    const NONE: Self =
        Self { index: 0, bias: 0, range: 0..0, code: 0..0, eh_frame_hdr: 0, is_permanent: false };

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

stackspy_process::if_static_musl!({
    const CAN_LOAD: bool = false;
} else {
    /// Whether the program can load libraries while it runs.
    const CAN_LOAD: bool = true;
});

/// Further modules that came with the program are taken for such as may be unloaded.
const MOST_PERMANENT: usize = 128;

/// The modules that cannot be unloaded, in the loader's order.
struct Permanent {
    modules: [Module; MOST_PERMANENT],
    count: usize,
}

static PERMANENT: OnceLock<Permanent> = OnceLock::new();

/// Lists the modules that cannot be unloaded. Call it before `main`, since a child that is forked
/// later may find the loader's lock held for good. It allocates nothing.
pub(crate) fn list_permanent() -> &'static [Module] {
    let list = || {
        let mut listed = Permanent { modules: [Module::NONE; MOST_PERMANENT], count: 0 };
        // SAFETY: Reads a value that the kernel gave the process at its start.
        let loader = unsafe { libc::getauxval(libc::AT_BASE) } as usize;
        // `dlopen` appends to the list, so all that precedes the loader came with the program.
        let mut came_with_program = true;
        os::visit_modules_at_start(&mut |module| {
            // Our own module stays too, as far as we can ever see. The last place is kept for it.
            let has_place = came_with_program && listed.count + 1 < MOST_PERMANENT;
            if let Some(found) =
                describe(module).filter(|_| has_place || module.contains(own_address()))
            {
                listed.modules[listed.count] = Module { is_permanent: true, ..found };
                listed.count += 1;
            }
            // The preloaded library starts before any code that could have called `dlopen`.
            came_with_program &=
                is_preloaded() || !CAN_LOAD || (loader != 0 && !module.contains(loader));
            ControlFlow::Continue(())
        });
        listed
    };
    let Permanent { modules, count } = PERMANENT.get_or_init(list);
    &modules[..*count]
}

struct Prepared {
    permanent: &'static [Module],
    /// `_dl_find_object`, which glibc has from 2.35 on.
    find_object: Option<FindObject>,
}

static PREPARED: OnceBox<Prepared> = OnceBox::new();

/// Until this has run, no address is in a module.
pub(crate) fn prepare() {
    PREPARED.get_or_init(|| {
        // SAFETY: The name is a C string, and a symbol of that name has this type.
        let find_object = unsafe {
            let symbol = libc::dlsym(libc::RTLD_DEFAULT, c"_dl_find_object".as_ptr());
            std::mem::transmute::<*mut c_void, Option<FindObject>>(symbol)
        };
        Box::new(Prepared { permanent: list_permanent(), find_object })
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
/// the loader's lock, so only our own threads may call it. `None` if the address is in no module,
/// and in a forked child if that module may be unloaded.
pub(crate) fn hold_in_place<T>(address: usize, read: impl FnOnce() -> T) -> Option<T> {
    let prepared = PREPARED.get()?;
    if prepared.permanent.iter().any(|module| module.range.contains(&address)) {
        return Some(read());
    }
    // SAFETY: All zeros is a valid `FoundObject`, and nothing that it points to is read.
    if unsafe { prepared.find_object?(address, &mut std::mem::zeroed()) } != 0 {
        return None;
    }
    let (mut read, mut result) = (Some(read), None);
    // glibc unmaps only under the lock that a visit holds.
    os::visit_modules(&mut |_| {
        result = read.take().map(|read| read());
        ControlFlow::Break(())
    });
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
    let build_id = notes.find_map(build_id_in).unwrap_or_default();
    // SAFETY: The module stays loaded, as above.
    let index = unsafe { index_of(path, build_id, first_page, bias) }?;
    let FoundObject { start, end, eh_frame_hdr, .. } = found;
    Some(Module { index, bias, range: start..end, code: 0..0, eh_frame_hdr, is_permanent: false })
}

/// The index of a module, given its first page.
///
/// # Safety
/// The module must stay loaded, with this bias.
unsafe fn index_of(path: &[u8], build_id: &[u8], first_page: &[u8], bias: usize) -> Option<u16> {
    // SAFETY: Only parts of the module's readable segments are asked for.
    let read = |part: Segment| unsafe {
        let start = bias.wrapping_add(part.address as usize) as *const u8;
        Some(std::slice::from_raw_parts(start, part.bytes as usize))
    };
    let checksum = build_id.is_empty().then(|| identities::checksum(first_page, read)).flatten();
    identities::index_of(Identity { path, build_id, checksum }, first_page.as_ptr().addr())
}

fn build_id_in<'a>(mut notes: NoteIterator<'a, FileHeader64<NativeEndian>>) -> Option<&'a [u8]> {
    std::iter::from_fn(|| notes.next().ok()?)
        .find(|note| {
            note.name() == object::elf::ELF_NOTE_GNU
                && note.n_type(NativeEndian) == object::elf::NT_GNU_BUILD_ID
        })
        .map(|note| note.desc())
}

/// All modules that are loaded now. A forked child learns only of those that cannot be unloaded.
pub(crate) fn loaded() -> Vec<Module> {
    let mut all = list_permanent().to_vec();
    os::visit_modules(&mut |module| {
        all.extend(describe(module));
        ControlFlow::Continue(())
    });
    all
}

fn describe(module: LoadedModule) -> Option<Module> {
    let build_id = module.segments(libc::PT_NOTE).find_map(
        |LoadedSegment { addresses, alignment, .. }| {
            // SAFETY: Note segments lie within loaded ones.
            let bytes = unsafe {
                std::slice::from_raw_parts(addresses.start as *const u8, addresses.len())
            };
            build_id_in(NoteIterator::new(NativeEndian, alignment as u64, bytes).ok()?)
        },
    );
    let mapped = || module.segments(libc::PT_LOAD).map(|segment| segment.addresses);
    let range = mapped().map(|it| it.start).min()?..mapped().map(|it| it.end).max()?;
    let first = module.segments(libc::PT_LOAD).next()?;
    let head_bytes = if first.is_readable { first.addresses.len().min(4096) } else { 0 };
    // SAFETY: The bytes lie in a readable segment, and the module stays loaded while it is lent.
    let index = unsafe {
        let first_page = std::slice::from_raw_parts(first.addresses.start as *const u8, head_bytes);
        index_of(module.path, build_id.unwrap_or_default(), first_page, module.bias)?
    };
    Some(Module {
        index,
        bias: module.bias,
        range,
        code: module
            .segments(libc::PT_LOAD)
            .find(|segment| segment.is_executable && segment.is_readable)
            .map_or(0..0, |segment| segment.addresses),
        eh_frame_hdr: module
            .segments(libc::PT_GNU_EH_FRAME)
            .next()
            .map_or(0, |it| it.addresses.start),
        is_permanent: false,
    })
}

/// The mangled name of the exported function at each of the sorted offsets, if the module is still loaded.
pub(crate) fn exported_names(index: u16, offsets: &[u64]) -> Vec<Option<String>> {
    let mut names = vec![None; offsets.len()];
    os::visit_modules(&mut |module| {
        if describe(module).is_none_or(|found| found.index != index) {
            return ControlFlow::Continue(());
        }
        for os::Export { name, symbol } in module.exports() {
            let [first, end] = [symbol.st_value, symbol.st_value + symbol.st_size]
                .map(|bound| offsets.partition_point(|&offset| offset < bound));
            names[first..end].fill_with(|| Some(name.to_string_lossy().into_owned()));
        }
        ControlFlow::Break(())
    });
    names
}

/// The module with this index, if it stays loaded.
pub(crate) fn permanent(index: u16) -> Option<Module> {
    PREPARED.get()?.permanent.iter().find(|module| module.index == index).cloned()
}

/// Whether an address that [`locate`] does not find is in no module at all.
pub(crate) fn knows_all() -> bool {
    PREPARED.get().is_some_and(|prepared| !CAN_LOAD || prepared.find_object.is_some())
}
