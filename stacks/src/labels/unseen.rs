//! The labels that a program has asked for, and that something may be hiding.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use stackspy_process::InheritedLock;

static AWAITED: InheritedLock<Vec<Weak<AwaitedLabel>>> = InheritedLock::new(Vec::new());

/// While this exists, reports of all threads have its note, until the label has been seen.
#[derive(Debug)]
pub struct AwaitedLabel {
    note: String,
    is_seen: AtomicBool,
}

impl AwaitedLabel {
    /// A label that has not been seen. Make and drop it inside stackspy's own work.
    pub fn new(note: String) -> Arc<Self> {
        let label = Arc::new(Self { note, is_seen: AtomicBool::new(false) });
        let mut awaited = AWAITED.lock();
        awaited.retain(|other| other.strong_count() > 0);
        awaited.push(Arc::downgrade(&label));
        label
    }

    /// Takes the note out of reports.
    #[inline]
    pub fn note_seen(&self) {
        if !self.is_seen.load(Relaxed) {
            self.is_seen.store(true, Relaxed);
        }
    }
}

/// The notes of the labels that have not been seen.
pub fn notes_on_unseen() -> Vec<String> {
    let awaited = AWAITED.lock();
    let unseen =
        awaited.iter().filter_map(Weak::upgrade).filter(|label| !label.is_seen.load(Relaxed));
    unseen.map(|label| label.note.clone()).collect()
}
