//! Names through `backtrace`, for platforms that the fast walker has no port to.

use stackspy_report::{FrameData, SourceSection};

use super::naming::origin_of;

/// Names addresses.
#[derive(Default)]
pub(crate) struct Symbols;

impl Symbols {
    /// The functions at an address, inlined ones first.
    pub(crate) fn at_address(&mut self, address: usize) -> Vec<FrameData> {
        let mut frames = Vec::new();
        // `resolve` expects a return address, and steps back into the call itself.
        backtrace::resolve((address + 1) as *mut _, |symbol| {
            let Some(name) = symbol.name().map(|name| format!("{name:#}")) else { return };
            let section = symbol.filename().map(|file| {
                SourceSection::new(file.to_string_lossy(), symbol.lineno().unwrap_or(0))
                    .with_column(symbol.colno().unwrap_or(0))
            });
            // Without modules, a name that has no path is the only sign of libc.
            let is_c = !name.contains("::") && section.as_ref().is_none_or(is_c_source);
            let origin = origin_of(&name, section.as_ref(), is_c);
            frames.push(FrameData {
                name,
                section,
                origin,
                inlined: Some(true),
                ..FrameData::default()
            });
        });
        match frames.last_mut() {
            Some(physical) => physical.inlined = Some(false),
            None => {
                frames.push(FrameData { name: format!("{address:#x}"), ..FrameData::default() })
            }
        }
        frames
    }

    /// No capture makes such a frame here.
    pub(crate) fn in_module(&mut self, _: u16, offset: u64) -> Vec<FrameData> {
        self.at_address(offset as usize)
    }

    /// `backtrace` has its own.
    pub(crate) fn needs_decompressor(&self) -> bool {
        false
    }

    pub(crate) fn end_report(&mut self) {}

    pub(crate) fn release(&mut self) {
        backtrace::clear_symbol_cache();
    }
}

fn is_c_source(section: &SourceSection) -> bool {
    !section.source().ends_with(".rs")
}
