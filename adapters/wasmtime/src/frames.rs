//! Gives each range of a module's machine code its frames. Trampolines get none.

use std::borrow::Cow;
use std::collections::HashMap;
use std::iter::Peekable;

use stackspy::SourceSection;
use stackspy::guest::{GeneratedCode, GeneratedCodeBuilder, GuestFrame, Unwinding};
use wasmtime::ModuleFunction;

use crate::debug_info::{self, CoreModule, SourceFrame};
use crate::error::AttachError;
use crate::{Compiled, tier};

pub(crate) fn describe<'a>(
    compiled: &'a impl Compiled,
    name: Option<&str>,
    wasm: &[u8],
) -> Result<GeneratedCodeBuilder<'a>, AttachError> {
    // Both compilers keep a frame pointer in every function and trampoline.
    let mut code = GeneratedCode::builder(compiled.text(), Unwinding::FramePointer);
    if let Some(tier) = tier::of(compiled.engine()) {
        code = code.tier(tier);
    }
    let functions: Vec<_> = compiled.functions().collect();
    let originals = debug_info::read(wasm)?;
    let mut described = with_originals(&functions, &originals)?;
    described.sort_by_key(|function| function.compiled.offset);

    let name = name.or(compiled.name()).unwrap_or("wasm");
    let has_one_module = functions.iter().all(|function| function.module == functions[0].module);
    let mut address_map = compiled.address_map().into_iter().flatten().peekable();
    let mut inlined = Inlined::new();
    for function in described {
        let source = match has_one_module {
            true => Cow::Borrowed(name),
            false => Cow::Owned(format!("{name}[{}]", function.compiled.module.as_u32())),
        };
        code = function.add_to(code, &source, &mut address_map, &mut inlined);
    }
    Ok(code)
}

struct Function<'a> {
    compiled: &'a ModuleFunction,
    /// The function's module, and its position among the bodies there.
    original: Option<(&'a CoreModule<'a>, usize)>,
}

/// A component's own modules come first, and then the adapters that wasmtime has made.
fn with_originals<'a>(
    functions: &'a [ModuleFunction],
    originals: &'a [CoreModule<'a>],
) -> Result<Vec<Function<'a>>, AttachError> {
    let mut counts = vec![0; originals.len()];
    let pair = |compiled: &'a ModuleFunction| {
        let module = compiled.module.as_u32() as usize;
        let original = counts.get_mut(module).map(|count| {
            *count += 1;
            (&originals[module], *count - 1)
        });
        Function { compiled, original }
    };
    let paired = functions.iter().map(pair).collect();
    let is_same = counts.into_iter().eq(originals.iter().map(|module| module.bodies.len()));
    if is_same { Ok(paired) } else { Err(AttachError::OtherWasm) }
}

/// The frames of inlined functions, by the mangled name and the file.
type Inlined<'a> = HashMap<(Option<&'a [u8]>, Option<&'a str>), GuestFrame>;

fn frame(mangled: &str, source: &str) -> GuestFrame {
    let name = addr2line::demangle_auto(mangled.into(), None);
    GuestFrame::new(&name, SourceSection::new(source, 0).with_language("wasm"))
}

impl<'a> Function<'a> {
    /// Takes the function's entries from the address map.
    fn add_to<'c>(
        &self,
        mut code: GeneratedCodeBuilder<'c>,
        source: &str,
        address_map: &mut Peekable<impl Iterator<Item = (usize, Option<u32>)>>,
        inlined: &mut Inlined<'a>,
    ) -> GeneratedCodeBuilder<'c> {
        let (mut start, end) = (self.compiled.offset, self.compiled.offset + self.compiled.len);
        let entry = self.original.and_then(|(module, body)| module.entry_of(body));
        let file = entry.as_ref().and_then(|entry| entry.file);
        let own = frame(&self.name(entry.as_ref()), file.unwrap_or(source));
        let at_entry = own.at_line(entry.as_ref().map_or(0, |entry| entry.line));
        let Some((module, body)) = self.original.filter(|_| entry.is_some()) else {
            return code.frames(start..end, [own]);
        };

        let mut frames = vec![at_entry];
        while let Some((offset, in_wasm)) = address_map.next_if(|&(offset, _)| offset < end) {
            if offset < start {
                continue;
            }
            code = code.frames(start..offset, frames.drain(..));
            start = offset;
            let found = in_wasm.map(|offset| module.frames_at(body, offset as usize));
            let found = found.unwrap_or_default();
            let Some((outermost, inner)) = found.split_last() else {
                frames.push(at_entry);
                continue;
            };
            frames.extend(inner.iter().map(|found| {
                let make =
                    || frame(&found.name().unwrap_or_default(), found.file.unwrap_or(source));
                inlined.entry((found.mangled, found.file)).or_insert_with(make).at_line(found.line)
            }));
            // A line of another file is that of a macro.
            frames.push(if outermost.file == file {
                own.at_line(outermost.line)
            } else {
                at_entry
            });
        }
        code.frames(start..end, frames)
    }

    fn name(&self, entry: Option<&SourceFrame<'a>>) -> Cow<'a, str> {
        let by_number = || format!("wasm-function[{}]", self.compiled.index.as_u32()).into();
        let in_name_section = self.compiled.name.as_deref().map(Cow::Borrowed);
        in_name_section.or_else(|| entry?.name()).unwrap_or_else(by_number)
    }
}
