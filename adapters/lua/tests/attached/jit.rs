//! LuaJIT's compiled code is observed where it runs, and scripts keep the `jit` library.

use std::time::Duration;

use mlua::ffi::{LUA_MASKCOUNT, lua_gethook, lua_sethook};
use stackspy::probe::{CompilationStage, Engine};
use stackspy::{AllocSpy, CpuSampler, Limit, measure};

use crate::support::assert_has;
use crate::support::time::{repeat_for, share};
use crate::{attach_for_counts, attached, guests, load, whole_lua};

#[test]
fn what_the_compiler_sinks_is_not_allocated_and_the_rest_has_its_inlined_frame_and_rust_caller() {
    #[inline(never)]
    fn host(script: &mlua::Function) {
        script.call::<()>(()).unwrap();
    }
    attached(|lua| {
        let text = "local function pair(a, b) return { first = a, second = b } end
            local function box(i)
              return { i }
            end
            local kept, sum = {}, 0
            local function run() for i = 1, 30000 do
              kept[1] = box(i)
              sum = sum + pair(i, 2).first
            end end
            return run";
        let script = load(lua, text).call(()).unwrap();
        let first_run = measure(|| host(&script)).1;
        assert!(first_run.allocations() < 30_300, "{first_run}");
        let spy = AllocSpy::builder().context_size(Limit::All).start().unwrap();
        host(&script);
        let report = spy.close().unwrap();
        let (largest, frames) = (&report.contexts()[0], report.contexts()[0].frames());
        assert!(largest.allocations() > 29_700, "{report}");
        assert_eq!(guests(frames), "box:3 < run:7");
        assert_eq!((frames[0].tier(), frames[0].is_inlined()), (Some(1), true));
        assert!(frames.iter().any(|frame| frame.name().ends_with("::host")), "{report}");
    });
}

#[test]
fn a_stretch_of_a_trace_that_allocates_for_two_functions_says_that_only_the_trace_is_known() {
    attached(|lua| {
        let text = "local function a() return {} end
            local function b() return {} end
            for i = 1, 30000 do kept = { a(), b() } end";
        let script = load(lua, text);
        let report = measure(|| script.call::<()>(()).unwrap()).1;
        assert_eq!(guests(report.contexts()[0].frames()), "[trace 1]:1 < main chunk:3");
    });
}

#[test]
fn a_recursion_that_is_compiled_inside_a_coroutine_keeps_its_lines() {
    attached(|lua| {
        let text = include_str!("../../programs/trees.lua").replace("1, 16", "1, 4");
        let script = lua.create_thread(load(lua, &text)).unwrap();
        let report = measure(|| script.resume::<()>(()).unwrap()).1;
        let of_build = report.sites().iter().filter(|site| site.frame().name() == "build");
        let named: u64 = of_build.map(|site| site.allocations()).sum();
        assert!(named >= 4 * 4095, "{report}");
    });
}

#[test]
fn a_script_keeps_its_own_profiler_and_its_own_handler_of_traces() {
    attached(|lua| {
        let text = "local profiler, received = require('jit.profile'), 0
            profiler.start('i1', function() end)
            profiler.stop()
            local function handler(what) if what == 'stop' then received = received + 1 end end
            jit.attach(handler, 'trace')
            for i = 1, 1000 do kept = { i } end
            jit.attach(handler)
            for i = 1, 1000 do kept = { i } end
            return received";
        let script = load(lua, text);
        let (received, report) = measure(|| script.call::<u32>(()).unwrap());
        let log = Engine::global().compilations().log();
        let events = log.events().iter().filter(|event| event.root_name() == "main chunk");
        let finished = events.filter(|event| event.stage() == CompilationStage::Finished);
        assert_eq!((received, finished.count()), (1, 2));
        assert!(report.allocations() >= 2000);
    });
}

#[test]
fn an_aborted_trace_has_its_reason() {
    let lua = whole_lua();
    let (engine, _attached) = attach_for_counts(&lua);
    load(&lua, "for i = 1, 200 do local f = function() return i end end").call::<()>(()).unwrap();
    assert_has(
        &format!("{:?}", engine.compilations().log().events()),
        "a bytecode cannot be compiled",
    );
}

#[test]
fn a_hook_whose_events_the_vm_has_overwritten_is_set_anew() {
    attached(|lua| {
        let text = "jit.off() local function work() for _ = 1, 1e5 do end end work()";
        let script = load(lua, text);
        let sampler = CpuSampler::builder().all_threads(false).start().unwrap();
        // SAFETY: The closure runs as a C function, and keeps the hook's function.
        unsafe {
            lua.exec_raw::<()>((), |state| {
                while lua_gethook(state).is_none() {}
                lua_sethook(state, lua_gethook(state), LUA_MASKCOUNT, i32::MAX);
            })
        }
        .unwrap();
        repeat_for(Duration::from_millis(400), || script.call(()).unwrap());
        let profile = sampler.close();
        assert!(share(&profile, "work") > 0.5, "{profile}");
    });
}
