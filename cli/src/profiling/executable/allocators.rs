//! The functions of the allocators that programs link in.

use stackspy_run::handover::Signature::{self, Allocate, Free, Resize};
use stackspy_run::handover::Size::{Bytes, Product, Words};

/// An allocator whose functions are known.
pub(super) struct Allocator {
    pub(super) name: &'static str,
    /// A text that only this allocator prints, by which a stripped program is told.
    pub(super) text: &'static str,
    /// What the names of its functions may start with.
    prefixes: &'static [&'static str],
    /// Some names without the prefix, of which a program with this allocator has at least one.
    telling: &'static [&'static str],
    /// The functions that take or give blocks.
    functions: &'static [(&'static str, Signature)],
    /// What the names of the functions that do neither start with.
    harmless: &'static [&'static str],
}

/// What a function of an allocator's means for the heap.
#[derive(Debug, PartialEq)]
pub(super) enum Meaning {
    Known(Signature),
    Harmless,
    Unknown,
}

pub(super) const ALLOCATORS: [Allocator; 2] = [
    Allocator {
        name: "mimalloc",
        text: "mimalloc: ",
        prefixes: &["mi_"],
        telling: &["free", "free_small_nonnull", "malloc_aligned", "option_get"],
        functions: &[
            ("malloc", Allocate(Bytes(0))),
            ("malloc_small", Allocate(Bytes(0))),
            ("malloc_aligned", Allocate(Bytes(0))),
            ("zalloc", Allocate(Bytes(0))),
            ("zalloc_small", Allocate(Bytes(0))),
            ("zalloc_aligned", Allocate(Bytes(0))),
            ("wmalloc_small", Allocate(Words(0))),
            ("wzalloc_small", Allocate(Words(0))),
            ("calloc", Allocate(Product(0))),
            ("calloc_aligned", Allocate(Product(0))),
            ("realloc", Resize(Bytes(1))),
            ("realloc_aligned", Resize(Bytes(1))),
            ("free", Free),
            ("free_size", Free),
            ("free_sized", Free),
            ("free_aligned", Free),
            ("free_size_aligned", Free),
            ("free_small", Free),
            ("free_small_nonnull", Free),
        ],
        harmless: &[
            "collect",
            "good_size",
            "is_",
            "option",
            "process_",
            "register_",
            "reserve_",
            "stats_",
            "thread_",
            "usable_size",
            "version",
        ],
    },
    Allocator {
        name: "jemalloc",
        text: "<jemalloc>",
        prefixes: &["_rjem_", "je_", ""],
        telling: &["mallocx", "sdallocx", "rallocx"],
        functions: &[
            ("malloc", Allocate(Bytes(0))),
            ("mallocx", Allocate(Bytes(0))),
            ("calloc", Allocate(Product(0))),
            ("aligned_alloc", Allocate(Bytes(1))),
            ("realloc", Resize(Bytes(1))),
            ("rallocx", Resize(Bytes(1))),
            ("free", Free),
            ("free_sized", Free),
            ("dallocx", Free),
            ("sdallocx", Free),
        ],
        // `_rjem_je_` starts the names of its inner functions.
        harmless: &[
            "je_",
            "mallctl",
            "malloc_stats_print",
            "malloc_usable_size",
            "nallocx",
            "sallocx",
        ],
    },
];

impl Allocator {
    /// The prefix of this allocator's functions, if the symbol is one that tells of it.
    pub(super) fn prefix_in(&self, symbol: &str) -> Option<&'static str> {
        let tells = |prefix: &&str| {
            symbol.strip_prefix(prefix).is_some_and(|it| self.telling.contains(&it))
        };
        self.prefixes.iter().copied().find(tells)
    }

    /// What a function means, if its symbol is one of this allocator's with that prefix.
    pub(super) fn meaning(&self, prefix: &str, symbol: &str) -> Option<Meaning> {
        let name = symbol.strip_prefix(prefix)?;
        match self.functions.iter().find(|(known, _)| *known == name) {
            Some(&(_, signature)) => Some(Meaning::Known(signature)),
            None if self.harmless.iter().any(|start| name.starts_with(start)) => {
                Some(Meaning::Harmless)
            }
            // Without a prefix, only the name of a function that resizes in place tells whose it is.
            None => (!prefix.is_empty() || name == "xallocx").then_some(Meaning::Unknown),
        }
    }
}
