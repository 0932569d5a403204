//! The few blocks that a sampled scope follows. Runs in the allocator hook.

use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::Relaxed;

use hashbrown::HashMap;
use stackspy_process::inline::InlineAtomic;
use stackspy_process::os::KeepErrno;

use super::spin::Spin;

/// By some bits of the address, how many sampled blocks are alive. Most frees end at a zero here.
static SAMPLED: [AtomicU16; 1 << 16] = [const { AtomicU16::new(0) }; 1 << 16];

#[inline(always)]
fn slot(address: usize) -> &'static AtomicU16 {
    // Each slot covers 256 bytes, which keeps the slots that a program's frees touch in the cache.
    &SAMPLED[(address >> 8) as u16 as usize]
}

#[inline(always)]
pub(crate) fn may_be_sampled(address: usize) -> bool {
    slot(address).load_inline(Relaxed) != 0
}

/// A code for each address. A shadow map would spend a page on each of them.
#[derive(Default)]
pub(super) struct SampledBlocks(Spin<HashMap<usize, u32>>);

impl SampledBlocks {
    pub(super) fn set(&self, address: usize, code: u32) {
        let _errno = KeepErrno::now();
        if self.0.with(|blocks| blocks.insert(address, code)).is_none() {
            slot(address).fetch_add(1, Relaxed);
        }
    }

    /// Returns the address's code, or 0, and forgets it unless it is `kept`.
    pub(super) fn take_unless(&self, address: usize, kept: u32) -> u32 {
        if !may_be_sampled(address) {
            return 0;
        }
        self.0.with(|blocks| {
            let code = blocks.get(&address).copied().unwrap_or(0);
            if code != 0 && code != kept {
                blocks.remove(&address);
                slot(address).fetch_sub(1, Relaxed);
            }
            code
        })
    }

    pub(super) fn clear(&self) {
        for address in self.0.with(std::mem::take).into_keys() {
            slot(address).fetch_sub(1, Relaxed);
        }
    }
}
