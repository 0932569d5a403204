//! What instruments are told, and what becomes of their panics.

use std::any::Any;
use std::sync::{Arc, Mutex};

use mlua::Lua;
use stackspy::probe::{Engine, Event, Instrument, Probe, ProbeListener};
use stackspy::{CpuTracer, Tag};

use crate::support::assert_has;
use crate::{attach_for_counts, load};

#[derive(Clone, Default)]
struct Diary(Arc<Mutex<Vec<String>>>);

impl Diary {
    fn note(&self, entry: String) {
        self.0.lock().unwrap().push(entry);
    }
}

impl Instrument for Diary {
    fn on_enter(&self, probe: &Probe, _: &Event) {
        self.note(format!("enter {}", probe.root_name()));
    }

    fn on_return(&self, probe: &Probe, _: &Event, _: Option<&dyn Any>) {
        self.note(format!("return {}", probe.root_name()));
    }

    fn on_exception(&self, probe: &Probe, _: &Event, _: Option<&dyn Any>) {
        self.note(format!("threw {}", probe.root_name()));
    }
}

const FUNCTIONS: &str = "function fine() say('body') end
    function fails() say('body') error('no') end
    function calls_failing() fails() say('never') end
    function yields() coroutine.yield() say('body') end";

/// Loads the functions, and has them get their probes.
fn define(lua: &Lua, engine: &Engine) {
    let _tracer = CpuTracer::builder().engine(engine).start().unwrap();
    load(lua, FUNCTIONS).call::<()>(()).unwrap();
}

#[test]
fn an_instrument_hears_the_body_between_enter_and_its_end_without_any_tracer() {
    let (lua, diary) = (Lua::new(), Diary::default());
    let (engine, _attached) = attach_for_counts(&lua);
    let for_lua = diary.clone();
    let say = lua.create_function(move |_, text| {
        for_lua.note(text);
        Ok(())
    });
    lua.globals().set("say", say.unwrap()).unwrap();
    define(&lua, &engine);
    let roots = engine.probes_tagged_as(&Tag::ROOT);
    let _attachments: Vec<_> = roots.iter().map(|probe| probe.attach(diary.clone())).collect();
    for (code, expected) in [
        ("fine()", "enter fine; body; return fine"),
        ("fails()", "enter fails; body; threw fails"),
        ("pcall(fails) say('after')", "enter fails; body; threw fails; after"),
        (
            "pcall(calls_failing)",
            "enter calls_failing; enter fails; body; threw fails; threw calls_failing",
        ),
        (
            "coroutine.resume(coroutine.create(fails)) say('after')",
            "enter fails; body; threw fails; after",
        ),
        (
            "local co = coroutine.wrap(yields) co() say('between') co()",
            "enter yields; between; body; return yields",
        ),
    ] {
        let _ = load(&lua, code).call::<()>(());
        assert_eq!(std::mem::take(&mut *diary.0.lock().unwrap()).join("; "), expected, "{code}");
    }
}

struct Panics;

fn panic_quietly() {
    std::panic::resume_unwind(Box::new(()));
}

impl Instrument for Panics {
    fn on_enter(&self, _: &Probe, _: &Event) {
        panic_quietly();
    }
}

impl ProbeListener for Panics {
    fn probe_created(&self, _: &Probe) {
        panic_quietly();
    }
}

#[test]
fn a_panic_in_an_instrument_a_trap_or_a_listener_is_a_lua_error() {
    let lua = Lua::new();
    let (engine, _attached) = attach_for_counts(&lua);
    define(&lua, &engine);
    lua.load("say = function() end").exec().unwrap();
    let run = || load(&lua, "fine()").call::<()>(());
    let assert_fails = || assert_has(&run().unwrap_err().to_string(), "of stackspy panicked");

    let fine = engine.probes().into_iter().find(|probe| probe.root_name() == "fine").unwrap();
    let attachment = fine.attach(Panics);
    assert_fails();
    drop(attachment);
    engine.set_tag_trap(Tag::ROOT, |_, _| panic_quietly()).unwrap();
    assert_fails();
    engine.clear_tag_trap().unwrap();

    let tracer = CpuTracer::builder().engine(&engine).start().unwrap();
    let listening = engine.add_listener(Panics);
    assert!(load(&lua, "local is_new").call::<()>(()).is_err());
    drop(listening);
    run().unwrap();
    let counts = tracer.close();
    assert_eq!(counts.iter().find(|payload| payload.root_name() == "fine").unwrap().count(), 1);
}
