//! Gives each Lua function and line a probe, and enters it from the hook.

use std::ffi::c_int;

use hashbrown::HashMap;
use mlua::ffi;
use stackspy::probe::{Event, Probe};
use stackspy::{Tag, unrecorded};

use crate::backend::prototypes;
use crate::functions::Function;
use crate::hook::is_call;
use crate::vm::Vm;

/// A function as it was compiled, whether or not a closure of it was ever made.
pub(crate) struct Prototype {
    pub(crate) first_line: c_int,
    pub(crate) last_line: c_int,
    /// The lines that have code.
    pub(crate) lines: Vec<c_int>,
}

/// By the source's number and the lines.
#[derive(Default)]
pub(crate) struct Counts {
    functions: HashMap<(usize, c_int, c_int), Probe>,
    lines: HashMap<(usize, c_int), Probe>,
}

/// Enters the probe of a call or line event.
///
/// # Safety
/// The arguments must be those of a running hook.
pub(crate) unsafe fn count(vm: &Vm, state: *mut ffi::lua_State, event: &mut ffi::lua_Debug) {
    let (is_call, line) = (is_call(event.event), event.currentline);
    if !is_call && event.event != ffi::LUA_HOOKLINE {
        return;
    }
    let probe = unrecorded(|| {
        // SAFETY: The caller vouches for the event.
        let function = unsafe { vm.functions.try_borrow_mut().ok()?.at(state, event)?.clone() };
        let key = (function.source.number, event.linedefined, event.lastlinedefined);
        let mut counts = vm.counts.try_borrow_mut().ok()?;
        if !counts.functions.contains_key(&key) {
            // SAFETY: As above.
            counts.declare(vm, &function, unsafe { prototypes(vm, state, event) });
        }
        if is_call { counts.functions.get(&key) } else { counts.lines.get(&(key.0, line)) }.cloned()
    });
    if let Some(probe) = probe {
        drop(probe.enter(Event::new().with_tier(0)));
    }
}

impl Counts {
    /// Makes probes for a function, which is the first prototype, and for all inside it. So lines
    /// that never run have a count of zero.
    fn declare(&mut self, vm: &Vm, function: &Function, prototypes: Vec<Prototype>) {
        let source = &function.source;
        let probe = |name: &str, section, tag| {
            let probe = vm.engine.create_probe(name, section, name);
            probe.tag_as(tag, None);
            probe
        };
        for (at, Prototype { first_line, last_line, lines }) in prototypes.into_iter().enumerate() {
            let (name, section) = source
                .function(first_line, last_line, || (at == 0).then(|| function.name.to_string()));
            self.functions
                .entry((source.number, first_line, last_line))
                .or_insert_with(|| probe(&name, section, Tag::ROOT));
            for line in lines {
                self.lines
                    .entry((source.number, line))
                    .or_insert_with(|| probe(&name, source.line(line), Tag::STATEMENT));
            }
        }
    }
}
