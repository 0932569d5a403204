//! A scope as one thread records for it. Runs in the allocator hook.

use std::mem::ManuallyDrop;
use std::sync::Arc;

use stackspy_process::lock;
use stackspy_process::os::KeepErrno;
use stackspy_process::single_writer::Lease;
use stackspy_stacks::labels::LabelId;
use stackspy_stacks::store::{BucketId, Buckets, NEVER_SUPPLIED, StackId, Waiting};
use stackspy_stacks::unwind::Capturer;
use stackspy_stacks::{Fingerprint, Fingerprinter, RawFrame, Sequence};

use super::harness;
use crate::live::{HeapWriter, NewBlock};
use crate::sampling::{SampleGaps, Weight};
use crate::scope::draws::Draw;
use crate::scope::ledger::{AllocationKind, Ledger, RowIndex, RowTag, Variant};
use crate::scope::{BucketKey, Scope};

/// Beyond this many live blocks that wait for a guest's stack, all stop waiting.
const MOST_WAITING_BLOCKS: usize = 1 << 20;
/// A scope has this many buckets at most, and further ones count as too many stacks.
const MOST_BUCKETS: usize = 1 << 22;

/// One call of the allocator that returned a block.
pub(crate) struct Allocation {
    pub(crate) address: usize,
    pub(crate) size: usize,
    pub(crate) request: AllocationKind,
}

impl Allocation {
    #[inline(always)]
    fn block(&self) -> NewBlock {
        let is_resized = matches!(self.request, AllocationKind::Resize);
        NewBlock { address: self.address, size: self.size, is_resized }
    }
}

/// A scope as one thread records for it. It is aligned, so that no block of another thread shares
/// its cache lines.
#[repr(align(64))]
pub(crate) struct Binding {
    /// The thread's ledger, which goes back to the scope when the binding is dropped.
    ledger: ManuallyDrop<Lease<Ledger>>,
    /// The row that was last looked up or added for a captured stack.
    last_row: RowIndex,
    /// Stands for `key` and `is_deferred` in the keys of rows.
    key_fingerprint: Fingerprint,
    /// Like `key_fingerprint`, without the labels.
    unlabelled_fingerprint: Fingerprint,
    /// The index of the scope's live heap among the recorder's.
    pub(crate) heap: Option<usize>,
    pub(crate) scope: Arc<Scope>,
    key: BucketKey,
    is_deferred: bool,
    /// How often the thread has entered the scope; 0 if the scope watches all threads unasked.
    pub(crate) entries: u32,
    /// Whether the scope was entered inside `unrecorded`, which goes on hiding the work from the
    /// scopes around.
    pub(crate) hides_outer: bool,
    /// In a sampled scope, the bytes until the next sample.
    pub(crate) countdown: usize,
    /// The keys of the rows that wait for a deferred runtime.
    waiting: Waiting<Fingerprint>,
    waiting_blocks: Vec<usize>,
}

impl Binding {
    /// Binds a scope to this thread. [`place`](Self::place) must follow.
    pub(crate) fn new(scope: &Arc<Scope>, thread: Option<Arc<str>>, gaps: &mut SampleGaps) -> Self {
        Self {
            ledger: ManuallyDrop::new(scope.ledgers.lease(Ledger::new)),
            last_row: RowIndex::default(),
            key_fingerprint: Fingerprint::NONE,
            unlabelled_fingerprint: Fingerprint::NONE,
            heap: None,
            scope: scope.clone(),
            key: BucketKey { thread, ..BucketKey::default() },
            is_deferred: false,
            entries: 0,
            hides_outer: false,
            countdown: scope.sample_every.map_or(0, |mean| gaps.draw(mean)),
            waiting: Waiting::default(),
            waiting_blocks: Vec::new(),
        }
    }

    /// Tells the binding of its surroundings on the thread. [`label`](Self::label) must follow.
    pub(crate) fn place(&mut self, is_nested: bool, is_deferred: bool, heaps: &[HeapWriter]) {
        (self.key.is_nested, self.is_deferred) = (is_nested, is_deferred);
        let name = self.key.thread.iter().flat_map(|name| name.bytes().map(u64::from));
        let words = [is_nested.into(), is_deferred.into()].into_iter().chain(name);
        self.unlabelled_fingerprint = Fingerprinter::of_process().of(Sequence::Key, words);
        let own = self.scope.live.as_ref();
        self.heap =
            own.and_then(|own| heaps.iter().position(|writer| Arc::ptr_eq(writer.heap(), own)));
    }

