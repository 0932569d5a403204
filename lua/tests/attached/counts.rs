//! The tracer, coverage and compilation events.

use mlua::Lua;
use stackspy::probe::Engine;
use stackspy::{CpuTracer, RepetitionRecorder, SourceFilter, Tag};
use stackspy_lua::Attached;

use crate::{IS_JIT, load};

const SCRIPT: &str = "local function fib(n)
  if n < 2 then
    return n
  end
  return fib(n - 1) + fib(n - 2)
end
local function never()
  return function()
    return 'a constant', 1.5, 1 + 2
  end
end
coroutine.wrap(fib)(20)";

fn attach(lua: &Lua) -> (Engine, Attached) {
    let engine = Engine::new();
    let attached = Attached::builder().engine(&engine).stacks(false).attach(lua).unwrap();
    (engine, attached)
}

#[test]
fn calls_and_lines_are_exact_and_those_that_never_ran_are_zero() {
    let lua = Lua::new();
    let (engine, _attached) = attach(&lua);
    let (script, tracer) = (load(&lua, SCRIPT), CpuTracer::find(&engine));
    script.call::<()>(()).unwrap();
    tracer.set_filter(SourceFilter::new().tag(Tag::ROOT).tag(Tag::STATEMENT)).unwrap();
    tracer.set_collecting(true);
    script.call::<()>(()).unwrap();
    tracer.set_collecting(false);
    script.call::<()>(()).unwrap();

    let coverage = tracer.coverage();
    let [source] = coverage.sources() else { panic!("{coverage}") };
    let calls: Vec<_> = source.functions().collect();
    assert_eq!(
        calls,
        [("fib", 1, 21_891), ("main chunk", 1, 1), ("never", 7, 0), ("(anonymous)", 8, 0)]
    );
    let line = |wanted| source.lines().find(|&(line, _)| line == wanted).map(|(_, count)| count);
    assert_eq!([2, 3, 4, 9].map(line), [Some(21_891), Some(10_946), None, Some(0)]);
    assert_eq!(tracer.to_string().contains("compiler was off"), IS_JIT);
    assert!(!IS_JIT || lua.load("return jit.status()").eval::<bool>().unwrap());
}

#[test]
fn a_real_jits_warm_up_is_tagged() {
    let lua = Lua::new();
    let (engine, _attached) = attach(&lua);
    let split = load(&lua, include_str!("../../programs/split.lua"));
    let recorder = RepetitionRecorder::new("split", &engine, 5);
    (0..5).for_each(|_| recorder.record(|| split.call(false).unwrap()));
    let tagged: Vec<_> = recorder.repetitions().iter().map(|r| r.compilations() > 0).collect();
    assert_eq!(tagged, [IS_JIT, false, false, false, false]);
    assert_eq!(
        engine.compilations().log().events().iter().any(|event| event.root_name() == "heavy"),
        IS_JIT
    );
}
