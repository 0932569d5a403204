//! Finds the histograms of an entry by its labels and by those around them.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use stackspy_model::labels::TotalsKey;
use stackspy_process::ProcessLock;

use super::LabelId;
use super::append_only_map::AppendOnlyMap;
use super::histograms::Histograms;

/// Labels that were entered, and those that the work was under already.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Nesting {
    pub(crate) entered: LabelId,
    pub(crate) outer: LabelId,
}

/// Beyond this many nestings, an entry counts as if no labels were around it.
const MOST_NESTINGS: usize = 16_384;

/// The histograms of entries inside other labels. Each set has those of its other entries itself.
static NESTED: AppendOnlyMap<(Nesting, Histograms)> = AppendOnlyMap::new();
/// The length of [`NESTED`], and the lock of its writers.
static NESTINGS: ProcessLock<usize> = ProcessLock::new();
static IS_FULL: AtomicBool = AtomicBool::new(false);

impl Nesting {
    /// The labels as a recording has them.
    pub(crate) fn key(self) -> TotalsKey {
        let (entered, outer) = (self.entered.labels(), self.outer.labels());
        if outer.is_empty() {
            return entered.into();
        }
        TotalsKey {
            labels: outer.pairs().chain(entered.pairs()).collect(),
            outer: outer.pairs().filter(|(key, _)| entered.get(key).is_none()).collect(),
        }
    }

    /// Where such entries are counted; `None` if nothing was entered.
    #[inline]
    pub(super) fn histograms(self) -> Option<&'static Histograms> {
        let alone = &self.entered.set()?.histograms;
        if self.outer == LabelId::NONE {
            return Some(alone);
        }
        Some(self.find().or_else(|| self.add()).unwrap_or(alone))
    }

    #[inline]
    fn hash(self) -> u64 {
        u64::from(self.outer.0) * 263 + u64::from(self.entered.0)
    }

    #[inline]
    fn find(self) -> Option<&'static Histograms> {
        NESTED.find(self.hash(), |(nesting, _)| *nesting == self).map(|(_, histograms)| histograms)
    }

    #[cold]
    fn add(self) -> Option<&'static Histograms> {
        if IS_FULL.load(Relaxed) {
            return None;
        }
        let mut count = NESTINGS.lock();
        if self.find().is_none() {
            NESTED.insert(self.hash(), (self, Histograms::default()));
            *count += 1;
            IS_FULL.store(*count >= MOST_NESTINGS, Relaxed);
        }
        self.find()
    }

    /// Every nesting that may have entries.
    pub(super) fn all() -> impl Iterator<Item = (Self, &'static Histograms)> {
        let alone = LabelId::all().filter_map(|entered| {
            Some((Self { entered, outer: LabelId::NONE }, &entered.set()?.histograms))
        });
        alone.chain(NESTED.iter().map(|(nesting, histograms)| (*nesting, histograms)))
    }
}
