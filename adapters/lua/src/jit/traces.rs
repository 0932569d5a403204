//! Follows the compiler: reports its compilations, and registers the code of its traces.

use std::ffi::{CStr, c_int};
use std::rc::Rc;

use hashbrown::HashMap;
use mlua::ffi;
use stackspy::guest::{GeneratedCode, GuestFrame};
use stackspy::probe::RunningCompilation;
use stackspy::unrecorded;

use super::layout::{Object, Recorder, State, TRACE, Trace};
use super::levels::{self, Levels};
use super::places::{Compiled, Recorded};
use super::{Fields, aborts};
use crate::functions::Function;
use crate::hook::{Mode, contain_panic};
use crate::level::Callee;
use crate::stack::{Context, Interpreted};
use crate::vm::Vm;

pub(super) struct Registered {
    _code: GeneratedCode,
    extra_stack: u16,
    /// For a sample whose walk has not found the code: the trace, and the function that it starts
    /// in.
    pub(super) frames: [GuestFrame; 2],
}

/// The registered traces, by their numbers.
pub(super) type Traces = HashMap<u16, Registered>;

/// The trace that is being recorded.
pub(super) struct Recording {
    running: RunningCompilation,
    parent: Option<u16>,
    /// The compiler's recorder; `None` if no stacks are wanted, or it was not found.
    recorder: Option<*const Recorder>,
    /// The state whose code is recorded, if that is known.
    state: Option<*mut State>,
    /// The function that the trace starts in.
    function: Option<GuestFrame>,
    recorded: Recorded,
}

