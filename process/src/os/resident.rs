//! How much of the process is in memory, as Linux tells it.

use std::fs::File;
use std::io::Read;
use std::ops::Range;

use super::mappings::{PageMap, page_bytes};

/// The fields of `/proc/self/statm`.
#[derive(Clone, Copy)]
pub(super) enum Size {
    AddressSpace = 0,
    Resident = 1,
    ResidentFiles = 2,
    Writable = 5,
}

/// Some sizes at one moment, in bytes. It allocates nothing, since it tells whether there is memory
/// left.
fn sizes<const N: usize>(fields: [Size; N]) -> Option<[u64; N]> {
    let mut statm = [0; 256];
    // Once the main thread has ended, `/proc/self` tells of no memory.
    let length = File::open("/proc/thread-self/statm").ok()?.read(&mut statm).ok()?;
    let (pages, mut sizes) = (str::from_utf8(&statm[..length]).ok()?.split(' '), [0; N]);
    for (size, field) in sizes.iter_mut().zip(fields) {
        *size = pages.clone().nth(field as usize)?.parse::<u64>().ok()? * page_bytes() as u64;
    }
    Some(sizes)
}

pub(super) fn size(field: Size) -> Option<u64> {
    sizes([field]).map(|[size]| size)
}

/// The resident bytes that are no pages of mapped files.
pub fn resident_private_bytes() -> Option<u64> {
    sizes([Size::Resident, Size::ResidentFiles]).map(|[all, files]| all.saturating_sub(files))
}

/// The resident bytes now.
pub fn resident_bytes() -> Option<u64> {
    size(Size::Resident)
}

/// The resident bytes that are pages of mapped files.
pub fn resident_file_bytes() -> Option<u64> {
    size(Size::ResidentFiles)
}

/// How many bytes of these anonymous mappings are resident. The ranges must be whole pages.
pub fn resident_bytes_in(mappings: &[Range<usize>]) -> Option<u64> {
    let mut pages = PageMap::open()?;
    mappings.iter().map(|mapping| pages.exclusive_bytes(mapping.clone())).sum()
}

/// The most bytes that have been resident, less those that are mapped files or shared now.
pub fn peak_private_bytes() -> Option<u64> {
    let status = std::fs::read("/proc/self/status").ok()?;
    let status = String::from_utf8_lossy(&status);
    let bytes = |field: &str| {
        let value = status.lines().find_map(|line| line.strip_prefix(field))?;
        Some(value.trim().strip_suffix(" kB")?.parse::<u64>().ok()? << 10)
    };
    Some(bytes("VmHWM:")?.saturating_sub(bytes("RssFile:")? + bytes("RssShmem:")?))
}
