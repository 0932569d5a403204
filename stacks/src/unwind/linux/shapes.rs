//! Recognises stacks that were walked before, without walking. Runs in the allocator hook.
//!
//! A walk is a chain of dependent loads. A *shape* lists the slots that a walk depended on and
//! what they held. If they hold the same now, a walk would find the same frames, and these loads
//! overlap. Slots are relative to the point of capture, so a shape fits at any depth of recursion
//! and on any thread.
//!
//! Shapes that start alike form a tree. A guess is checked innermost first. Where it differs, the
//! word that was found picks the next guess, and checking goes on from that slot. So no slot is
//! read twice, and none that a walk would not read.

use std::ptr::NonNull;

use hashbrown::HashTable;

use super::cpu;
use super::walk::Word;

/// One slot to check. [`cpu::first_difference`] relies on the layout.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct Step {
    expected: usize,
    offset: u32,
    /// Names the steps before this one; shapes that share them share the number. The sign bit
    /// says that the slot holds a stack address, which `expected` gives relative to the base.
    node: u32,
}

const RELATIVE: u32 = 1 << 31;

impl Step {
    /// Beyond any reach, so checking stops here.
    const END: Self = Self { expected: 0, offset: u32::MAX, node: 0 };

    /// `None` for a slot that is too far from `base`, or below it.
    pub(super) fn new(base: usize, slot: usize, value: usize, word: Word) -> Option<Self> {
        let offset = u32::try_from(slot.checked_sub(base)?).ok().filter(|&at| at < MOST_REACH)?;
        Some(match word {
            Word::Code => Self { expected: value, offset, node: 0 },
            Word::Stack => Self { expected: value.wrapping_sub(base), offset, node: RELATIVE },
        })
    }
}

/// The farthest that a slot may lie above the base.
pub(super) const MOST_REACH: u32 = u32::MAX - 1;

pub(super) struct Shape<T> {
    /// Ends with [`Step::END`].
    steps: Box<[Step]>,
    pub(super) payload: T,
}

struct Branch<T> {
    node: u32,
    found: usize,
    shape: NonNull<Shape<T>>,
    /// The shape's step for this node. Going through the shape would be one more cache miss.
    step: *const Step,
}

/// Where the stack left all known shapes.
pub(super) enum Miss<T> {
    /// There is no shape yet.
    Empty,
    /// After the first `common` steps of `shape`.
    Differs { shape: NonNull<Shape<T>>, common: usize },
    /// A slot would lie outside the stack.
    OutOfReach,
}

const GUESSES: usize = 4096;
/// All shapes are forgotten when they have this many steps, which is about 64 MB.
const MOST_STEPS: u32 = 2 << 20;

/// One thread's shapes for one depth of capture.
pub(super) struct Shapes<T> {
    /// By a hash of the base: the shape that matched there last, or null.
    guesses: Box<[*mut Shape<T>; GUESSES]>,
    /// For each node where shapes part, an entry for each word that leads on.
    branches: HashTable<Branch<T>>,
    /// Owns the shapes.
    all: Vec<NonNull<Shape<T>>>,
    steps: u32,
}

// SAFETY: The pointers all lead to shapes that this value owns.
unsafe impl<T: Send> Send for Shapes<T> {}

