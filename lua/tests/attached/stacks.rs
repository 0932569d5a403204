//! Lua frames in samples and allocation contexts.

use std::hint::black_box;
use std::time::Duration;

use mlua::{Function, Lua};
use stackspy::{AllocSpy, Budget, CpuSampler, Limit, Profile, View, measure};

use crate::support::time::{assert_share, burn, repeat_for, share};
use crate::support::{alone, assert_has};
use crate::{IS_JIT, attached, load};

const MS: Duration = Duration::from_millis(1);
const SPLIT: &str = include_str!("../../programs/split.lua");

fn sample(work: impl FnMut()) -> Profile {
    let sampler = CpuSampler::builder().all_threads(false).start().unwrap();
    repeat_for(800 * MS, work);
    sampler.close()
}

#[test]
fn a_split_is_read_directly_and_inside_coroutines_with_its_tier() {
    attached(|lua| {
        let split = load(lua, SPLIT);
        for in_coroutines in [false, true] {
            let profile = sample(|| split.call(in_coroutines).unwrap());
            assert_share(&profile, "heavy", 0.75);
            assert_share(&profile, "light", 0.25);
            let top = &profile.view(View::Guest).histogram()[0];
            assert_eq!((top.entry().name(), top.entry().section().unwrap().line()), ("heavy", 4));
            assert!(top.tier_weight(IS_JIT.into()) > top.total_weight() / 2);
        }
    });
}

#[inline(never)]
fn callback() {
    burn(9 * MS);
    black_box(());
}

#[inline(never)]
fn outside() {
    burn(9 * MS);
    black_box(1);
}

#[test]
fn a_rust_callback_gets_its_time_under_its_caller_and_the_host_keeps_its_own() {
    attached(|lua| {
        lua.globals()
            .set("rust", lua.create_function(|_, ()| Ok((callback(), 1).1)).unwrap())
            .unwrap();
        let script =
            load(lua, "local function caller()\n return 1 + rust() end\n return 1 + caller()");
        let profile = sample(|| (script.call::<()>(()).unwrap(), outside()).1);
        for name in ["::callback", "caller", "::outside"] {
            assert_share(&profile, name, 0.5);
        }
    });
}

#[test]
fn each_thread_has_its_vm_and_names_outlive_it() {
    alone(|| {
        let sampler = CpuSampler::builder().start().unwrap();
        let run = |name: &str| {
            let lua = Lua::new();
            let _attached = stackspy_lua::attach(&lua).unwrap();
            let split = load(&lua, &SPLIT.replace("heavy", name));
            repeat_for(400 * MS, || split.call(false).unwrap());
        };
        std::thread::scope(|threads| {
            threads.spawn(|| run("first"));
            threads.spawn(|| run("second"));
        });
        let profile = sampler.close();
        assert_share(&profile, "first", 0.375);
        assert_share(&profile, "second", 0.375);
    });
}

#[inline(never)]
fn through_rust(function: Function) -> mlua::Result<()> {
    black_box(function.call(()))
}

/// The frames of the largest context, without the closures around Rust callbacks.
fn largest_context(lua: &Lua, run: impl FnOnce()) -> String {
    lua.globals()
        .set("rust", lua.create_function(|_, function| through_rust(function)).unwrap())
        .unwrap();
    let spy = AllocSpy::builder().context_size(Limit::All).start().unwrap();
    run();
    let report = spy.close().unwrap();
    let frames = report.contexts()[0]
        .frames()
        .iter()
        .filter(|f| f.is_guest() || f.name().ends_with("through_rust"));
    frames.map(|frame| frame.name().rsplit("::").next().unwrap()).collect::<Vec<_>>().join(" < ")
}

const BIG: &str =
    "local function big()\n local t = {} for i = 1, 20000 do t[i] = i end return t end\n";

#[test]
fn lua_and_rust_frames_come_in_call_order() {
    attached(|lua| {
        let script = load(
            lua,
            &format!(
                "{BIG}local function b()\n rust(big) end\n local function a()\n rust(b) end\n a()"
            ),
        );
        let context = largest_context(lua, || script.call(()).unwrap());
        assert_eq!(context, "big < through_rust < rust < b < through_rust < rust < a < main chunk");
    });
}

#[test]
fn errors_tail_calls_and_coroutines_leave_the_right_stack() {
    attached(|lua| {
        let context = |code: &str| {
            let script = load(lua, &format!("{BIG}{code}"));
            largest_context(lua, || script.call(()).unwrap())
        };
        assert_eq!(
            context("pcall(error, 'x') pcall(coroutine.wrap(error)) big()"),
            "big < main chunk"
        );
        assert_eq!(
            context("local function tail()\n return big() end\n tail()"),
            "big < main chunk"
        );
        assert_eq!(context("pcall(big)"), "big < pcall < main chunk");
        // LuaJIT does not tell who resumed a coroutine.
        let resumed = context("coroutine.resume(coroutine.create(big))");
        assert_eq!(resumed, if IS_JIT { "big" } else { "big < resume < main chunk" });
        let thread = lua.create_thread(load(lua, &format!("{BIG}big()"))).unwrap();
        assert_eq!(largest_context(lua, || thread.resume(()).unwrap()), "big < main chunk");
    });
}

#[test]
fn bytes_agree_with_luas_own_count_and_budgets_work() {
    attached(|lua| {
        let trees = load(lua, &include_str!("../../programs/trees.lua").replace("1, 16", "1, 1"));
        // A resized block counts as new. So Lua's stack is grown first, with the room that our
        // hook takes, and the collector must not shrink it again.
        lua.gc_stop();
        measure(|| trees.call::<()>(()).unwrap());
        let (before, spy) = (lua.used_memory(), AllocSpy::builder().live(true).start().unwrap());
        trees.call::<()>(()).unwrap();
        let (report, grown) = (spy.close().unwrap(), (lua.used_memory() - before) as u64);
        // The compiler also resizes blocks that are older than the scope.
        let tolerance = u64::from(IS_JIT) * grown / 10;
        assert!(report.live_bytes().unwrap().abs_diff(grown) <= tolerance, "{grown}: {report}");
        assert_eq!(report.sites()[0].frame().name(), "build");
        assert_has(
            &Budget::new()
                .max_allocations(100)
                .try_check(|| trees.call::<()>(()))
                .unwrap_err()
                .to_string(),
            "build",
        );
    });
}

#[test]
fn allocations_in_a_hot_loop_go_to_their_function() {
    attached(|lua| {
        let script = load(
            lua,
            "local function make(t, i)\n t[i] = {} end\n local t = {}\n for i = 1, 5000 do make(t, i) end",
        );
        let report = measure(|| script.call::<()>(()).unwrap()).1;
        let of_make = report.sites().iter().filter(|site| site.frame().name() == "make");
        assert!(of_make.map(|site| site.allocations()).sum::<u64>() >= 4900, "{report}");
    });
}

#[test]
fn luajits_collector_is_labelled() {
    attached(|lua| {
        let script =
            load(lua, "keep = keep or {} for i = 1, 20000 do keep[i] = {} end collectgarbage()");
        let profile = sample(|| script.call(()).unwrap());
        let label = if IS_JIT { "[garbage collector]" } else { "collectgarbage" };
        assert!(share(&profile, label) > 0.0, "{profile}");
    });
}
