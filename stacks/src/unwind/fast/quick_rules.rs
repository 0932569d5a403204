//! The rules of ordinary frames, one word each, in a table that all threads share.
//! All but [`CountedFrames::of`] runs in the allocator hook.
//!
//! Only code that cannot be unloaded has an entry, so an entry is written once and stays true.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use once_cell::race::OnceBox;
use stackspy_model::Selection;
use stackspy_process::ProcessLock;
use stackspy_process::inline::InlineAtomic;

use super::rules::{Code, Rule};
use super::{cpu, modules, proof};
use crate::RawFrame;

/// How to leave a frame: its size in the low half, then two offsets and four flags.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct QuickRule(u64);

/// Offsets are in words, downward from the caller's stack pointer.
const OFFSET_MASK: u64 = (1 << 14) - 1;
const RETURN_ADDRESS_SHIFT: u32 = 32;
const SAVED_FP_SHIFT: u32 = 46;
const IS_CALL: u64 = 1 << 60;
const IS_FROM_FP: u64 = 1 << 61;
const IS_UNUSUAL: u64 = 1 << 62;
const IS_COUNTED: u64 = 1 << 63;

impl QuickRule {
    /// The rule of a thread's first frame. A free entry gives it for the return address 0, which
    /// ends a stack too.
    pub(super) const ROOT: Self = Self(0);
    /// The rule of a frame whose callers nothing can find.
    pub(super) const LOST: Self = Self(1);
    /// The rule of a frame that only a plain walk gets past.
    pub(super) const UNUSUAL: Self = Self(IS_UNUSUAL);

    pub(super) fn new(code: Code, is_counted: bool) -> Self {
        let rule = match code.rule {
            _ if !code.is_permanent => return Self::UNUSUAL,
            Rule::Root => Some(Self::ROOT),
            Rule::WithoutTables => Some(Self::LOST),
            Rule::Call { from_fp, size, return_address: Some(return_address), saved_fp } => {
                Self::call(from_fp, size, return_address, saved_fp)
            }
            _ => None,
        };
        Self(rule.unwrap_or(Self::UNUSUAL).0 | if is_counted { IS_COUNTED } else { 0 })
    }

    fn call(from_fp: bool, size: i32, return_address: i32, saved_fp: Option<i32>) -> Option<Self> {
        let words_below = |offset: i32| {
            let bytes = offset.checked_neg().filter(|bytes| (8..=size).contains(bytes))?;
            Some(bytes as u64 / 8).filter(|&words| bytes % 8 == 0 && words <= OFFSET_MASK)
        };
        let return_address = words_below(return_address)?;
        if cpu::RETURN_ADDRESS_BELOW.is_some_and(|fixed| fixed as u64 != return_address * 8) {
            return None;
        }
        let saved_fp = saved_fp.map_or(Some(0), words_below)?;
        let flags = IS_CALL | if from_fp { IS_FROM_FP } else { 0 };
        let offsets = return_address << RETURN_ADDRESS_SHIFT | saved_fp << SAVED_FP_SHIFT;
        Some(Self(flags | offsets | size as u64))
    }

    /// Whether the frame has a caller that this rule finds.
    #[inline(always)]
    pub(super) fn is_call(self) -> bool {
        self.0 & IS_CALL != 0
    }

    #[inline(always)]
    pub(super) fn is_lost(self) -> bool {
        self.0 & !IS_COUNTED == Self::LOST.0
    }

    #[inline(always)]
    pub(super) fn is_unusual(self) -> bool {
        self.0 & IS_UNUSUAL != 0
    }

    /// Whether the frame's size is added to the frame pointer, and not to the stack pointer.
    #[inline(always)]
    pub(super) fn is_from_fp(self) -> bool {
        self.0 & IS_FROM_FP != 0
    }

    /// Whether the frame certainly counts toward a context.
    #[inline(always)]
    pub(super) fn is_counted(self) -> bool {
        self.0 & IS_COUNTED != 0
    }

    #[inline(always)]
    pub(super) fn size(self) -> usize {
        self.0 as u32 as usize
    }

    /// How far below the caller's stack pointer the return address lies.
    #[inline(always)]
    pub(super) fn return_address_below(self) -> usize {
        match cpu::RETURN_ADDRESS_BELOW {
            Some(fixed) => fixed,
            None => ((self.0 >> RETURN_ADDRESS_SHIFT & OFFSET_MASK) << 3) as usize,
        }
    }

    /// How far below the caller's stack pointer its frame pointer is saved; 0 if the frame leaves
    /// that register alone.
    #[inline(always)]
    pub(super) fn saved_fp_below(self) -> usize {
        ((self.0 >> SAVED_FP_SHIFT & OFFSET_MASK) << 3) as usize
    }
}

