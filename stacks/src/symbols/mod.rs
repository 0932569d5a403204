//! Names the frames of captured stacks.

mod naming;

pub use naming::{Namer, release_symbols};

if_ported!({
    pub(crate) mod elf;
    use elf::Symbols;
} else {
    mod portable;
    use portable::Symbols;
});
