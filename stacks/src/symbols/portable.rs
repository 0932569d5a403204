//! Names through `backtrace`, for platforms without ELF files.

use stackspy_model::{FrameData, Origin, SourceSection, path};

use super::classify::origin_of;
use super::lack::Lack;
use crate::RawFrame;

/// Names addresses.
#[derive(Default)]
pub(super) struct Symbols {
    /// Whether this report has asked for an address, and whether one was a Rust function's.
    has_asked: bool,
    has_found_rust: bool,
}

impl Symbols {
    /// Does nothing: `backtrace` names one address at a time, and keeps what it has read.
    pub(super) fn learn(&mut self, _: impl Iterator<Item = RawFrame>) {}

    /// The functions at an address, inlined ones first.
    pub(super) fn at_address(&mut self, address: usize) -> Vec<FrameData> {
        let unnamed = || FrameData { name: format!("{address:#x}"), ..FrameData::default() };
        self.resolve(address).unwrap_or_else(|| vec![unnamed()])
    }

    /// The functions at an address, if any has a name.
    pub(super) fn resolve(&mut self, address: usize) -> Option<Vec<FrameData>> {
        let mut frames = Vec::new();
        self.has_asked = true;
        // `resolve` expects a return address, and steps back into the call itself.
        backtrace::resolve((address + 1) as *mut _, |symbol| {
            let Some(name) = symbol.name().map(|name| path::from_msvc(&format!("{name:#}"))) else {
                return;
            };
            let section = symbol.filename().map(|file| {
                SourceSection::new(file.to_string_lossy(), symbol.lineno().unwrap_or(0))
                    .with_column(symbol.colno().unwrap_or(0))
            });
            // Without modules, a name that has no path is the only sign of libc.
            let is_c = !name.contains("::") && section.as_ref().is_none_or(is_c_source);
            let origin = origin_of(&name, section.as_ref(), is_c);
            self.has_found_rust |= name.contains("::");
            let type_argument =
                path::first_type_argument(&name).filter(|_| origin == Origin::Library);
            frames.push(FrameData {
                type_argument: type_argument.map(str::to_owned),
                name,
                section,
                origin,
                inlined: Some(true),
                ..FrameData::default()
            });
        });
        frames.last_mut()?.inlined = Some(false);
        Some(frames)
    }

    /// Says what the program's file lacked.
    pub(super) fn end_report(&mut self) -> Option<Lack> {
        let Self { has_asked, has_found_rust } = std::mem::take(self);
        (has_asked && !has_found_rust).then(|| Lack::Symbols { build_id: String::new() })
    }

    pub(super) fn release(&mut self) {
        backtrace::clear_symbol_cache();
    }
}

stackspy_process::if_supported_windows!({} else {
    impl Symbols {
        /// Names an offset in a module. No capture makes such a frame on this platform.
        pub(super) fn in_module(&mut self, _: u16, offset: u64) -> Vec<FrameData> {
            self.at_address(offset as usize)
        }
    }
});

fn is_c_source(section: &SourceSection) -> bool {
    !section.source().ends_with(".rs")
}
