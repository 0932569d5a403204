//! No call of the API shows in a report.

use std::fmt::Display;
use std::hint::black_box;
use std::io::Write;

use stackspy::guest::{self, Coroutine, DeferredStack, GuestFrame};
use stackspy::probe::{Engine, Event, Instrument, ProbeListener, ProbeSlot, Probing};
use stackspy::{
    AllocSpy, Budget, CpuTracer, Profile, RepetitionRecorder, ScopeHandle, SourceFilter,
    SourceSection, Tag, View, measure, unrecorded,
};

use crate::churn;

#[track_caller]
fn assert_unrecorded(work: impl FnOnce()) {
    let ((), report) = measure(work);
    assert_eq!((report.allocations(), report.frees()), (0, 0), "{report}");
}

/// Drops a list or text that the API has handed over, unrecorded: freeing it is the user's doing.
fn give_back<T>(handed_over: T) {
    unrecorded(|| drop(black_box(handed_over)));
}

fn clone<T: Clone>(value: &T) {
    drop(black_box(value.clone()));
}

fn print(value: &impl Display) {
    struct Discard;
    impl Write for Discard {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            Ok(black_box(bytes).len())
        }
        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
    write!(Discard, "{value}").unwrap();
}

fn filter() -> SourceFilter {
    SourceFilter::new().root("*").file("*").language("*").tag(Tag::ROOT).lines(0..=u32::MAX)
}

fn use_profile(profile: &Profile, folder: &std::path::Path) {
    print(&profile.clone().view(View::CallTree).exclude("x").focus("y").filter(filter()));
    for rows in [profile.histogram(), profile.call_tree()] {
        rows.iter().for_each(clone);
        give_back(rows);
    }
    give_back((profile.contexts(), profile.sites(), profile.to_pprof()));
    let [good, bad] = unrecorded(|| ["a.json", "a.unknown"].map(|name| folder.join(name)));
    profile.save(&good).unwrap();
    drop(Profile::load(&good).unwrap());
    print(&profile.save(&bad).unwrap_err());
    give_back((good, bad));
}

#[test]
fn scopes_budgets_and_their_reports() {
    let folder = tempfile::tempdir().unwrap();
    let [old, new] = [1, 2].map(|count| measure(|| churn(count, 8)).1);
    assert_unrecorded(|| {
        let builder = AllocSpy::builder().name("a").live(true).view(View::Sites).filter(filter());
        clone(&builder);
        drop(builder.clone().open("off"));
        let spy = builder.start().unwrap();
        drop((spy.handle().enter(), ScopeHandle::current(), spy.snapshot()));
        drop(spy.close());

        let budget = Budget::new().name("b").max_bytes(1).max_peak_bytes(1);
        budget.clone().check(|| ());
        let failure = budget.exact_allocations(1).try_check(|| ()).unwrap_err();
        print(&failure.clone());

        print(&new.innermost());
        new.contexts().iter().for_each(clone);
        new.sites().iter().for_each(clone);
        assert!(filter().matches(new.sites()[0].frame()) || !crate::HAS_DEBUG_INFO);
        let diff = stackspy::diff(&old, &new);
        print(&diff.clone());
        diff.changes().iter().for_each(clone);
        use_profile(new.profile(), folder.path());
        stackspy::release_symbols();
    });
}

struct Silent;
impl Instrument for Silent {}
impl ProbeListener for Silent {}

#[test]
fn probes_and_the_tracer() {
    let (folder, section) = (tempfile::tempdir().unwrap(), SourceSection::new("a.mini", 1));
    assert_unrecorded(|| {
        let engine = Engine::new();
        let _listening = engine.add_listener(Silent);
        let probe = engine.create_probe("main", section.clone(), "x");
        probe.tag_as(Tag::ROOT, None);
        give_back((engine.probes(), engine.probes_tagged_as(&Tag::ROOT), probe.tags()));
        assert!(engine.unregister_prober(engine.register_prober(|_: &mut Probing| ())));
        engine.set_tag_trap(Tag::ROOT, |_, _| ()).unwrap();
        print(&engine.set_tag_trap(Tag::ROOT, |_, _| ()).unwrap_err());
        engine.add_note("a note");
        drop(ProbeSlot::new());

        let tracer = CpuTracer::find(&engine);
        tracer.set_filter(SourceFilter::new().root("m*")).unwrap();
        tracer.set_collecting(true);
        let attachment = probe.attach(Silent);
        drop((probe.enter(Event::new().with_tier(1)), attachment, tracer.filter()));
        stackspy::probe!("in Rust");
        engine.clear_tag_trap().unwrap();
        print(&tracer);
        use_profile(&tracer.profile(), folder.path());
        let coverage = tracer.coverage();
        print(&coverage.clone());
        coverage.sources().iter().for_each(clone);
        give_back((coverage.to_lcov(), coverage.sources()[0].listing("x\n")));
        let payloads = tracer.close();
        payloads.iter().for_each(clone);
        give_back(payloads);
    });
}

#[test]
fn compilations_repetitions_and_guest_frames() {
    assert_unrecorded(|| {
        let engine = Engine::new();
        let (compilations, recorder) =
            (engine.compilations(), RepetitionRecorder::new("r", &engine, 0));
        let _subscription = compilations.subscribe(clone);
        recorder.record(|| compilations.queue("f", 1, "hot").start().finish());
        compilations.start("f", 2, "hot").fail("too large");
        compilations.invalidate("f", 1, "wrong guess");
        print(&compilations.log().clone());
        print(&recorder);
        give_back(recorder.repetitions());

        guest::declare_interpreter("own_work::nothing::*");
        let frame = GuestFrame::new("f", None);
        print(&frame.entry());
        let mut coroutine = Coroutine::new();
        let running = coroutine.resume();
        guest::push(frame);
        drop(running);
        DeferredStack::new().supply([frame, GuestFrame::native_call(churn as *const ())]);
    });
}

#[test]
#[cfg(all(
    any(target_os = "linux", all(windows, target_arch = "x86_64")),
    not(feature = "__portable")
))]
fn the_sampler() {
    // The sampler signals every thread, so the test runs alone.
    crate::support::alone(|| {
        assert_unrecorded(|| {
            drop(stackspy::CpuSampler::open("off"));
            let sampler =
                stackspy::CpuSampler::builder().name("s").filter(filter()).start().unwrap();
            let stacks = sampler.take_sample();
            stacks.iter().for_each(clone);
            give_back(stacks);
            drop(sampler.snapshot());
            sampler.clear_data();
            print(&sampler.close());
        });
    });
}
