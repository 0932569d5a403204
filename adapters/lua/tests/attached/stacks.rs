//! Lua frames in samples and allocation contexts.

use std::hint::black_box;
use std::time::Duration;

use mlua::{Function, Lua};
use stackspy::{AllocSpy, Budget, CpuSampler, Limit, Metric, Profile, View, measure};

use crate::support::time::{assert_near, assert_share, burn, repeat_for, share};
use crate::support::{alone, assert_has};
use crate::{FINALIZED, IS_JIT, attached, guests, load};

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
            // A JIT may leave either loop slower than the other, so the script tells the true split.
            let (mut heavy, mut light) = (0.0, 0.0);
            let profile = sample(|| {
                let seconds: (f64, f64) = split.call(in_coroutines).unwrap();
                (heavy, light) = (heavy + seconds.0, light + seconds.1);
            });
            let samples = profile.total(Metric::Samples);
            assert_near(share(&profile, "heavy"), heavy / (heavy + light), samples, &profile);
            assert_near(1.0 - share(&profile, "light"), heavy / (heavy + light), samples, &profile);
            let top = &profile.view(View::Guest).histogram()[0];
            assert_eq!((top.entry().name(), top.entry().section().unwrap().line()), ("heavy", 4));
            let log = stackspy::probe::Engine::global().compilations().log();
            assert!(top.tier_weight(IS_JIT.into()) > top.total_weight() / 2, "{log}");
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

#[test]
fn stacks_change_no_programs_allocations() {
    for name in ["fib", "trees", "strings", "generators", "split"] {
        let path = format!("{}/programs/{name}.lua", env!("CARGO_MANIFEST_DIR"));
        let [without, with] = [false, true].map(|wants_stacks| {
            let lua = Lua::new();
            let _attached = wants_stacks.then(|| stackspy_lua::attach(&lua).unwrap());
            // When the collector runs depends on the bytes that attaching has taken.
            lua.gc_collect().unwrap();
            lua.gc_stop();
            let script = lua.load(std::path::Path::new(&path)).into_function().unwrap();
            measure(|| script.call::<()>(()).unwrap()).1.allocations()
        });
        // LuaJIT's compiler allocates too, and when it starts depends on addresses and on chance.
        let tolerance = if IS_JIT { 100 + without / 100 } else { 0 };
        assert!(with.abs_diff(without) <= tolerance, "{name}: {with} for {without}");
    }
}

#[test]
fn a_site_has_its_line_and_is_headed_by_what_was_made() {
    attached(|lua| {
        let text = "local function make(i)
              local t = {}
              local s = 'number ' .. i
              return function() end
            end
            for i = 1, 9 do make(i) end";
        let script = load(lua, text);
        let text = measure(|| script.call::<()>(()).unwrap()).1.to_string();
        let lines: Vec<_> = text.lines().collect();
        for (kind, line) in [("table ", ":2"), ("string ", ":3"), ("closure ", ":4")] {
            let is_it = |pair: &[&str]| pair[0].starts_with(kind) && pair[1].ends_with(line);
            assert!(lines.windows(2).any(is_it), "{kind}: {text}");
        }
    });
}

#[test]
fn samples_name_the_line_that_ran() {
    attached(|lua| {
        let text = "local sum = 0
            for i = 1, 150000 do sum = sum + i % 7 end
            for i = 1, 50000 do sum = sum + i % 7 end";
        let script = load(lua, text);
        let profile = sample(|| script.call(()).unwrap());
        let on_line = |place: &str| {
            let stacks = profile.contexts();
            let here = stacks.iter().filter(|stack| guests(stack.frames()) == place);
            here.map(|stack| stack.value(Metric::Samples)).sum::<u64>()
        };
        let (second, third) = (on_line("main chunk:2"), on_line("main chunk:3"));
        assert!(second + third > profile.total(Metric::Samples) / 2, "{profile}");
        assert_near(second as f64 / (second + third) as f64, 0.75, second + third, &profile);
    });
}

#[test]
fn a_c_function_keeps_its_time_when_it_calls_back() {
    attached(|lua| {
        let text = "local function on_match() end
            string.gsub(..., 'a*b', on_match)";
        let (script, subject) =
            (load(lua, text), lua.create_string("a".repeat(600) + "-b").unwrap());
        let profile = sample(|| script.call(&subject).unwrap());
        assert!(share(&profile, "gsub") > 0.9 && share(&profile, "on_match") < 0.05, "{profile}");
    });
}

