//! Probes, instruments, probers, listeners and the tag trap.

use std::any::Any;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use stackspy::Tag;
use stackspy::probe::{
    Attachment, Engine, Event, Instrument, Probe, ProbeListener, Probing, TrapError,
};

use crate::mini::syntax::Node;
use crate::mini::{Error, Machine, Value};
use crate::{machine_in, support};

#[derive(Clone, Default)]
struct Diary(Arc<Mutex<Vec<String>>>);

impl Diary {
    fn note(&self, entry: String) {
        self.0.lock().unwrap().push(entry);
    }

    fn take(&self) -> String {
        std::mem::take(&mut *self.0.lock().unwrap()).join("; ")
    }
}

impl Instrument for Diary {
    fn on_enter(&self, _: &Probe, event: &Event) {
        let (node, locals) = (event.node::<Node>(), event.frame::<Machine>().map(Machine::locals));
        self.note(format!(
            "enter {:?} {:?} {:?}",
            event.tier(),
            node.map(|node| node.role),
            locals
        ));
    }

    fn on_return(&self, _: &Probe, _: &Event, value: Option<&dyn Any>) {
        self.note(format!("return {:?}", value.and_then(<dyn Any>::downcast_ref::<Value>)));
    }

    fn on_exception(&self, _: &Probe, _: &Event, error: Option<&dyn Any>) {
        self.note(format!(
            "threw {:?}",
            error.and_then(<dyn Any>::downcast_ref::<Error>).map(Error::to_string)
        ));
    }
}

impl ProbeListener for Diary {
    fn probe_created(&self, probe: &Probe) {
        self.note(format!("new {}", probe.description()));
    }

    fn probe_tagged(&self, _: &Probe, tag: &Tag, value: Option<&dyn Any>) {
        self.note(format!("{tag} {:?}", value.and_then(<dyn Any>::downcast_ref::<u8>)));
    }
}

#[test]
fn an_instrument_hears_both_tiers_and_inlined_copies() {
    let (engine, diary) = (Engine::new(), Diary::default());
    let mut machine = machine_in(&engine, "fn half(n) { return 8 / n; } half(2); half(0);", 1);
    let attachment = engine.probes_tagged_as(&Tag::ROOT)[0].attach(diary.clone());
    let threw = "enter Some(1) Some(Root) Some([0]); threw Some(\"test.mini:1:21: Divide has no result for 8 and 0\")";
    for tier in [0, 1] {
        machine.run().unwrap_err();
        assert_eq!(
            attachment.take(),
            format!("enter Some({tier}) Some(Root) Some([2]); return Some(4); {threw}")
        );
    }
    let probe = attachment.probe().clone();
    attachment.detach();
    machine.run().unwrap_err();
    assert_eq!((diary.take().as_str(), probe.is_active()), ("", false));
}

#[test]
fn a_panic_ends_an_execution_as_an_exception() {
    let probe = Engine::new().create_probe("f", None, "");
    let diary = probe.attach(Diary::default());
    let panics = || {
        let _execution = probe.enter(Event::new());
        std::panic::resume_unwind(Box::new(()))
    };
    assert!(std::panic::catch_unwind::<_, ()>(std::panic::AssertUnwindSafe(panics)).is_err());
    assert_eq!(diary.take(), "enter None None None; threw None");
}

#[test]
fn a_kept_execution_ends_when_it_is_told_to_or_dropped() {
    let probe = Engine::new().create_probe("f", None, "");
    let unheard = probe.enter(Event::new()).keep();
    let diary = probe.attach(Diary::default());
    let [returns, throws, dropped] = [(); 3].map(|()| probe.enter(Event::new()).keep());
    assert_eq!(diary.take(), ["enter None None None"; 3].join("; "));
    unheard.threw(Event::new(), None);
    throws.threw(Event::new(), None);
    returns.returned(Event::new(), None);
    drop(dropped);
    assert_eq!(diary.take(), "threw None; return None; return None");
}

#[test]
fn a_runtime_is_told_when_the_first_tool_comes_and_the_last_one_goes() {
    struct Told(Diary);
    impl ProbeListener for Told {
        fn observation_changed(&self, is_observed: bool) {
            self.0.note(is_observed.to_string());
        }
    }
    let (engine, diary) = (Engine::new(), Diary::default());
    let _listening = engine.add_listener(Told(diary.clone()));
    let attachment = engine.create_probe("f", None, "").attach(Diary::default());
    let tracer = stackspy::CpuTracer::builder().engine(&engine).start().unwrap();
    attachment.detach();
    assert_eq!((diary.take().as_str(), engine.is_observed()), ("true", true));
    drop(tracer);
    assert_eq!((diary.take().as_str(), engine.is_observed()), ("false", false));
    engine.set_tag_trap(Tag::ROOT, |_, _| ()).unwrap();
    engine.clear_tag_trap().unwrap();
    assert_eq!(diary.take(), "true; false");
}

