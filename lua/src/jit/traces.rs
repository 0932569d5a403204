//! Follows the compiler: reports its compilations, and registers the code of its traces.

use std::ffi::{CStr, c_int};

use hashbrown::HashMap;
use mlua::ffi;
use stackspy::guest::{GeneratedCode, GuestFrame};
use stackspy::probe::RunningCompilation;
use stackspy::unrecorded;

use super::layout::{Object, Recorder, TRACE, Trace};
use super::levels::{self, Levels};
use super::places::{Compiled, Recorded};
use super::{Fields, aborts};
use crate::hook::{Mode, contain_panic};
use crate::level::Callee;
use crate::stack::{Context, Interpreted};
use crate::vm::Vm;

pub(super) struct Registered {
    _code: GeneratedCode,
    extra_stack: u16,
    /// For a sample whose walk has not found the code: the trace, and the function that it starts in.
    pub(super) frames: [GuestFrame; 2],
}

/// By their numbers.
pub(super) type Traces = HashMap<u16, Registered>;

/// The trace that is being recorded.
pub(super) struct Recording {
    running: RunningCompilation,
    parent: u16,
    /// `None` if no stacks are wanted, or it was not found.
    recorder: Option<*const Recorder>,
    recorded: Recorded,
}

/// Takes what has happened to a trace, its number, its function, the position there, and more.
pub(super) unsafe extern "C-unwind" fn on_trace(state: *mut ffi::lua_State) -> c_int {
    // SAFETY: LuaJIT passes those arguments, and none of these calls raises an error.
    unsafe {
        let hear = || {
            let Some(vm) = Vm::of(state) else { return };
            let (recording, number) =
                (vm.backend.recording.take(), ffi::lua_tointeger(state, 2) as u16);
            vm.backend.is_compiling.set(false);
            match (CStr::from_ptr(ffi::lua_tostring(state, 1)).to_bytes(), recording) {
                (b"start", _) => return start(&vm, state, number),
                (b"stop", Some(recording)) => {
                    register(&vm, number, &recording);
                    recording.running.finish();
                }
                (b"abort", Some(recording)) => recording.running.fail(&aborts::reason(state, 5)),
                (b"flush", _) => {
                    vm.backend.traces.with(Traces::clear);
                    vm.engine.compilations().invalidate("all traces", 1, "flushed");
                }
                _ => {}
            }
            if vm.is_wanted() {
                vm.set_hooks(Mode::Armed);
            }
        };
        contain_panic(state, || unrecorded(hear));
    }
    0
}

/// # Safety
/// `state` must be running the handler of that event.
unsafe fn start(vm: &Vm, state: *mut ffi::lua_State, number: u16) {
    vm.backend.is_compiling.set(true);
    // SAFETY: The caller vouches for the arguments, and so for the recorder's state.
    let (is_side_trace, parent, name, recorder) = unsafe {
        // A trace that goes on after a C function has -1 for its exit.
        let is_side_trace = ffi::lua_gettop(state) > 5 && ffi::lua_tointeger(state, 6) >= 0;
        let function = ffi::lua_topointer(state, 3);
        let fields = vm.backend.fields.filter(|_| vm.backend.wants_stacks.get());
        let recorder = fields.and_then(|fields| fields.find_recorder(number, function.addr()));
        if let Some(recorder) = recorder {
            // A signal in the trace can name only the callers that are known by then.
            let levels = recorded_levels(state, &*recorder);
            let context = (Context::Ordinary, Interpreted::None);
            vm.functions.with(|functions| functions.walk(levels, context, |_| true));
        }
        let callee = vm.backend.fields.map(|_| levels::callee(function.cast(), 0));
        (is_side_trace, ffi::lua_tointeger(state, 5) as u16, name_of(vm, callee), recorder)
    };
    let reason = if is_side_trace { "side exit" } else { "hot loop or call" };
    let running = vm.engine.compilations().start(&name, 1, reason);
    let parent = if is_side_trace { parent } else { 0 };
    vm.backend.recording.replace(Some(Recording {
        running,
        parent,
        recorder,
        recorded: Vec::new(),
    }));
}