#[test]
fn a_finalizers_time_has_a_row() {
    attached(|lua| {
        let slow = "local function release() local n = 0 for i = 1, 3e5 do n = n + i % 7 end end";
        let script = load(lua, &format!("{slow} {FINALIZED} collectgarbage()"));
        let profile = sample(|| script.call(()).unwrap());
        assert!(share(&profile, "[finalizers]") > 0.5, "{profile}");
    });
}

#[test]
fn a_vm_that_another_has_called_through_rust_has_both_stacks() {
    attached(|outer| {
        let inner = Lua::new();
        let _attached = stackspy_lua::attach(&inner).unwrap();
        let taken = std::rc::Rc::new(std::cell::RefCell::new(String::new()));
        let (for_lua, sampler) = (taken.clone(), CpuSampler::builder().start().unwrap());
        sampler.set_collecting(false);
        let take = inner.create_function(move |_, ()| {
            let samples = sampler.take_sample();
            for_lua.replace(samples.iter().filter_map(|it| it.frames()).map(guests).collect());
            Ok(())
        });
        inner.globals().set("take", take.unwrap()).unwrap();
        let called = load(&inner, &format!("{BIG}big() take() take = big"));
        let enter = outer.create_function(move |_, ()| called.call::<()>(()));
        outer.globals().set("enter", enter.unwrap()).unwrap();
        let script = load(outer, "local function a()\n enter() end\n a()");
        let context = largest_context(outer, || script.call(()).unwrap());
        assert_eq!(context, "big < main chunk < enter < a < main chunk");
        assert_eq!(*taken.borrow(), "take < main chunk:3 < enter < a:2 < main chunk:3");
        let profile = sample(|| script.call(()).unwrap());
        assert!(share(&profile, "a") >= share(&profile, "big") && share(&profile, "big") > 0.0);
    });
}

#[test]
fn a_stack_of_any_depth_keeps_its_innermost_frames() {
    attached(|lua| {
        let text = "local size = ... local function down(n)
              if n == 0 then return #string.rep('x', size) end
              return 1 + down(n - 1)
            end
            down(10000)";
        let script = load(lua, text);
        // The collector is stopped, so that Lua's stack stays grown.
        lua.gc_stop();
        script.call::<()>(1).unwrap();
        let spy = AllocSpy::builder().context_size(Limit::All).start().unwrap();
        script.call::<()>(5_000_000).unwrap();
        let report = spy.close().unwrap();
        let frames = report.contexts()[0].frames();
        assert!(guests(frames).starts_with("rep < down:2 < down:3 < down:3"), "{report}");
        assert!(frames.iter().any(|frame| frame.name() == "[stack cut]"), "{report}");
    });
}

#[test]
fn a_table_has_the_line_of_its_constructor_or_else_that_of_its_function() {
    attached(|lua| {
        lua.load("if jit then jit.off() end").exec().unwrap();
        let text = "local function make(n, flag, other)
              if n == 1 then return {} end
              if n < 0 then
                return { 1, 2 }
              elseif flag then
                return {}
              end
              if n == other then
                tostring(true)
                local after_call = {}
                local nested = {
                  1, {},
                }
                return
              end
              if n + 1 == 9 then return {} end
              return {}
            end
            return make";
        let make: Function = load(lua, text).call(()).unwrap();
        // Lua 5.4 has overwritten what would tell the last two apart.
        let last = if IS_JIT { 17 } else { 1 };
        for (n, flag, expected) in [
            (1, true, &[2][..]),
            (-1, true, &[4]),
            (2, true, &[6]),
            (5, false, &[10, 11, 12]),
            (7, false, &[last]),
        ] {
            let call = || make.call::<()>((n, flag, 5)).unwrap();
            call();
            let report = measure(call).1;
            let line = |site: &stackspy::Site| site.frame().section().unwrap().line();
            let lines = std::collections::BTreeSet::from_iter(report.sites().iter().map(line));
            assert_eq!(Vec::from_iter(lines), expected, "{n}: {report}");
        }
    });
}
