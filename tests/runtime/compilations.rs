//! Compilation events, and repetitions tagged with them.

use std::hint::black_box;
use std::sync::mpsc;
use std::time::Duration;

use stackspy::probe::{CompilationStage, Engine};
use stackspy::{Repetition, RepetitionRecorder};

use crate::FIB;
use crate::mini::{Compile, Machine, Options, Program};
use crate::support::assert_has;
use crate::support::time::burn;

const MS: Duration = Duration::from_millis(1);

#[test]
fn events_reach_the_channel_the_log_and_the_totals() {
    use CompilationStage::*;
    let engine = Engine::new();
    let compilations = engine.compilations();
    let (_subscription, events) = compilations.channel();
    let queued = compilations.queue("f", 2, "hot");
    let compile = move || {
        let running = queued.start();
        burn(5 * MS);
        std::thread::sleep(20 * MS);
        running.finish();
    };
    std::thread::spawn(compile).join().unwrap();
    compilations.start("g", 1, "loop").fail("too big");
    compilations.invalidate("f", 2, "guard");
    drop(compilations.queue("h", 1, "hot"));

    let events: Vec<_> = events.try_iter().collect();
    let told: Vec<_> =
        events.iter().map(|e| (e.stage(), e.root_name(), e.tier(), e.reason())).collect();
    assert_eq!(
        told[..3],
        [(Queued, "f", 2, "hot"), (Started, "f", 2, "hot"), (Finished, "f", 2, "hot")]
    );
    assert_eq!(told[4..6], [(Failed, "g", 1, "too big"), (Invalidated, "f", 2, "guard")]);
    assert_eq!(told[7], (Failed, "h", 1, "cancelled"));
    assert!(events.is_sorted_by_key(|event| event.time()));
    assert_eq!(compilations.count(), 2);
    assert_eq!(compilations.total_time(), events.iter().filter_map(|event| event.duration()).sum());
    assert!(
        compilations.cpu_time() >= 5 * MS
            && compilations.cpu_time() + 15 * MS < compilations.total_time()
    );
    assert_has(&compilations.log().to_string(), "invalidated  tier 2  f: guard");
}

#[test]
fn a_background_compilation_tags_every_repetition_that_it_overlaps() {
    let engine = Engine::new();
    let recorder = RepetitionRecorder::new("overlap", &engine, 5);
    let ((order, orders), (done, is_done)) = (mpsc::channel(), mpsc::channel());
    let queued = engine.compilations().queue("f", 1, "hot");
    std::thread::spawn(move || {
        let running = orders.recv().map(|()| queued.start()).unwrap();
        done.send(()).unwrap();
        orders.recv().map(|()| running.finish()).and(Ok(done.send(()))).unwrap().unwrap();
    });
    let step = || order.send(()).map(|()| is_done.recv()).unwrap().unwrap();
    recorder.record(|| ());
    recorder.record(step);
    recorder.record(|| std::thread::sleep(5 * MS));
    recorder.record(step);
    recorder.record(|| ());
    let all = recorder.repetitions();
    assert_eq!(all.iter().map(Repetition::compilations).collect::<Vec<_>>(), [0, 1, 1, 1, 0]);
    assert!(all[2].compile_time() >= all[2].wall_time() && all[4].compile_time().is_zero());
    assert!(all[2].context_switches() > Some(0) && all[2].cpu_time() < Some(all[2].wall_time()));
    assert!(
        all.iter().map(Repetition::compile_time).sum::<Duration>()
            <= engine.compilations().total_time()
    );
    let summary = recorder.to_string();
    let counts: Vec<_> = summary.lines().nth(3).unwrap().split_whitespace().collect();
    assert_eq!(counts, ["repetitions", "5", "3", "2"]);
}

#[test]
fn allocations_are_the_repetitions_own_also_inside_another_scope() {
    let recorder = RepetitionRecorder::new("blocks", &Engine::new(), 2);
    recorder.record(|| black_box(vec![0u8; 100]));
    let outer = stackspy::measure(|| recorder.record(|| black_box([vec![0u8; 7], vec![0; 8]]))).1;
    let counted: Vec<_> =
        recorder.repetitions().iter().map(|r| r.allocations().zip(r.bytes())).collect();
    assert_eq!((counted, outer.allocations()), (vec![Some((1, 100)), Some((2, 15))], 2));
}

#[test]
fn the_example_language_compiles_on_a_background_thread() {
    let engine = Engine::new();
    let (_subscription, events) = engine.compilations().channel();
    let options = Options { compile: Compile::InBackground, ..Options::new(&engine) };
    let program = Program::load("t.mini", &format!("{FIB}fib(16);"), options).unwrap();
    Machine::new(&program).run().unwrap();
    let finished = events.iter().find(|event| event.stage() == CompilationStage::Finished).unwrap();
    assert_eq!((finished.root_name(), finished.reason()), ("fib", "called 1000 times"));
}

#[test]
fn files_hold_every_repetition_and_names_stay_text() {
    let folder = tempfile::tempdir().unwrap();
    let recorder = RepetitionRecorder::new("=SUM(1,\"2\")", &Engine::new(), 0);
    (0..3).for_each(|_| recorder.record(|| ()));
    let saved = |name| {
        recorder
            .save(folder.path().join(name))
            .map(|()| std::fs::read_to_string(folder.path().join(name)).unwrap())
    };
    let csv = saved("a.csv").unwrap();
    assert!(csv.starts_with("name,repetition,wall_ns,cpu_ns,context_switches,allocations,bytes,compilations,compile_ns\n"));
    assert!(csv.lines().nth(3).unwrap().starts_with("\"'=SUM(1,\"\"2\"\")\",3,"), "{csv}");
    let json: serde_json::Value = serde_json::from_str(&saved("a.json").unwrap()).unwrap();
    assert_eq!(
        (&json["name"], &json["repetitions"][2]["compilations"]),
        (&"=SUM(1,\"2\")".into(), &0.into())
    );
    assert_has(&saved("a.svg").unwrap_err().to_string(), "saved as .csv, .json or .txt");
}

/// Only other tools read these files, so they must find every field where it was.
#[test]
fn repetitions_are_saved_with_the_fields_of_version_1() {
    let (folder, engine) = (tempfile::tempdir().unwrap(), Engine::new());
    let recorder = RepetitionRecorder::new("fib", &engine, 2);
    recorder.record(|| engine.compilations().start("fib", 1, "hot").finish());
    recorder.record(|| std::hint::black_box(vec![0u8; 64]));
    recorder.save(folder.path().join("a.json")).unwrap();
    let saved = std::fs::read_to_string(folder.path().join("a.json")).unwrap();
    let without_times = |text: &str| {
        let mut file: serde_json::Value = serde_json::from_str(text).unwrap();
        for repetition in file["repetitions"].as_array_mut().unwrap() {
            for varying in ["wall_ns", "cpu_ns", "compile_ns", "context_switches"] {
                assert!(repetition[varying].take().is_u64(), "{varying}");
            }
        }
        file
    };
    assert_eq!(
        without_times(&saved),
        without_times(include_str!("../released/repetitions-1.json"))
    );
}