fn name_of(vm: &Vm, callee: Option<Callee>) -> String {
    let Some(Callee::Lua(proto, _)) = callee else { return "a trace".to_owned() };
    let name = vm.functions.with(|functions| {
        let known = functions.get(proto).map(|loaded| loaded.function.clone());
        let function = known.unwrap_or_else(|| functions.learn(proto, None).function.clone());
        match function.name.starts_with("(anonymous)") {
            true => function.section.to_string(),
            false => function.name.clone(),
        }
    });
    name.unwrap_or_default()
}

/// # Safety
/// `handler` must be running the handler of an event of this recorder.
unsafe fn recorded_levels(handler: *mut ffi::lua_State, recorder: &Recorder) -> Levels {
    // SAFETY: The interpreter stands still while its instruction is recorded.
    unsafe {
        let mut levels = Levels::from(recorder.state, (*recorder.state).base, 0);
        // Older versions run the handler on the same state.
        if recorder.state == handler.cast() {
            levels.leave();
        }
        Levels::from(recorder.state, levels.base, recorder.pc.wrapping_add(1).addr())
    }
}

/// Hears of each bytecode that is about to be recorded.
pub(super) unsafe extern "C-unwind" fn on_record(state: *mut ffi::lua_State) -> c_int {
    // SAFETY: LuaJIT passes the running state, and `start` vouches for the recorder.
    unsafe {
        let hear = || {
            let vm = Vm::of(state)?;
            let mut recording = vm.backend.recording.try_borrow_mut().ok()?;
            let Recording { recorder, recorded, .. } = recording.as_mut()?;
            let recorder = &*(*recorder)?;
            let mut levels = recorded_levels(state, recorder);
            let above = (recorder.base_slot as usize).checked_sub(2)? * size_of::<u64>();
            let trace_base = levels.base.checked_sub(above)?;
            let inlined =
                std::iter::from_fn(|| (levels.base >= trace_base).then(|| levels.next())?);
            let inlined = inlined.filter(|level| matches!(level.callee, Callee::Lua(..)));
            let mut place = Vec::new();
            let add = |frame| {
                place.push(frame);
                true
            };
            vm.functions.with(|all| all.walk(inlined, (Context::Ordinary, Interpreted::None), add));
            // What has led to no instruction is not needed.
            let first = recorder.trace.next_instruction as usize;
            while recorded.pop_if(|(earlier, _)| *earlier >= first).is_some() {}
            recorded.push((first, place.into()));
            Some(())
        };
        contain_panic(state, || unrecorded(hear));
    }
    0
}

/// # Safety
/// It must be the event that ends the compilation of this trace.
unsafe fn register(vm: &Vm, number: u16, recording: &Recording) -> Option<()> {
    let Fields { global, .. } = vm.backend.fields?;
    let function = *recording.recorded.first()?.1.last()?;
    // SAFETY: The trace has just become one of the newest objects, which are all alive.
    let trace = unsafe {
        let objects =
            std::iter::successors((*global).newest_object.as_ref(), |it| it.next.as_ref());
        let traces = objects.take(16).filter(|object| object.kind == TRACE);
        let mut traces =
            traces.map(|object| &*std::ptr::from_ref::<Object>(object).cast::<Trace>());
        traces.find(|trace| trace.number == number)?
    };
    let section = function.at_line(0).entry().section().cloned();
    let unknown = GuestFrame::new(&format!("[trace {number}]"), section);
    vm.backend.traces.with(|traces| {
        let parents_extra_stack = traces.get(&recording.parent).map_or(0, |it| it.extra_stack);
        // SAFETY: As above.
        let _code = unsafe { Compiled::new(trace, &recording.recorded) }
            .register(unknown, parents_extra_stack);
        let frames = [unknown, function.at_line(0)].map(|frame| frame.with_tier(1));
        traces.insert(number, Registered { _code, extra_stack: trace.extra_stack, frames });
    })
}