#[test]
fn an_instrument_may_detach_itself_and_attach_another_from_its_callback() {
    struct Once(Arc<Mutex<Option<Attachment<Once>>>>, Diary);
    impl Instrument for Once {
        fn on_enter(&self, probe: &Probe, _: &Event) {
            self.0.lock().unwrap().take().unwrap().detach();
            std::mem::forget(probe.attach(self.1.clone()));
        }

        fn on_return(&self, _: &Probe, _: &Event, _: Option<&dyn Any>) {
            panic!("called after it was detached");
        }
    }
    let (probe, own, diary) =
        (Engine::new().create_probe("f", None, ""), Arc::<Mutex<_>>::default(), Diary::default());
    *own.lock().unwrap() = Some(probe.attach(Once(own.clone(), diary.clone())));
    (0..2).for_each(|_| drop(probe.enter(Event::new())));
    assert_eq!(diary.take(), "enter None None None; return None");
}

#[test]
fn instruments_come_and_go_from_another_thread_without_disturbing_one_that_stays() {
    #[derive(Default)]
    struct Count(AtomicU64);
    impl Instrument for Count {
        fn on_return(&self, _: &Probe, _: &Event, _: Option<&dyn Any>) {
            self.0.fetch_add(1, Relaxed);
        }
    }
    let probe = Engine::new().create_probe("f", None, "");
    let staying = probe.attach(Count::default());
    let run = || (0..50_000).for_each(|_| drop(probe.enter(Event::new())));
    support::under_load(1, |_| probe.attach(Count::default()).detach(), run);
    assert_eq!(staying.0.load(Relaxed), 50_000);
}

#[test]
fn listeners_hear_of_new_probes_and_of_each_tag_once() {
    let (engine, diary) = (Engine::new(), Diary::default());
    let subscription = engine.add_listener(diary.clone());
    let probe = engine.create_probe("f", None, "x = 1");
    probe.tag_as(Tag::new("yield"), Some(&7u8));
    probe.tag_as(Tag::new("yield"), Some(&8u8));
    drop(subscription);
    probe.tag_as(Tag::LOOP, None);
    assert_eq!(diary.take(), "new x = 1; yield Some(7)");
    assert_eq!(probe.tags(), [Tag::new("yield"), Tag::LOOP]);
    assert!(probe.is_tagged_as(&Tag::LOOP) && Engine::new().probes().is_empty());
}

#[test]
fn probers_share_one_probe_per_node_until_they_are_unregistered() {
    const MINE: Tag = Tag::new("mine");
    let engine = Engine::new();
    let prober = engine.register_prober(|probing: &mut Probing| {
        if probing.node().description().starts_with("while") {
            probing.probe().unwrap().tag_as(MINE, None);
        }
    });
    let source = "let n = 0;\nwhile false { }";
    machine_in(&engine, source, 0);
    assert!(engine.unregister_prober(prober) && !engine.unregister_prober(prober));
    machine_in(&engine, source, 0);
    let [probe] = &engine.probes_tagged_as(&MINE)[..] else { panic!("{:?}", engine.probes()) };
    assert_eq!(probe.tags(), [MINE, Tag::STATEMENT, Tag::LOOP]);
    assert_eq!(
        (probe.root_name(), probe.section().unwrap().to_string().as_str()),
        ("main", "test.mini:2:1")
    );
    assert_eq!(engine.probes().len(), 2 * 5);
}

#[test]
fn one_trap_fires_before_instruments_at_present_and_future_probes() {
    let (engine, diary) = (Engine::new(), Diary::default());
    assert_eq!(engine.clear_tag_trap(), Err(TrapError::NotSet));
    let mut present = machine_in(&engine, "let a = 1;", 0);
    let _attached = engine.probes_tagged_as(&Tag::STATEMENT)[0].attach(diary.clone());
    let for_trap = diary.clone();
    engine
        .set_tag_trap(Tag::STATEMENT, move |probe, _| for_trap.note(probe.description().into()))
        .unwrap();
    assert_eq!(
        engine.set_tag_trap(Tag::CALL, |_, _| ()),
        Err(TrapError::AlreadySet(Tag::STATEMENT))
    );
    let mut future = machine_in(&engine, "let b = 2;", 0);
    present.run().and(future.run()).unwrap();
    engine.clear_tag_trap().unwrap();
    future.run().unwrap();
    assert_eq!(
        diary.take(),
        "let a = 1;; enter Some(0) Some(Statement) Some([nil]); return Some(nil); let b = 2;"
    );
}
