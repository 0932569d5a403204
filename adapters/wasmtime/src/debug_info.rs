//! Reads the DWARF of the core modules in a WebAssembly binary.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;

use addr2line::gimli::{self, EndianSlice, LittleEndian};
use wasmparser::{Encoding, Parser, Payload};

use crate::error::AttachError;

type Dwarf<'a> = addr2line::Context<EndianSlice<'a, LittleEndian>>;

#[derive(Default)]
pub(crate) struct CoreModule<'a> {
    /// Where each function lies in the binary.
    pub(crate) bodies: Vec<Range<usize>>,
    /// DWARF's addresses count from here.
    code_start: usize,
    sections: HashMap<&'a str, &'a [u8]>,
    dwarf: Option<Dwarf<'a>>,
}

/// A function, and the line in it that an address belongs to.
pub(crate) struct SourceFrame<'a> {
    pub(crate) mangled: Option<&'a [u8]>,
    pub(crate) file: Option<&'a str>,
    /// The line; 0 if unknown.
    pub(crate) line: u32,
}

impl<'a> SourceFrame<'a> {
    pub(crate) fn name(&self) -> Option<Cow<'a, str>> {
        self.mangled.map(String::from_utf8_lossy)
    }
}

fn damaged(cause: impl ToString) -> AttachError {
    AttachError::Damaged(cause.to_string())
}

/// The core modules, in the order of the binary. The text format has no DWARF, and gives none.
pub(crate) fn read(wasm: &[u8]) -> Result<Vec<CoreModule<'_>>, AttachError> {
    if !wasm.starts_with(b"\0asm") {
        return Ok(Vec::new());
    }
    let (mut modules, mut open) = (Vec::new(), None::<CoreModule>);
    for payload in Parser::new(0).parse_all(wasm) {
        match (payload.map_err(damaged)?, &mut open) {
            (Payload::Version { encoding: Encoding::Module, .. }, _) => {
                open = Some(CoreModule::default());
            }
            (Payload::CodeSectionStart { range, .. }, Some(module)) => {
                module.code_start = range.start;
            }
            (Payload::CodeSectionEntry(body), Some(module)) => module.bodies.push(body.range()),
            (Payload::CustomSection(section), Some(module)) => {
                module.sections.insert(section.name(), section.data());
            }
            (Payload::End(_), _) => modules.extend(open.take()),
            _ => {}
        }
    }
    modules.iter_mut().try_for_each(CoreModule::load_dwarf).map_err(damaged)?;
    Ok(modules)
}

impl CoreModule<'_> {
    fn load_dwarf(&mut self) -> gimli::Result<()> {
        if self.sections.contains_key(".debug_info") {
            let section = |id: gimli::SectionId| {
                let bytes = self.sections.get(id.name()).copied().unwrap_or_default();
                gimli::Result::Ok(EndianSlice::new(bytes, LittleEndian))
            };
            self.dwarf = Some(Dwarf::from_dwarf(gimli::Dwarf::load(section)?)?);
        }
        Ok(())
    }

    /// The function of a body at its first line, if DWARF knows it.
    pub(crate) fn entry_of(&self, body: usize) -> Option<SourceFrame<'_>> {
        let Range { start, end } = self.bodies[body];
        let [low, high] = [start, end].map(|offset| (offset - self.code_start) as u64);
        // The declarations of the function's locals may have no line.
        let (first, ..) = self.dwarf.as_ref()?.find_location_range(low, high).ok()?.next()?;
        self.frames_at(body, first.max(low) as usize + self.code_start).pop()
    }

    /// The functions at an offset, innermost first. An offset outside the body is of a function
    /// that wasmtime has inlined, and has none.
    pub(crate) fn frames_at(&self, body: usize, offset: usize) -> Vec<SourceFrame<'_>> {
        let dwarf = self.dwarf.as_ref().filter(|_| self.bodies[body].contains(&offset));
        let found = dwarf.and_then(|dwarf| {
            dwarf.find_frames((offset - self.code_start) as u64).skip_all_loads().ok()
        });
        let Some(mut found) = found else { return Vec::new() };
        let frames = std::iter::from_fn(|| found.next().ok()?).map(|frame| SourceFrame {
            mangled: frame.function.map(|function| function.name.slice()),
            file: frame.location.as_ref().and_then(|location| location.file),
            line: frame.location.and_then(|location| location.line).unwrap_or(0),
        });
        frames.collect()
    }
}
