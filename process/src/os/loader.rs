//! The modules that the loader has mapped, on Linux.

use std::ffi::{CStr, c_int, c_void};
use std::ops::{ControlFlow, Range};
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::{PostponedForks, is_forked_child};

#[cfg(target_pointer_width = "64")]
type ProgramHeader = libc::Elf64_Phdr;
#[cfg(target_pointer_width = "32")]
type ProgramHeader = libc::Elf32_Phdr;

/// A module that stays loaded for the lifetime.
#[derive(Clone, Copy)]
pub struct LoadedModule<'a> {
    /// The path that the loader was given; empty for the program.
    pub path: &'a [u8],
    /// What the loader added to the addresses in the file.
    pub bias: usize,
    /// Where the calling thread has the module's thread-locals; 0 if it has none yet.
    pub thread_locals: usize,
    headers: &'a [ProgramHeader],
}

/// One of a module's segments.
pub struct LoadedSegment {
    /// Where the segment lies in memory.
    pub addresses: Range<usize>,
    /// The alignment that the segment states.
    pub alignment: usize,
    /// Whether the segment can be read.
    pub is_readable: bool,
    /// Whether the segment can be written to.
    pub is_writable: bool,
    /// Whether the segment can be run.
    pub is_executable: bool,
}

impl LoadedModule<'_> {
    /// The segments of one type, such as `PT_LOAD`.
    pub fn segments(&self, kind: u32) -> impl Iterator<Item = LoadedSegment> {
        let of_kind = self.headers.iter().filter(move |header| header.p_type == kind);
        of_kind.map(|header| {
            let start = self.bias.wrapping_add(header.p_vaddr as usize);
            LoadedSegment {
                addresses: start..start + header.p_memsz as usize,
                alignment: header.p_align as usize,
                is_readable: header.p_flags & libc::PF_R != 0,
                is_writable: header.p_flags & libc::PF_W != 0,
                is_executable: header.p_flags & libc::PF_X != 0,
            }
        })
    }

    /// Whether an address lies in the module.
    pub fn contains(&self, address: usize) -> bool {
        self.segments(libc::PT_LOAD).any(|segment| segment.addresses.contains(&address))
    }
}

type Visitor<'a> = &'a mut dyn FnMut(LoadedModule) -> ControlFlow<()>;

/// Lends each module to `visit`, the program first, under the loader's lock.
///
/// A fork leaves that lock held for good if any other thread had it. So forks wait meanwhile, and
/// in a forked child no module is visited.
pub fn visit_modules(visit: Visitor) {
    if !is_forked_child() {
        let _postponed = PostponedForks::new();
        visit_modules_at_start(visit);
    }
}

/// Like [`visit_modules`], for a constructor. It allocates nothing, and leaves no fork handler.
pub fn visit_modules_at_start(mut visit: Visitor) {
    unsafe extern "C" fn lend(info: *mut libc::dl_phdr_info, _: usize, data: *mut c_void) -> c_int {
        // SAFETY: The loader describes one module for the length of this call, with a name that is
        // null or a C string. `data` is the visitor below.
        let (module, visit) = unsafe {
            let info = &*info;
            // musl gives the program a name, such as `/proc/self/exe`.
            let is_program = cfg!(target_env = "musl")
                && info.dlpi_phdr.addr() == super::auxiliary(libc::AT_PHDR);
            let has_name = !is_program && !info.dlpi_name.is_null();
            let name = if has_name { CStr::from_ptr(info.dlpi_name) } else { c"" };
            let headers = std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
            let (bias, thread_locals) = (info.dlpi_addr as usize, info.dlpi_tls_data.addr());
            let module = LoadedModule { path: name.to_bytes(), bias, thread_locals, headers };
            (module, &mut *data.cast::<Visitor>())
        };
        // A panic must not unwind through the loader.
        let goes_on = catch_unwind(AssertUnwindSafe(|| visit(module).is_continue()));
        c_int::from(!goes_on.unwrap_or(false))
    }
    // SAFETY: The callback matches the pointer that it is given.
    let has_stopped = unsafe { libc::dl_iterate_phdr(Some(lend), (&raw mut visit).cast()) } != 0;
    if let Some(module) = unlisted_vdso().filter(|_| !has_stopped) {
        let _ = visit(module);
    }
}

crate::if_static_musl!({
    /// The kernel's own module, which the C library does not list.
    fn unlisted_vdso() -> Option<LoadedModule<'static>> {
        #[cfg(target_pointer_width = "64")]
        type FileHeader = libc::Elf64_Ehdr;
        #[cfg(target_pointer_width = "32")]
        type FileHeader = libc::Elf32_Ehdr;
        let start = super::auxiliary(libc::AT_SYSINFO_EHDR);
        // SAFETY: The kernel has mapped a whole file there for good, if the address is not 0.
        let headers = unsafe {
            let file = (start as *const FileHeader).as_ref()?;
            let first = (start + file.e_phoff as usize) as *const ProgramHeader;
            std::slice::from_raw_parts(first, file.e_phnum.into())
        };
        let first = headers.iter().find(|header| header.p_type == libc::PT_LOAD)?;
        let bias = start.wrapping_sub(first.p_vaddr as usize);
        Some(LoadedModule { path: b"linux-vdso.so.1", bias, thread_locals: 0, headers })
    }
} else {
    fn unlisted_vdso() -> Option<LoadedModule<'static>> {
        None
    }
});
