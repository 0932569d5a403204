//! Capture and names through `backtrace`, for platforms that the fast walker has no port to.
//! Capture runs in the allocator hook.

use stackspy_report::{FrameData, SourceSection};

use crate::naming::origin_of;
use crate::{Depth, NativeStack, RawFrame, fallback};

/// Marks the point of capture by its own address.
pub struct Registers(#[expect(dead_code, reason = "gives the value an address")] u8);

impl Registers {
    /// The point of capture.
    #[inline(always)]
    pub fn here() -> Self {
        Self(0)
    }
}

/// Roughly the stack pointer of the calling function.
#[inline(always)]
pub fn stack_pointer() -> usize {
    let local = 0u8;
    std::hint::black_box(&raw const local).addr()
}

/// Nothing needs preparing here.
pub fn prepare(_: &Depth) {}

/// A captured stack, with room for what the caller derives from it.
#[derive(Default)]
pub struct Captured<T> {
    /// The default, since no stack is remembered here.
    pub memo: T,
    /// The frames.
    pub stack: NativeStack,
}

/// Captures whole stacks, whatever the depth.
#[derive(Default)]
pub struct Capturer<T>(Captured<T>);

impl<T: Default> Capturer<T> {
    /// Nothing depends on the thread here.
    pub fn move_to_this_thread(&mut self) {}

    /// Nothing depends on the depth here.
    pub fn set_depth(&mut self, _: &Depth) {}

    /// The callers of the function that owns `registers`.
    pub fn capture(&mut self, registers: &Registers) -> &mut Captured<T> {
        let base = std::ptr::from_ref(registers).addr();
        fallback::capture(base, &mut self.0.stack, RawFrame::absolute);
        self.0.memo = T::default();
        &mut self.0
    }

    /// The same, since captures here are always whole.
    pub fn capture_up_to(&mut self, registers: &Registers, _: usize) -> &NativeStack {
        &self.capture(registers).stack
    }
}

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

    pub(crate) fn end_report(&mut self) {}

    pub(crate) fn release(&mut self) {
        backtrace::clear_symbol_cache();
    }
}

fn is_c_source(section: &SourceSection) -> bool {
    !section.source().ends_with(".rs")
}