#[inline(always)]
fn branch_hash(node: u32, found: usize) -> u64 {
    let mixed = (found as u64 ^ (node as u64) << 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    mixed ^ mixed >> 32
}

#[inline(always)]
fn guess_index(base: usize) -> usize {
    (base >> 4 ^ base >> 16) % GUESSES
}

impl<T> Shapes<T> {
    pub(super) fn new() -> Self {
        // SAFETY: Zeros are null pointers. An array on the stack would take 32 KB of it.
        let guesses = unsafe { Box::new_zeroed().assume_init() };
        Self { guesses, branches: HashTable::new(), all: Vec::new(), steps: 0 }
    }

    /// The shape that the stack above `base` has. It lives until the next [`insert`](Self::insert).
    ///
    /// # Safety
    /// The words at `base..=base + reach` must be readable, and `reach` at most [`MOST_REACH`].
    #[inline(always)]
    pub(super) unsafe fn recall(
        &mut self,
        base: usize,
        reach: usize,
    ) -> Result<*mut Shape<T>, Miss<T>> {
        let guess = self.guesses[guess_index(base)];
        if guess.is_null() {
            // SAFETY: As for this function.
            return unsafe { self.search(base, reach, None) };
        }
        // SAFETY: Guesses point to live shapes, whose steps end in one beyond any reach.
        unsafe {
            let steps = (&raw const *(*guess).steps).cast::<Step>();
            let (step, found) = cpu::first_difference(steps.wrapping_sub(1), base, reach);
            if (*step).offset == Step::END.offset {
                return Ok(guess);
            }
            self.search(base, reach, Some((guess, step, found)))
        }
    }

    /// Follows the tree from a step that differed, or from the root.
    ///
    /// # Safety
    /// As for [`recall`](Self::recall), and the step must belong to the shape.
    #[inline]
    unsafe fn search(
        &mut self,
        base: usize,
        reach: usize,
        from: Option<(*mut Shape<T>, *const Step, usize)>,
    ) -> Result<*mut Shape<T>, Miss<T>> {
        // SAFETY: Shapes are live. One that a branch leads to has the steps up to the branch in
        // common with the last, and at least `Step::END` after them.
        unsafe {
            let steps_of = |shape: *mut Shape<T>| (&raw const *(*shape).steps).cast::<Step>();
            let (mut shape, mut step, mut found) = match (from, self.all.first()) {
                (Some(from), _) => from,
                (None, None) => return Err(Miss::Empty),
                (None, Some(first)) => {
                    let before = steps_of(first.as_ptr()).wrapping_sub(1);
                    let (step, found) = cpu::first_difference(before, base, reach);
                    (first.as_ptr(), step, found)
                }
            };
            while (*step).offset != Step::END.offset {
                if (*step).offset as usize > reach {
                    return Err(Miss::OutOfReach);
                }
                let node = (*step).node;
                let leads_on = |branch: &Branch<T>| branch.node == node && branch.found == found;
                let Some(branch) = self.branches.find(branch_hash(node, found), leads_on) else {
                    let common = step.offset_from_unsigned(steps_of(shape));
                    return Err(Miss::Differs { shape: NonNull::new_unchecked(shape), common });
                };
                shape = branch.shape.as_ptr();
                (step, found) = cpu::first_difference(branch.step, base, reach);
            }
            self.guesses[guess_index(base)] = shape;
            Ok(shape)
        }
    }

    /// Remembers the steps of a walk that followed `miss`, unless they do not continue it.
    ///
    /// # Safety
    /// `miss` must come from the last call of [`recall`](Self::recall) on this value.
    pub(super) unsafe fn insert(
        &mut self,
        mut miss: Miss<T>,
        base: usize,
        walked: &[Step],
        payload: T,
    ) -> Option<*mut Shape<T>> {
        if self.steps > MOST_STEPS {
            (*self, miss) = (Self::new(), Miss::Empty);
        }
        let mut steps: Box<[Step]> = walked.iter().copied().chain([Step::END]).collect();
        for step in &mut steps[..walked.len()] {
            self.steps += 1;
            step.node |= self.steps;
        }
        let parting = match miss {
            Miss::OutOfReach => return None,
            Miss::Empty => None,
            Miss::Differs { shape, common } => {
                // SAFETY: The shape is live, as nothing was forgotten since `recall`.
                let known = unsafe { &shape.as_ref().steps };
                let (old, new) = (known[common], *walked.get(common)?);
                if new.offset != old.offset || new.expected == old.expected {
                    return None;
                }
                steps[..=common].copy_from_slice(&known[..=common]);
                steps[common].expected = new.expected;
                self.add_branch(shape, common);
                Some(common)
            }
        };
        let shape = NonNull::from(Box::leak(Box::new(Shape { steps, payload })));
        self.all.push(shape);
        if let Some(common) = parting {
            self.add_branch(shape, common);
        }
        self.guesses[guess_index(base)] = shape.as_ptr();
        Some(shape.as_ptr())
    }

    /// Makes the word that step `at` expects lead to `shape`, unless it leads somewhere already.
    fn add_branch(&mut self, shape: NonNull<Shape<T>>, at: usize) {
        // SAFETY: The shape is one of ours, and its steps never change or move.
        let steps = unsafe { &shape.as_ref().steps };
        let Step { node, expected: found, .. } = steps[at];
        let step = steps.as_ptr().wrapping_add(at);
        let is_same = |branch: &Branch<T>| branch.node == node && branch.found == found;
        let rehash = |branch: &Branch<T>| branch_hash(branch.node, branch.found);
        let entry = self.branches.entry(branch_hash(node, found), is_same, rehash);
        entry.or_insert(Branch { node, found, shape, step });
    }
}

impl<T> Drop for Shapes<T> {
    fn drop(&mut self) {
        for shape in &self.all {
            // SAFETY: Each was leaked from a box once, and nothing uses it after this.
            drop(unsafe { Box::from_raw(shape.as_ptr()) });
        }
    }
}
