//! Gives numbers to the things that a file lists once and refers to often.

use hashbrown::HashMap;

/// Numbers distinct values in the order in which they are first seen.
pub(super) struct Numbering<T>(pub(super) Vec<T>, HashMap<T, usize>);

impl<T: Clone + Eq + std::hash::Hash> Numbering<T> {
    pub(super) fn new() -> Self {
        Self(Vec::new(), HashMap::new())
    }

    pub(super) fn index(&mut self, value: T) -> usize {
        *self.1.entry(value).or_insert_with_key(|value| {
            self.0.push(value.clone());
            self.0.len() - 1
        })
    }
}
