//! Gives each Lua function and line a probe, once the function or one around it runs.

use std::rc::Rc;

use hashbrown::HashMap;
use mlua::ffi;
use stackspy::probe::Probe;
use stackspy::{Tag, unrecorded};

use crate::backend::{self, Handle, Proto};
use crate::functions::Function;
use crate::level::{Callee, Level};
use crate::vm::Vm;

#[derive(Default)]
pub(super) struct Probes {
    /// The probes of lines, by the source's number and the line.
    lines: HashMap<(usize, u32), Probe>,
}

impl Probes {
    /// The function of a prototype. It has a probe, unless it is one of ours.
    pub(super) fn function_of(
        &mut self,
        vm: &Vm,
        level: &Level,
        is_call: bool,
    ) -> Option<Rc<Function>> {
        let Callee::Lua(proto, _) = level.callee else { return None };
        let known = vm.functions.with(|all| Some(all.get(proto)?.function.clone()))?;
        // A chunk may be new, and lie just where one with the same name and shape did.
        let starts_chunk = is_call && proto.lines().0 == 0;
        let known =
            known.filter(|function| function.probe.get().is_some() || function.source.is_own);
        known.filter(|_| !starts_chunk).or_else(|| {
            unrecorded(|| {
                self.declare(vm, proto, level.handle).into_iter().next().map(|(_, it)| it)
            })
        })
    }

    pub(super) fn line_of(&mut self, vm: &Vm, level: &Level, line: u32) -> Option<&Probe> {
        let source = self.function_of(vm, level, false)?.source.number;
        self.lines.get(&(source, line))
    }

    /// Makes probes for a function and for all inside it, so that what never runs has a count of
    /// zero.
    fn declare(
        &mut self,
        vm: &Vm,
        outer: Proto,
        call: Option<Handle>,
    ) -> Vec<(Proto, Rc<Function>)> {
        let all = vm.functions.with(|all| all.learn_all(outer, call)).unwrap_or_default();
        for (proto, function) in all.iter().filter(|(_, function)| !function.source.is_own) {
            let Function { name, source, section, .. } = &**function;
            let create = |section, tag| {
                let probe = vm.engine.create_probe(name, section, name);
                probe.tag_as(tag, None);
                probe
            };
            function.probe.get_or_init(|| create(section.clone(), Tag::ROOT));
            for line in proto.lines_with_events() {
                let probe = || create(source.line(line), Tag::STATEMENT);
                self.lines.entry((source.number, line)).or_insert_with(probe);
            }
        }
        all
    }

    /// Pops a value. If it is a Lua function, the collector will run it with hooks off.
    ///
    /// # Safety
    /// `state` must be running a hook, and have that value on top.
    pub(super) unsafe fn take_finalizer(&mut self, vm: &Vm, state: *mut ffi::lua_State) {
        // SAFETY: The caller vouches for the value, which the call's arguments keep alive.
        let proto = unsafe {
            let proto = backend::proto_on_top(state);
            ffi::lua_pop(state, 1);
            proto
        };
        let is_marked = |proto| {
            let probe = vm.functions.with(|all| all.get(proto)?.function.probe.get().cloned());
            probe.flatten().is_some_and(|probe| probe.is_tagged_as(&Tag::UNCOUNTED))
        };
        let Some(proto) = proto.filter(|&proto| !is_marked(proto)) else { return };
        unrecorded(|| {
            vm.engine.add_note("Lua runs finalizers with hooks off, so they and the functions that only they call are not counted.");
            for (proto, function) in self.declare(vm, proto, None) {
                let line = |line| self.lines.get(&(function.source.number, line));
                let lines = proto.lines_with_events().into_iter().filter_map(line);
                lines
                    .chain(function.probe.get())
                    .for_each(|probe| probe.tag_as(Tag::UNCOUNTED, None));
            }
        });
    }
}