/// Handles an event of the compiler. Its arguments are what has happened to a trace, the trace's
/// number, its function, the position there, and more.
pub(super) unsafe extern "C-unwind" fn on_trace(state: *mut ffi::lua_State) -> c_int {
    // SAFETY: LuaJIT passes those arguments, and none of these calls raises an error.
    unsafe {
        let handle_event = || {
            let Some(vm) = Vm::of(state) else { return };
            let (recording, number) =
                (vm.backend.recording.take(), ffi::lua_tointeger(state, 2) as u16);
            let aborted = vm.backend.just_aborted.take();
            vm.backend.is_compiling.set(false);
            match (CStr::from_ptr(ffi::lua_tostring(state, 1)).to_bytes(), recording) {
                (b"start", _) => return start(&vm, state, number, aborted),
                (b"stop", Some(recording)) => {
                    register(&vm, number, &recording);
                    recording.running.finish();
                }
                (b"abort", Some(recording)) => {
                    vm.backend.just_aborted.set(recording.state);
                    recording.running.fail(&aborts::reason(state, 5));
                }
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
        contain_panic(state, || unrecorded(handle_event));
    }
    0
}

/// # Safety
/// `handler` must be running the handler of that event. `aborted` is the state of the recording
/// that the last event has ended.
unsafe fn start(vm: &Vm, handler: *mut ffi::lua_State, number: u16, aborted: Option<*mut State>) {
    vm.backend.is_compiling.set(true);
    // SAFETY: The caller vouches for the arguments, and so for the recorder.
    let (parent, function, recorder, state) = unsafe {
        // A trace that goes on after a C function has -1 for its exit.
        let is_side_trace = ffi::lua_gettop(handler) > 5 && ffi::lua_tointeger(handler, 6) >= 0;
        let parent = is_side_trace.then(|| ffi::lua_tointeger(handler, 5) as u16);
        let function = ffi::lua_topointer(handler, 3);
        let fields = vm.backend.fields.filter(|_| vm.backend.wants_stacks.get());
        let recorder = fields.and_then(|fields| fields.find_recorder(number, function.addr()));
        let state = recorder.and_then(|recorder| {
            let restarted = aborted.filter(|_| !is_side_trace && is_return(*(*recorder).pc));
            // The recorder forgets its state if the handler is called while calls are watched.
            let candidates = [Some((*recorder).state), restarted, Some(vm.backend.main().cast())];
            let (state, levels) = candidates
                .into_iter()
                .flatten()
                .find_map(|state| Some((state, recorded_levels(state, handler, &*recorder)?)))?;
            // A signal in the trace can name only the callers that are known by then.
            let context = (Context::Ordinary, Interpreted::None);
            vm.functions.with(|functions| functions.walk(levels, context, |_| true));
            Some(state)
        });
        let callee = vm.backend.fields.map(|_| levels::callee(function.cast(), 0));
        (parent, callee.and_then(|callee| function_of(vm, callee)), recorder, state)
    };
    let name = function.as_ref().map_or_else(|| "a trace".to_owned(), |it| name_of(it));
    let reason = if parent.is_some() { "side exit" } else { "hot loop or call" };
    vm.backend.recording.replace(Some(Recording {
        running: vm.engine.compilations().start(&name, 1, reason),
        parent,
        recorder,
        state,
        function: function.map(|function| function.frame),
        recorded: Vec::new(),
    }));
}

/// Whether a bytecode is a return. A root trace starts at one only to take over from a recording
/// that has just met a recursion.
fn is_return(bytecode: u32) -> bool {
    matches!(bytecode as u8, 74..=76)
}

fn function_of(vm: &Vm, callee: Callee) -> Option<Rc<Function>> {
    let Callee::Lua(proto, _) = callee else { return None };
    vm.functions.with(|functions| {
        let known = functions.get(proto).map(|loaded| loaded.function.clone());
        known.unwrap_or_else(|| functions.learn(proto, None).function.clone())
    })
}

fn name_of(function: &Function) -> String {
    match function.name.starts_with("(anonymous)") {
        true => function.section.to_string(),
        false => function.name.clone(),
    }
}

/// The calls that the recorder is in. `None` unless `state` stands in the function that is being
/// recorded.
///
/// # Safety
/// `handler` must be running the handler of an event of this recorder, and `state` must be alive.
unsafe fn recorded_levels(
    state: *mut State,
    handler: *mut ffi::lua_State,
    recorder: &Recorder,
) -> Option<Levels> {
    // Older versions run the handler on the same state, and ours may be called by another.
    let most_handlers = if state == handler.cast() { 2 } else { 0 };
    // SAFETY: The interpreter stands still while its instruction is recorded.
    unsafe {
        let mut levels = Levels::from(state, (*state).base, 0);
        for _ in 0..=most_handlers {
            if levels.next_function() == recorder.function.addr() {
                return Some(Levels::from(state, levels.base, recorder.pc.wrapping_add(1).addr()));
            }
            levels.leave()?;
        }
    }
    None
}

/// Handles each bytecode that is about to be recorded.
pub(super) unsafe extern "C-unwind" fn on_record(state: *mut ffi::lua_State) -> c_int {
    // SAFETY: LuaJIT passes the running state, and `start` vouches for the recorder.
    unsafe {
        let handle_event = || {
            let vm = Vm::of(state)?;
            let mut recording = vm.backend.recording.try_borrow_mut().ok()?;
            let Recording { recorder, state: recorded_state, recorded, .. } = recording.as_mut()?;
            let recorder = &*(*recorder)?;
            let mut levels = recorded_levels((*recorded_state)?, state, recorder)?;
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
        contain_panic(state, || unrecorded(handle_event));
    }
    0
}

/// # Safety
/// The event that is being handled must be the event that ends the compilation of this trace.
unsafe fn register(vm: &Vm, number: u16, recording: &Recording) -> Option<()> {
    let Fields { global, .. } = vm.backend.fields?;
    let function = recording.recorder.and(recording.function)?;
    // SAFETY: The trace has just become one of the newest objects, which are all alive.
    let trace = unsafe {
        let objects =
            std::iter::successors((*global).newest_object.as_ref(), |it| it.next.as_ref());
        let traces = objects.take(16).filter(|object| object.kind == TRACE);
        let mut traces =
            traces.map(|object| &*std::ptr::from_ref::<Object>(object).cast::<Trace>());
        traces.find(|trace| trace.number == number)?
    };
    let section = function.entry().section().cloned();
    let unknown = GuestFrame::new(&format!("[trace {number}]"), section);
    vm.backend.traces.with(|traces| {
        let parent = recording.parent.and_then(|parent| traces.get(&parent));
        let parents_extra_stack = parent.map_or(0, |parent| parent.extra_stack);
        // SAFETY: The trace is whole, and stays alive during this event.
        let _code = unsafe { Compiled::new(trace, &recording.recorded) }
            .register([unknown, function], parents_extra_stack);
        let frames = [unknown, function].map(|frame| frame.with_tier(1));
        traces.insert(number, Registered { _code, extra_stack: trace.extra_stack, frames });
    })
}
