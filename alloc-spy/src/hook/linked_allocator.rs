//! Stands between an executable and an allocator that is linked into it. Runs in the allocator hook.
//!
//! On x86-64, Rust calls C through slots of the global offset table, even within one module. Each slot
//! of the allocator's is given a function of ours, which records the call and passes it on.

use std::ops::ControlFlow;
use std::sync::OnceLock;

use stackspy_process::os;
use stackspy_run::handover::{MOST_SLOTS, Signature, Size, Slot};

use super::unsized_calls::{self, Block};
use crate::live::stale_pointers;

/// No function of an allocator's has more arguments, and each argument is a word.
type Function = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize) -> Block;

static ORIGINALS: [OnceLock<(Function, Signature)>; MOST_SLOTS] =
    [const { OnceLock::new() }; MOST_SLOTS];

/// # Safety
/// Each slot must be a word of the executable that holds the address of a function with its signature.
pub(crate) unsafe fn redirect(slots: &[Slot]) {
    macro_rules! replacements {
        ($($index:literal)*) => { [$(replacement::<$index> as Function),*] };
    }
    let replacements: [_; MOST_SLOTS] = replacements!(
        0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31
    );
    os::visit_modules(&mut |program| {
        for ((slot, original), replacement) in slots.iter().zip(&ORIGINALS).zip(replacements) {
            let address = program.bias + slot.offset as usize;
            // SAFETY: The caller vouches for the slot, and the replacement passes on every argument.
            unsafe {
                original.get_or_init(|| (*(address as *const Function), slot.signature));
                program.overwrite(address, replacement as usize);
            }
        }
        ControlFlow::Break(())
    });
}

unsafe extern "C" fn replacement<const INDEX: usize>(
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
) -> Block {
    // SAFETY: A slot gets this function only once its original is stored.
    let &(original, signature) = unsafe { ORIGINALS[INDEX].get().unwrap_unchecked() };
    // SAFETY: The caller's promises are passed on.
    let call = move || unsafe { original(a, b, c, d, e, f) };
    let bytes = |size| {
        let argument = |at: usize| [a, b, c, d].get(at).copied().unwrap_or(0);
        match size {
            Size::Bytes(at) => argument(at),
            Size::Words(at) => argument(at).saturating_mul(size_of::<usize>()),
            Size::Product(at) => argument(at).saturating_mul(argument(at + 1)),
        }
    };
    // A block whose size no live heap has kept is in none, so its size does not matter.
    match signature {
        Signature::Resize(size) if a != 0 => {
            let resize = |old_size| match stale_pointers::is_any_heap_scanned() {
                // SAFETY: The program has handed the block over, and it has that size.
                true => unsafe {
                    stale_pointers::resize_hidden(a as *mut u8, old_size, bytes(size), || {
                        call().cast()
                    })
                    .cast()
                },
                false => call(),
            };
            unsized_calls::resize(a as Block, bytes(size), || 0, resize)
        }
        Signature::Allocate(size) | Signature::Resize(size) => {
            unsized_calls::allocate(bytes(size), call)
        }
        Signature::Free => {
            let size = unsized_calls::note_free(a as Block, || 0);
            if stale_pointers::is_any_heap_scanned() {
                // SAFETY: The program has given the block up, and it has that size.
                unsafe { stale_pointers::clear_old(a, size) };
            }
            call()
        }
    }
}
