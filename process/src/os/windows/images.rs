//! The modules that the loader has mapped, and their headers.
#![expect(improper_ctypes_definitions, reason = "the loader only passes a listener on")]

use std::ffi::{CStr, OsString, c_void};
use std::ops::Range;
use std::os::windows::ffi::OsStringExt;
use std::panic::catch_unwind;
use std::path::PathBuf;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use windows_sys::Win32::Foundation::{NTSTATUS, UNICODE_STRING};
#[cfg(target_pointer_width = "32")]
use windows_sys::Win32::System::Diagnostics::Debug::IMAGE_NT_HEADERS32 as Headers;
#[cfg(target_pointer_width = "64")]
use windows_sys::Win32::System::Diagnostics::Debug::IMAGE_NT_HEADERS64 as Headers;
use windows_sys::Win32::System::Diagnostics::Debug::{
    IMAGE_DIRECTORY_ENTRY, IMAGE_DIRECTORY_ENTRY_EXCEPTION, IMAGE_DIRECTORY_ENTRY_EXPORT,
    IMAGE_DIRECTORY_ENTRY_IAT, IMAGE_FILE_DLL, IMAGE_SCN_MEM_EXECUTE, IMAGE_SECTION_HEADER,
};
use windows_sys::Win32::System::LibraryLoader::{
    GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, GET_MODULE_HANDLE_EX_FLAG_PIN, GetModuleHandleExW,
};
use windows_sys::Win32::System::SystemServices::{IMAGE_DOS_HEADER, IMAGE_EXPORT_DIRECTORY};
use windows_sys::Win32::System::WindowsProgramming::LDR_DATA_TABLE_ENTRY;

use super::functions::function;
use super::last_error::KeepErrno;
use crate::gate;

/// What a module's headers say. Its parts are given as offsets from its start.
#[derive(Clone, Debug)]
pub struct Image {
    /// The module's addresses.
    pub range: Range<usize>,
    /// The linker's time stamp, which tells builds apart.
    pub stamp: u32,
    /// The first section of instructions.
    pub code: Range<usize>,
    /// The table that has each function's unwind information.
    pub function_table: Range<usize>,
    exports: Range<usize>,
    imports: Range<usize>,
    is_library: bool,
}

impl Image {
    /// # Safety
    /// The loader must have mapped a module at `start`, and so have checked its headers.
    unsafe fn at(start: usize) -> Self {
        // SAFETY: The caller vouches for the headers.
        let (at, headers) = unsafe {
            let at = start + read::<IMAGE_DOS_HEADER>(start).e_lfanew as usize;
            (at, read::<Headers>(at))
        };
        let (file, optional) = (headers.FileHeader, headers.OptionalHeader);
        let part = |start: u32, bytes: u32| start as usize..start as usize + bytes as usize;
        let directory = |entry: IMAGE_DIRECTORY_ENTRY| {
            let found = optional.DataDirectory[usize::from(entry)];
            let exists = u32::from(entry) < optional.NumberOfRvaAndSizes;
            if exists { part(found.VirtualAddress, found.Size) } else { 0..0 }
        };
        let sections = at
            + std::mem::offset_of!(Headers, OptionalHeader)
            + usize::from(file.SizeOfOptionalHeader);
        // SAFETY: The table of sections follows the headers, and any `u32` is a size.
        let code = (0..usize::from(file.NumberOfSections)).find_map(|index| unsafe {
            let section: IMAGE_SECTION_HEADER =
                read(sections + index * size_of::<IMAGE_SECTION_HEADER>());
            let is_code = section.Characteristics & IMAGE_SCN_MEM_EXECUTE != 0;
            is_code.then(|| part(section.VirtualAddress, section.Misc.VirtualSize))
        });
        Self {
            range: start..start + optional.SizeOfImage as usize,
            stamp: file.TimeDateStamp,
            code: code.unwrap_or_default(),
            function_table: directory(IMAGE_DIRECTORY_ENTRY_EXCEPTION),
            exports: directory(IMAGE_DIRECTORY_ENTRY_EXPORT),
            imports: directory(IMAGE_DIRECTORY_ENTRY_IAT),
            is_library: file.Characteristics & IMAGE_FILE_DLL != 0,
        }
    }

