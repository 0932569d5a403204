//! The host's hook and memory limit keep working, and detaching leaves things as they were.

use std::cell::Cell;
use std::rc::Rc;

use mlua::{Function, HookTriggers, Lua, VmState};
use stackspy::probe::Engine;
use stackspy::{CpuSampler, CpuTracer, measure};
use stackspy_lua::{AttachError, attach};

use crate::support::{alone, assert_has};
use crate::{IS_JIT, attached, load};

#[test]
fn the_hosts_count_hook_fires_just_as_often_and_can_end_a_script() {
    attached(|lua| {
        if IS_JIT {
            lua.load("jit.off()").exec().unwrap();
        }
        let calls = Rc::new(Cell::new(0));
        let for_hook = calls.clone();
        let count =
            move |_: &Lua, _: &mlua::debug::Debug| match for_hook.replace(for_hook.get() + 1) {
                1000 => Err(mlua::Error::runtime("timed out")),
                _ => Ok(VmState::Continue),
            };
        lua.set_global_hook(HookTriggers::new().every_nth_instruction(1000), count).unwrap();
        let script =
            load(lua, "coroutine.wrap(function(n) for i = 1, n do local t = {} end end)(...)");
        let fired = || script.call::<()>(100_000).map(|()| calls.take()).unwrap();
        let undisturbed: u32 = fired();
        let _sampler = CpuSampler::builder().start().unwrap();
        CpuTracer::find(Engine::global()).set_collecting(true);
        let disturbed = measure(fired).0;
        assert!(
            undisturbed >= 200 && disturbed.abs_diff(undisturbed) <= 1,
            "{undisturbed} and {disturbed}"
        );
        assert_has(&measure(|| script.call::<()>(1e15)).0.unwrap_err().to_string(), "timed out");
    });
}

#[test]
fn the_memory_limit_holds() {
    attached(|lua| {
        lua.set_memory_limit(lua.used_memory() + (1 << 20)).unwrap();
        let script = load(lua, "local t = {} for i = 1, 1e9 do t[i] = {} end");
        assert!(matches!(measure(|| script.call::<()>(())).0, Err(mlua::Error::MemoryError(_))));
    });
}

#[test]
fn the_guard_and_the_vm_may_be_dropped_in_either_order() {
    alone(|| {
        let _sampler =
            CpuSampler::builder().period(std::time::Duration::from_micros(100)).start().unwrap();
        for round in 0..100 {
            let lua = Lua::new();
            let resume =
                |lua: &Lua| lua.load("return coroutine.resume").eval::<Function>().unwrap();
            let (before, guard) = (resume(&lua), attach(&lua).unwrap());
            assert!(matches!(attach(&lua), Err(AttachError::AlreadyAttached)));
            let script =
                "co = coroutine.wrap(function() while true do coroutine.yield({}) end end) co()";
            measure(|| lua.load(script).exec().unwrap());
            if round % 2 == 0 {
                drop(guard);
                assert_eq!(resume(&lua), before);
                measure(|| lua.load("co()").exec().unwrap());
            } else {
                drop((before, lua));
                drop(guard);
            }
        }
    });
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_tick_may_come_at_any_instruction_while_a_coroutines_stack_moves() {
    attached(|lua| {
        // A new coroutine's stack has no room for that many results.
        let wrap = load(lua, "return coroutine.wrap(table.unpack or unpack)");
        let [first, second] = [(); 2].map(|()| wrap.call::<Function>(()).unwrap());
        let empty = lua.create_table().unwrap();
        let unpack = |function: Function| function.call::<()>((&empty, 1, 50)).unwrap();
        // Naming the functions would take many instructions.
        measure(|| unpack(first));
        let profile = crate::support::stepping::sample_each_instruction(|| unpack(second));
        assert!(profile.total(stackspy::Metric::Samples) > 1000, "{profile}");
    });
}
