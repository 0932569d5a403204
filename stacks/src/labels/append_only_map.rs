//! A hash table that is read without a lock, and from which nothing is removed.

use once_cell::race::OnceBox;

const CHAINS: usize = 4096;

struct MapNode<T> {
    item: T,
    next: OnceBox<MapNode<T>>,
}

pub(super) struct AppendOnlyMap<T>([OnceBox<MapNode<T>>; CHAINS]);

impl<T> AppendOnlyMap<T> {
    pub(super) const fn new() -> Self {
        Self([const { OnceBox::new() }; CHAINS])
    }

    #[inline]
    pub(super) fn find(&self, hash: u64, is_wanted: impl Fn(&T) -> bool) -> Option<&T> {
        let mut node = self.0[hash as usize % CHAINS].get()?;
        while !is_wanted(&node.item) {
            node = node.next.get()?;
        }
        Some(&node.item)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &T> {
        let chain = |first| {
            std::iter::successors(OnceBox::get(first), |node: &&MapNode<T>| node.next.get())
        };
        self.0.iter().flat_map(chain).map(|node| &node.item)
    }

    /// Adds an item. Only one thread at a time may call this, or an item may be lost.
    pub(super) fn insert(&self, hash: u64, item: T) {
        let mut link = &self.0[hash as usize % CHAINS];
        while let Some(node) = link.get() {
            link = &node.next;
        }
        let _ = link.set(Box::new(MapNode { item, next: OnceBox::new() }));
    }
}