    /// The module that stackspy is linked into.
    fn own() -> Self {
        unsafe extern "C" {
            /// The linker puts this symbol at the start of the module.
            static __ImageBase: u8;
        }
        // SAFETY: This module is mapped.
        unsafe { Self::at((&raw const __ImageBase).expose_provenance()) }
    }

    /// The module in memory. Read only its code and its tables, which nothing writes to.
    ///
    /// # Safety
    /// The module must stay mapped while the result is used.
    pub unsafe fn bytes(&self) -> &[u8] {
        let start = ptr::with_exposed_provenance(self.range.start);
        // SAFETY: The caller vouches for the module.
        unsafe { std::slice::from_raw_parts(start, self.range.len()) }
    }

    /// Whether the module stays for as long as ours: it is ours or the program, or ours imports from it.
    pub fn stays_loaded(&self) -> bool {
        let imported = own_imports().iter().map(|slot| slot.load(Relaxed));
        let mut needed = imported.chain([Self::own().range.start]);
        !self.is_library || needed.any(|address| self.range.contains(&address))
    }

    /// The offset and the name of the last export that starts at or before an offset.
    ///
    /// # Safety
    /// The module must stay mapped meanwhile.
    pub unsafe fn export_before(&self, offset: u32) -> Option<(u32, String)> {
        // SAFETY: The caller vouches for the module.
        let bytes = unsafe { self.bytes() };
        let directory =
            bytes.get(self.exports.clone())?.get(..size_of::<IMAGE_EXPORT_DIRECTORY>())?;
        // SAFETY: The bytes are as many as the directory's, which has only numbers.
        let directory: IMAGE_EXPORT_DIRECTORY = unsafe { read(directory.as_ptr().addr()) };
        let entry =
            |table: u32, index: usize, size: usize| bytes.get(table as usize + index * size..);
        let offset_in =
            |table, index| Some(u32::from_le_bytes(*entry(table, index, 4)?.first_chunk()?));
        let export = |index: usize| {
            let ordinal = entry(directory.AddressOfNameOrdinals, index, 2)?.first_chunk()?;
            let start =
                offset_in(directory.AddressOfFunctions, u16::from_le_bytes(*ordinal).into())?;
            (start <= offset).then_some((start, index))
        };
        // Of the names of one function, the first in the alphabet is kept: `NtClose`, not `ZwClose`.
        let exports = (0..directory.NumberOfNames as usize).rev().filter_map(export);
        let (start, index) = exports.max_by_key(|&(start, _)| start)?;
        let name = bytes.get(offset_in(directory.AddressOfNames, index)? as usize..)?;
        Some((start, CStr::from_bytes_until_nul(name).ok()?.to_string_lossy().into_owned()))
    }
}

/// # Safety
/// The bytes at the address must be readable, and a `T`.
unsafe fn read<T>(address: usize) -> T {
    // SAFETY: The caller vouches for the bytes.
    unsafe { ptr::with_exposed_provenance::<T>(address).read_unaligned() }
}

/// Whether stackspy is linked into a library, and not into the program.
pub(crate) fn is_in_library() -> bool {
    Image::own().is_library
}

/// Keeps the library that we are linked into from being unloaded. Call it in ordinary code, before
/// leaving a callback or a thread behind.
pub fn stay_loaded() {
    static STAYS: AtomicBool = AtomicBool::new(false);
    if !STAYS.load(Relaxed) && is_in_library() {
        let _errno = KeepErrno::now();
        let flags = GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN;
        // SAFETY: With these flags, the name is any address in the module.
        unsafe { GetModuleHandleExW(flags, STAYS.as_ptr().cast(), &mut ptr::null_mut()) };
    }
    STAYS.store(true, Relaxed);
}

