//! Names the frames of captured stacks.

#[cfg(feature = "symbol-files")]
mod afterwards;
mod classify;
mod closures;
mod lack;
mod naming;
#[cfg(feature = "symbol-files")]
mod renaming;

#[cfg(feature = "symbol-files")]
pub use afterwards::SymbolFile;
pub use naming::{Namer, release_symbols};

stackspy_process::if_linux_port!({
    mod elf;
    mod known;
    pub(crate) mod loaded;
    #[cfg(feature = "symbol-files")]
    mod module_set;
    use loaded::Symbols;
    #[cfg(feature = "symbol-files")]
    pub use module_set::ModuleSet;
} else {
    #[cfg(feature = "symbol-files")]
    #[allow(dead_code, reason = "a part serves only the modules of this process")]
    mod elf;
    mod portable;
    use portable::Symbols;
});

stackspy_process::if_supported_windows!({
    mod windows;
});
