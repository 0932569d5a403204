//! The tracer, coverage and compilation events.

use mlua::Lua;
use stackspy::{CpuTracer, RepetitionRecorder, SourceFilter, Tag};

use crate::support::assert_has;
use crate::{FINALIZED, IS_JIT, attach_for_counts, load, whole_lua};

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

/// Runs `script` under the tracer, with roots and statements.
fn traced(script: impl FnOnce(&Lua)) -> CpuTracer {
    let lua = whole_lua();
    let (engine, _attached) = attach_for_counts(&lua);
    let filter = SourceFilter::new().tag(Tag::ROOT).tag(Tag::STATEMENT);
    let tracer = CpuTracer::builder().engine(&engine).filter(filter).start().unwrap();
    script(&lua);
    tracer.set_collecting(false);
    tracer
}

/// Each function that is no main chunk, as `name=count`, sorted.
fn calls(tracer: &CpuTracer) -> String {
    let coverage = tracer.coverage();
    let functions = coverage.sources().iter().flat_map(|source| source.functions());
    let named = functions.filter(|(name, ..)| *name != "main chunk");
    let mut calls: Vec<_> = named.map(|(name, _, count)| format!("{name}={count}")).collect();
    calls.sort();
    calls.join(" ")
}

fn trace_text(text: &str) -> CpuTracer {
    traced(|lua| load(lua, text).call(()).unwrap())
}

#[test]
fn calls_and_lines_are_exact_and_those_that_never_ran_are_zero() {
    let lua = Lua::new();
    let (engine, _attached) = attach_for_counts(&lua);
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
    let (engine, _attached) = attach_for_counts(&lua);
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

#[test]
fn functions_that_share_a_line_or_a_chunks_name_are_counted_apart() {
    let one_line =
        "local t = { a = function() return 1 end, b = function() return 1 end } t.b() t.b()";
    assert_eq!(calls(&trace_text(one_line)), "a=0 b=2");
    let chunks = "for times = 1, 2 do
        local made = load('return function() return ' .. times .. ' end', '=same')()
        for _ = 1, times * 4 do pcall(made) end
    end";
    assert_eq!(calls(&trace_text(chunks)), "(anonymous) #2=8 (anonymous)=4");
}

#[test]
fn functions_have_their_names_whatever_the_lines_end_in() {
    for end in ["\n", "\r\n", "\r", "\n\r"] {
        let script =
            ["local x = 1", "local function first() end", "", "local function second() end"];
        assert_eq!(calls(&trace_text(&script.join(end))), "first=0 second=0", "{end:?}");
    }
}

#[test]
fn a_file_is_one_source_by_whatever_path_it_is_loaded() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("a.lua"), "local function f() end\nf()").unwrap();
    let tracer = traced(|lua| {
        for path in ["a.lua", "./a.lua"] {
            lua.load(folder.path().join(path)).exec().unwrap();
        }
    });
    assert_eq!(calls(&tracer), "f=2");
}

#[test]
fn a_function_is_named_by_its_definition_whoever_calls_it() {
    let text = "local function is_function(x) end
        local M = {}
        M['with space'] = function() end
        function M.functions() end -- not a function(
        for _, f in ipairs { is_function, M['with space'], M.functions } do pcall(f) end";
    assert_eq!(calls(&trace_text(text)), "M.functions=1 M.with space=1 is_function=1");
}

#[test]
fn a_line_counts_once_however_many_calls_it_makes() {
    let text = "local function id(x) return x end
        local counted = setmetatable({}, { __index = id })
        for i = 1, 7 do
          local _ = id(i), math.floor(i), counted[i], tostring(i), id(id(i))
        end
        for i = 1, 5 do id(i) math.floor(i) end";
    let coverage = trace_text(text).coverage();
    let lines: Vec<_> = coverage.sources()[0].lines().collect();
    assert!(lines.contains(&(4, 7)) && lines.contains(&(6, 5)), "{lines:?}");
}

#[test]
fn a_finalizer_is_not_called_unrun() {
    let tracer = trace_text(&format!(
        "local function release()\n released = true\n end\n{FINALIZED}\n collectgarbage() assert(released)"
    ));
    assert_eq!(calls(&tracer), "");
    assert!(tracer.coverage().sources()[0].lines().all(|(_, count)| count > 0));
    assert_has(&tracer.coverage().to_string(), "finalizers");
}

#[test]
fn a_script_that_takes_the_hook_is_reported() {
    assert_has(&trace_text("debug.sethook(function() end, 'l')").to_string(), "set Lua's hook");
    assert!(!trace_text("local _").to_string().contains("set Lua's hook"));
}