struct Slot {
    return_address: AtomicUsize,
    rule: AtomicU64,
}

/// Marks a slot whose rule is being written. No code has this address.
const CLAIMED: usize = usize::MAX;
/// The table takes 512 KiB, of which only the pages in use take memory.
const SLOTS: usize = 1 << 15;
/// An address may take any of this many slots in a row.
const CHOICES: usize = 4;

/// Rules by return address.
pub(super) struct QuickRules {
    slots: Box<[Slot; SLOTS]>,
    /// Decides which frames count; `None` if none does.
    selection: Option<Selection>,
}

/// The slots of [`QuickRules`], as a loop can keep them in one register.
#[derive(Clone, Copy)]
pub(super) struct RuleTable<'a>(&'a [Slot; SLOTS]);

impl RuleTable<'_> {
    /// The rule, if it is in the first of its slots, as nearly all are.
    #[inline(always)]
    pub(super) fn get(self, return_address: usize) -> Option<QuickRule> {
        self.get_at(return_address, return_address)
    }

    #[inline(always)]
    fn get_at(self, index: usize, return_address: usize) -> Option<QuickRule> {
        let slot = &self.0[index & (SLOTS - 1)];
        // Pairs with the store in `insert`.
        if slot.return_address.load_inline(Acquire) == return_address {
            Some(QuickRule(slot.rule.load_inline(Relaxed)))
        } else {
            None
        }
    }
}

impl QuickRules {
    pub(super) fn new(selection: Option<Selection>) -> Self {
        // SAFETY: Zeros are valid atomics.
        Self { slots: unsafe { Box::new_zeroed().assume_init() }, selection }
    }

    #[inline(always)]
    pub(super) fn table(&self) -> RuleTable<'_> {
        RuleTable(&self.slots)
    }

    pub(super) fn search(&self, return_address: usize) -> Option<QuickRule> {
        if return_address == 0 {
            return Some(QuickRule::ROOT);
        }
        let choice = |at| self.table().get_at(return_address.wrapping_add(at), return_address);
        (0..CHOICES).find_map(choice)
    }

    /// Adds a rule. It does nothing if the address has no free slot.
    pub(super) fn insert(&self, return_address: usize, rule: QuickRule) {
        let indices = (0..CHOICES).map(|at| return_address.wrapping_add(at) % SLOTS);
        // The first slot stays free, so that it always answers for the return address 0.
        let mut slots = indices.filter(|&index| index != 0).map(|index| &self.slots[index]);
        let claim = |slot: &&Slot| {
            slot.return_address.load_inline(Relaxed) == 0
                && slot.return_address.compare_exchange(0, CLAIMED, Relaxed, Relaxed).is_ok()
        };
        if let Some(slot) = slots.find(claim) {
            slot.rule.store_inline(rule.0, Relaxed);
            slot.return_address.store_inline(return_address, Release);
        }
    }

    /// Whether the symbol table proves that a frame counts toward a context.
    pub(super) fn proves_counted(&self, frame: RawFrame) -> bool {
        self.selection.as_ref().is_some_and(|selection| {
            proof::own_name(frame)
                .is_some_and(|(name, is_v0)| selection.proves_counted(&name, is_v0))
        })
    }
}

/// A choice of the frames that count toward a context, as the rules that carry it.
#[derive(Clone)]
pub(crate) struct CountedFrames(pub(super) Arc<QuickRules>);

impl PartialEq for CountedFrames {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for CountedFrames {}

impl CountedFrames {
    /// The choice in which no frame counts. Whole stacks use it, and so need no symbols.
    pub(crate) fn none() -> Self {
        static NONE: OnceBox<CountedFrames> = OnceBox::new();
        let prepare = || {
            modules::prepare();
            Box::new(Self(Arc::new(QuickRules::new(None))))
        };
        NONE.get_or_init(prepare).clone()
    }

    pub(crate) fn of(selection: &Selection) -> Self {
        const MOST_KEPT: usize = 4;
        static RECENT: ProcessLock<Vec<CountedFrames>> = ProcessLock::new();
        // The hook falls back on whole stacks, and must find those prepared.
        Self::none();
        proof::prepare_own();
        let selection = Some(Selection { context_size: None, ..selection.clone() });
        let mut recent = RECENT.lock();
        let counted = match recent.iter().position(|known| known.0.selection == selection) {
            Some(at) => recent.remove(at),
            None => Self(Arc::new(QuickRules::new(selection))),
        };
        recent.insert(0, counted.clone());
        recent.truncate(MOST_KEPT);
        counted
    }
}