    pub(crate) fn label(&mut self, labels: LabelId) {
        self.key.labels = labels;
        self.key_fingerprint =
            Fingerprinter::of_process().extend(self.unlabelled_fingerprint, labels.0.into());
    }

    #[inline(always)]
    pub(crate) fn ledger(&self) -> &Ledger {
        self.ledger.get()
    }

    /// What an allocation adds to this scope, if it is seen.
    #[inline(always)]
    pub(crate) fn weigh(&mut self, size: usize, gaps: &mut SampleGaps) -> Option<Weight> {
        if let Some(mean) = self.scope.sample_every {
            if self.countdown > size {
                self.countdown -= size;
                return None;
            }
            self.countdown = gaps.draw(mean);
        }
        Some(Weight::of(size, self.scope.sample_every))
    }

    #[inline(always)]
    pub(crate) fn count_in(
        &self,
        row: RowIndex,
        allocation: &Allocation,
        weight: Weight,
        heaps: &mut [HeapWriter],
    ) {
        let ledger = self.ledger.get();
        ledger.row(row).add(weight);
        if let Some(heap) = self.heap
            && let RowTag { bucket, is_of_harness: false, .. } = ledger.tag(row)
        {
            heaps[heap].allocate(allocation.block(), bucket, weight);
        }
    }

    /// Makes room for one more allocation that waits for a deferred runtime.
    pub(crate) fn make_room_to_wait(&mut self, heaps: &mut [HeapWriter]) {
        if self.waiting.is_full() || self.waiting_blocks.len() >= MOST_WAITING_BLOCKS {
            self.resolve(NEVER_SUPPLIED, heaps);
        }
    }

    /// Counts an allocation in the row of its stack, until [`resolve`](Self::resolve) tells where it
    /// belongs.
    #[inline(never)]
    pub(crate) fn count_waiting(
        &mut self,
        (row, stack): (RowIndex, Fingerprint),
        allocation: &Allocation,
        weight: Weight,
        heaps: &mut [HeapWriter],
    ) {
        let (_errno, ledger) = (KeepErrno::now(), self.ledger.get());
        let RowTag { bucket, variant, is_waiting, .. } = ledger.tag(row);
        // Resolving empties a row, so one with counts is listed already.
        if is_waiting && ledger.row(row).count() == 0 {
            self.waiting.add(bucket, variant.key(stack.and(self.key_fingerprint)));
        }
        ledger.row(row).add(weight);
        match self.heap {
            Some(heap) if is_waiting => {
                self.waiting_blocks.push(allocation.address);
                heaps[heap].allocate_waiting(allocation.block(), bucket, weight);
            }
            Some(heap) => heaps[heap].allocate(allocation.block(), bucket, weight),
            None => {}
        }
    }

    #[inline(always)]
    fn row_key(&self, stack: Fingerprint, allocation: &Allocation) -> (Fingerprint, Variant) {
        let mut variant = Variant::new(allocation.request);
        if self.heap.is_some() {
            variant = variant.with_size(allocation.size);
        }
        (variant.key(stack.and(self.key_fingerprint)), variant)
    }

    #[inline(always)]
    pub(crate) fn known_row(
        &mut self,
        stack: Fingerprint,
        allocation: &Allocation,
    ) -> Option<RowIndex> {
        let found = self.ledger.get().find_after(self.last_row, self.row_key(stack, allocation).0);
        if let Some(row) = found {
            self.last_row = row;
        }
        found
    }

    /// Notes the row that has been added where [`known_row`](Self::known_row) found none.
    pub(crate) fn follow_with(&mut self, row: RowIndex) {
        self.ledger.get().link(self.last_row, row);
        self.last_row = row;
    }

    /// Adds the row for a stack of these native frames, and of any that deferred runtimes have told at
    /// once.
    pub(crate) fn add_row(
        &mut self,
        stack: Fingerprint,
        allocation: &Allocation,
        (frames, read): (&[RawFrame], Option<&[RawFrame]>),
    ) -> RowIndex {
        let (key, variant) = self.row_key(stack, allocation);
        let mut bucket_key = self.key.clone();
        if let Some(read) = read {
            return self
                .add_row_of(key, variant, false, |all| all.intern_read(frames, read, bucket_key));
        }
        let (is_waiting, waiter) = (self.is_deferred, self.ledger().number);
        bucket_key.is_of_harness = harness::owns(frames);
        let frames = if bucket_key.is_of_harness { &[] } else { frames };
        self.add_row_of(key, variant, is_waiting, |buckets| {
            if is_waiting {
                buckets.intern_waiting(frames, bucket_key, waiter)
            } else {
                buckets.intern(frames, bucket_key)
            }
        })
    }

