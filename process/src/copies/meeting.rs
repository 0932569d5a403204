//! Finds the other copies of stackspy. They export no symbol, so each has an ELF note that leads to
//! a word of its own. The first copy to join writes its address into all such words.

use std::ops::ControlFlow;
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};

use super::ring::{StackspyCopy, THIS};
use crate::os::{self, LoadedModule};

/// The note's head: the sizes of its name and its contents, its type, and its name with padding.
const NOTE_HEAD: [[u8; 4]; 6] =
    [9u32.to_ne_bytes(), 4u32.to_ne_bytes(), 1u32.to_ne_bytes(), *b"stac", *b"kspy", [0; 4]];

/// Joins the ring of copies.
#[inline(never)]
pub fn join() {
    static HAS_JOINED: AtomicBool = AtomicBool::new(false);
    // SAFETY: The block has no instruction. It adds the note, which holds the distance to the word.
    unsafe {
        std::arch::asm!(
            ".pushsection .bss.stackspy_copies, \"aw\", @nobits",
            ".balign 8",
            "2: .zero 8",
            ".popsection",
            ".pushsection .note.stackspy, \"a\", @note",
            ".balign 4",
            ".long 9, 4, 1",
            ".ascii \"stackspy\"",
            ".long 0",
            ".long 2b - .",
            ".popsection",
            options(nomem, nostack, preserves_flags),
        );
    }
    if HAS_JOINED.swap(true, AcqRel) {
        return;
    }
    os::stay_loaded();
    let this = ptr::from_ref(&THIS).cast_mut();
    let mut first = this;
    visit_words(|word| {
        first = Some(word.load(Acquire)).filter(|it| !it.is_null()).unwrap_or(first)
    });
    visit_words(|word| word.store(first, Release));
    if first != this {
        // SAFETY: A copy stays loaded once it has joined.
        let after_first = unsafe { &(*first).next };
        let _ = after_first.fetch_update(AcqRel, Acquire, |next| {
            THIS.next.store(if next.is_null() { first } else { next }, Release);
            Some(this)
        });
    }
}

fn visit_words(mut visit: impl FnMut(&AtomicPtr<StackspyCopy>)) {
    os::visit_modules(&mut |module| {
        words_of(&module).for_each(&mut visit);
        ControlFlow::Continue(())
    });
}

/// The words that a module's notes lead to.
fn words_of<'a>(module: &'a LoadedModule) -> impl Iterator<Item = &'a AtomicPtr<StackspyCopy>> {
    let notes = module.segments(libc::PT_NOTE).flat_map(|segment| {
        let (start, bytes) = (segment.addresses.start, segment.addresses.len());
        // SAFETY: Note segments lie within loaded ones.
        let fields = unsafe { std::slice::from_raw_parts(start as *const [u8; 4], bytes / 4) };
        fields.windows(NOTE_HEAD.len() + 1).filter(|note| note.starts_with(&NOTE_HEAD))
    });
    notes.map(|note| {
        let distance = &note[NOTE_HEAD.len()];
        let word =
            distance.as_ptr().addr().wrapping_add_signed(i32::from_ne_bytes(*distance) as isize);
        // SAFETY: The linker has made that the distance to an aligned word of the same module.
        unsafe { &*ptr::with_exposed_provenance(word) }
    })
}
