//! Keeps each distinct value once, and numbers it. Runs in the allocator hook too.

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash};

use hashbrown::{DefaultHashBuilder, HashTable};

/// Numbers distinct values from 0, in the order in which they are first seen.
#[derive(Clone)]
pub struct Interner<T> {
    values: Vec<T>,
    indices: HashTable<u32>,
    hasher: DefaultHashBuilder,
}

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self { values: Vec::new(), indices: HashTable::new(), hasher: Default::default() }
    }
}

impl<T> Interner<T> {
    /// The index of `value`, which is added if no value so far equals it.
    pub fn intern(&mut self, value: T) -> usize
    where
        T: Eq + Hash,
    {
        self.intern_by(value, |value| value)
    }

    /// Like [`intern`](Self::intern), for values that are told apart by `key`. Every call on one
    /// interner must pass the same function.
    pub fn intern_by<K: Eq + Hash>(&mut self, value: T, key: impl Fn(&T) -> &K) -> usize {
        let Self { values, indices, hasher } = self;
        let is_same = |&index: &u32| key(&values[index as usize]) == key(&value);
        let rehash = |&index: &u32| hasher.hash_one(key(&values[index as usize]));
        let entry = indices.entry(hasher.hash_one(key(&value)), is_same, rehash);
        let index = *entry.or_insert(values.len() as u32).get() as usize;
        if index == values.len() {
            values.push(value);
        }
        index
    }

    /// Like [`intern`](Self::intern), for a borrowed value, which is copied only if it is new.
    #[inline]
    pub fn intern_borrowed<B>(&mut self, value: &B) -> usize
    where
        T: Eq + Hash + Borrow<B>,
        B: Eq + Hash + ToOwned<Owned = T> + ?Sized,
    {
        let is_same = |&index: &u32| self.values[index as usize].borrow() == value;
        match self.indices.find(self.hasher.hash_one(value), is_same) {
            Some(&index) => index as usize,
            None => self.intern(value.to_owned()),
        }
    }

    /// The index of a value that has been given to [`intern`](Self::intern).
    pub fn find(&self, value: &T) -> Option<usize>
    where
        T: Eq + Hash,
    {
        let is_same = |&index: &u32| self.values[index as usize] == *value;
        self.indices.find(self.hasher.hash_one(value), is_same).map(|&index| index as usize)
    }

    /// The values so far, by index.
    pub fn values(&self) -> &[T] {
        &self.values
    }

    /// All values, by index.
    pub fn into_values(self) -> Vec<T> {
        self.values
    }
}