    /// The row for an allocation of a context, whose whole stack `capturer` has just captured.
    pub(crate) fn drawn_row(
        &mut self,
        context: RowIndex,
        halvings: u8,
        (stack, capturer): (Fingerprint, &mut Capturer),
    ) -> RowIndex {
        let RowTag { bucket, variant, .. } = self.ledger().tag(context);
        if halvings == 0 {
            self.ledger.restructure(|ledger| ledger.count_certain_draw(context));
        }
        let draw = u64::from(bucket.0) << u8::BITS | u64::from(halvings);
        let key = variant.key(stack.and(Fingerprinter::of_process().of(Sequence::Draw, [draw])));
        self.ledger().find(key).unwrap_or_else(|| {
            let draw = Some(Draw { context: bucket, halvings });
            let bucket_key = BucketKey { draw, ..self.key.clone() };
            self.add_row_of(key, variant, false, |all| all.intern(capturer.frames(), bucket_key))
        })
    }

    /// Adds a row for the bucket that `intern` gives. Without room, returns the overflow row, and
    /// does not keep the key.
    fn add_row_of(
        &mut self,
        mut key: Fingerprint,
        variant: Variant,
        is_waiting: bool,
        intern: impl FnOnce(&mut Buckets<BucketKey>) -> BucketId,
    ) -> RowIndex {
        let mut buckets = lock(&self.scope.buckets);
        let has_room = !self.ledger().is_full() && buckets.all().len() < MOST_BUCKETS;
        let bucket = has_room.then(|| intern(&mut buckets));
        let tag = match bucket.filter(|&bucket| buckets.get(bucket).stack != StackId::OVERFLOW) {
            Some(bucket) => {
                let is_of_harness = buckets.get(bucket).key.is_of_harness;
                RowTag { bucket, variant, is_waiting, is_of_harness, certain_draws: 0 }
            }
            None => {
                let overflow = Fingerprinter::of_process().of(Sequence::Overflow, []);
                key = variant.key(overflow.and(self.key_fingerprint));
                RowTag { bucket: buckets.overflow(self.key.clone()), variant, ..RowTag::default() }
            }
        };
        drop(buckets);
        let known = self.ledger().find(key);
        known.unwrap_or_else(|| self.ledger.restructure(|ledger| ledger.insert(key, tag)))
    }

    /// Moves all that waits to the stacks that `supplied` completes. Totals do not change.
    pub(crate) fn resolve(&mut self, supplied: &[RawFrame], heaps: &mut [HeapWriter]) {
        if self.waiting.is_empty() || !self.scope.is_open() {
            return;
        }
        let (fingerprinter, mut moves) = (Fingerprinter::of_process(), Vec::new());
        let guest = fingerprinter.of(Sequence::Supplied, supplied.iter().map(|frame| frame.word()));
        let mut waiting = std::mem::take(&mut self.waiting);
        waiting.resolve(|bucket, waiting_key| {
            let Some(from) = self.ledger().find(waiting_key) else { return };
            let variant = self.ledger().tag(from).variant;
            let key = variant.key(fingerprinter.extend(guest, bucket.0.into()));
            let to = self.ledger().find(key).unwrap_or_else(|| {
                self.add_row_of(key, variant, false, |buckets| buckets.complete(bucket, supplied))
            });
            self.ledger.restructure(|ledger| ledger.move_counts(from, to));
            if self.heap.is_some() {
                moves.push((bucket, self.ledger().tag(to).bucket));
            }
        });
        self.waiting = waiting;
        if let Some(heap) = self.heap {
            heaps[heap].resolve(&mut moves, &self.waiting_blocks);
        }
        self.waiting_blocks.clear();
    }
}

impl Drop for Binding {
    fn drop(&mut self) {
        // SAFETY: Nothing uses the field after this.
        let ledger = unsafe { ManuallyDrop::take(&mut self.ledger) };
        // In a forked child, the pool's lock may be held by a thread that is not there.
        if self.scope.is_open() {
            self.scope.ledgers.give_back(ledger);
        }
    }
}
