//! A dependency of `culprits.rs`, whose allocation lies deeper than a context reaches.

use std::hint::black_box;

#[inline(never)]
pub fn allocate(depth: u32) {
    if depth == 0 {
        black_box(Vec::<u8>::with_capacity(4000));
    } else {
        allocate(black_box(depth) - 1);
        black_box(depth);
    }
}
