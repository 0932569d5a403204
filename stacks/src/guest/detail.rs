//! Lets a sampler ask probes to put statements or expressions on the guest stack.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use once_cell::race::OnceBox;
use stackspy_model::internals::FilterInternals;
use stackspy_model::{SourceFilter, Tag};

const TAGS: [Tag; 2] = [Tag::STATEMENT, Tag::EXPRESSION];
/// How many samplers ask for statements, and how many for expressions.
static REQUESTS: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];
static LISTENER: OnceBox<fn()> = OnceBox::new();

/// Sets what is called after the requests have changed.
pub fn on_detail_change(listener: fn()) {
    LISTENER.get_or_init(|| Box::new(listener));
}

/// Whether some sampler asks for statements or for expressions, whichever `tag` is.
///
/// Probes then push their frames by themselves. A runtime without probes adds a
/// [tagged](super::GuestFrame::tagged) frame inside each function's. It costs one load.
pub fn is_tag_sampled(tag: &Tag) -> bool {
    TAGS.iter().zip(&REQUESTS).any(|(detail, requests)| detail == tag && requests.load(SeqCst) > 0)
}

/// Asks for what a filter names, until it is dropped.
pub struct DetailRequest([bool; 2]);

impl DetailRequest {
    /// Asks for nothing unless the filter's tags include statements or expressions.
    pub fn new(filter: &SourceFilter) -> Self {
        let request = Self(TAGS.map(|tag| filter.asks_for(&tag)));
        request.count(|requests| requests.fetch_add(1, SeqCst));
        request
    }

    fn count(&self, change: impl Fn(&AtomicUsize) -> usize) {
        for (requests, _) in REQUESTS.iter().zip(self.0).filter(|&(_, asks)| asks) {
            change(requests);
            LISTENER.get().into_iter().for_each(|listener| listener());
        }
    }
}

impl Drop for DetailRequest {
    fn drop(&mut self) {
        self.count(|requests| requests.fetch_sub(1, SeqCst));
    }
}