/// The import address table of our own module.
pub(super) fn own_imports() -> &'static [AtomicUsize] {
    let Image { range, imports, .. } = Image::own();
    let start = ptr::with_exposed_provenance(range.start + imports.start);
    // SAFETY: The table is aligned, and stays mapped with our code.
    unsafe { std::slice::from_raw_parts(start, imports.len() / size_of::<usize>()) }
}

/// A change among the modules.
pub enum ImageEvent {
    /// A module has been mapped from this file.
    Loaded(Image, PathBuf),
    /// A module will be unmapped once the listener has returned.
    Unloading {
        /// The module's first address.
        start: usize,
    },
}

type Listener = fn(ImageEvent);

/// The start of `LDR_DLL_NOTIFICATION_DATA`, which is the same for both reasons.
#[repr(C)]
struct Notification {
    flags: u32,
    path: *const UNICODE_STRING,
    file_name: *const UNICODE_STRING,
    start: usize,
}

type OnChange = unsafe extern "system" fn(reason: u32, &Notification, Listener);
type OnListed = unsafe extern "system" fn(&LDR_DATA_TABLE_ENTRY, Listener, stop: *mut u8);

/// Tells a listener of each module that is loaded, now and from now on, and of each that goes. It may
/// be told of a module twice. It runs under the loader's lock. Says whether the loader has agreed.
pub fn watch(listener: Listener) -> bool {
    type Register =
        unsafe extern "system" fn(u32, OnChange, Listener, &mut *mut c_void) -> NTSTATUS;
    type List = unsafe extern "system" fn(usize, OnListed, Listener) -> NTSTATUS;
    const LOADED: u32 = 1;

    unsafe extern "system" fn on_change(reason: u32, module: &Notification, listener: Listener) {
        if reason == LOADED {
            // SAFETY: The loader passes a module that it has mapped, with its path.
            tell(listener, || unsafe { loaded(module.start, &*module.path) });
        } else if !is_process_ending() {
            tell(listener, || ImageEvent::Unloading { start: module.start });
        }
    }

    unsafe extern "system" fn on_listed(module: &LDR_DATA_TABLE_ENTRY, to: Listener, _: *mut u8) {
        // SAFETY: The loader passes a module that it has mapped, with its path.
        tell(to, || unsafe { loaded(module.DllBase.expose_provenance(), &module.FullDllName) });
    }

    stay_loaded();
    let _errno = KeepErrno::now();
    // SAFETY: These are the types of both functions, and the callbacks stay loaded.
    unsafe {
        let register = function::<Register>(c"ntdll.dll", c"LdrRegisterDllNotification");
        let list = function::<List>(c"ntdll.dll", c"LdrEnumerateLoadedModules");
        register.zip(list).is_some_and(|(register, list)| {
            register(0, on_change, listener, &mut ptr::null_mut()) >= 0
                && list(0, on_listed, listener) >= 0
        })
    }
}

fn tell(listener: Listener, event: impl FnOnce() -> ImageEvent + std::panic::UnwindSafe) {
    let (_errno, _own_work) = (KeepErrno::now(), gate::own_work());
    drop(catch_unwind(|| listener(event())));
}

/// # Safety
/// A module must be mapped at `start`, and `path` be valid.
unsafe fn loaded(start: usize, path: &UNICODE_STRING) -> ImageEvent {
    // SAFETY: The caller vouches for both.
    unsafe {
        let path = std::slice::from_raw_parts(path.Buffer, usize::from(path.Length) / 2);
        ImageEvent::Loaded(Image::at(start), OsString::from_wide(path).into())
    }
}

/// Whether `ExitProcess` has killed the other threads, with whatever locks they held. No module is
/// unmapped after that.
fn is_process_ending() -> bool {
    // SAFETY: This is the function's type.
    let ask = unsafe {
        function::<extern "system" fn() -> u8>(c"ntdll.dll", c"RtlDllShutdownInProgress")
    };
    ask.is_some_and(|ask| ask() != 0)
}
