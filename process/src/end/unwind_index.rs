//! Tells which code has unwind tables, by the index that linkers make of them. Runs in the signal handler.

/// The version of the index, and the encodings of its fields that every linker uses.
const USUAL_HEAD: [u8; 4] = [1, 0x1b, 0x03, 0x3b];

/// Whether the tables have the code at an address. False if their index is unusual.
///
/// # Safety
/// `index` must be the address of the `.eh_frame_hdr` of a module that stays loaded.
pub(super) unsafe fn has(index: usize, address: usize) -> bool {
    // SAFETY: The index is aligned, and has as many pairs as its third word says. Each is the distance to
    // a function and to its entry, whose fourth word is the function's size.
    unsafe {
        let words = index as *const u32;
        if words.read().to_ne_bytes() != USUAL_HEAD {
            return false;
        }
        let pairs: &[[i32; 2]] =
            std::slice::from_raw_parts(words.add(3).cast(), words.add(2).read() as usize);
        let at = |distance: i32| index.wrapping_add_signed(distance as isize);
        let before = &pairs[..pairs.partition_point(|&[function, _]| at(function) <= address)];
        before.last().is_some_and(|&[function, entry]| {
            address - at(function) < (at(entry) as *const u32).add(3).read_unaligned() as usize
        })
    }
}
