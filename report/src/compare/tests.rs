//! Differences and gates on recordings whose changes are known.

use stackspy_model::{Build, Sample};

use stackspy_model::View;

use super::*;
use crate::examples::recording_of;

fn through_dependency(caller: &str) -> String {
    format!("app::main {caller} json::parse json::value json::string alloc::string::String::push")
}

fn allocations(counts: [(&str, u64); 2]) -> Recording {
    let stacks = counts.map(|(caller, count)| (through_dependency(caller), count));
    recording_of(Kind::Alloc, stacks.iter().map(|(stack, count)| (stack.as_str(), *count)))
}

fn gate(sides: [Recording; 2]) -> Result<Vec<String>, String> {
    compare(sides, false, false).excesses(5.0)
}

#[test]
fn a_row_has_its_call_and_names_the_caller_that_changed_though_lines_have_moved() {
    let sides = [
        allocations([("app::innocent@10", 1000), ("app::guilty@20", 1)]),
        allocations([("app::innocent@13", 1000), ("app::guilty@23", 301)]),
    ];
    let [old, new] = sides.clone();
    insta::assert_snapshot!(compare(sides, false, false).text);
    for view in [View::Sites, View::Contexts, View::Histogram] {
        for mut sides in [[old.clone(), new.clone()], [new.clone(), old.clone()]] {
            sides[1].presentation.views = vec![view];
            let text = compare(sides, false, false).text;
            assert!(text.contains("app::guilty") && !text.contains("innocent"), "{text}");
        }
    }
}

#[test]
fn a_thread_or_a_label_that_grew_fails_the_gate_though_the_total_fell() {
    let side = |counts: [u64; 2], split: &Split| {
        let mut recording = allocations([("app::read", counts[0]), ("app::write", counts[1])]);
        for (sample, name) in recording.samples.iter_mut().zip(["reader", "writer"]) {
            (sample.thread, sample.labels) =
                (Some(name.into()), [("job", name)].into_iter().collect());
        }
        match split {
            Split::Thread => recording.presentation.by_thread = Some(true),
            Split::Label(key) => recording.presentation.by_label = Some(key.clone()),
        }
        recording
    };
    for (split, part) in [(Split::Thread, "writer"), (Split::Label("job".into()), "job=writer")] {
        let comparison = compare([side([100, 10], &split), side([50, 20], &split)], false, false);
        assert!(
            comparison.text.contains(&format!("Instances in {part}: 10 → 20")),
            "{}",
            comparison.text
        );
        assert_eq!(
            comparison.excesses(5.0).unwrap()[1],
            format!(
                "allocations in {part} grew by 10, from 10 to 20 (+100.0%), and the limit is 5%"
            )
        );
    }
}

#[test]
fn a_live_heap_fails_on_its_peak_and_on_what_is_alive() {
    for metric in [Metric::PeakBytes, Metric::LiveBytes] {
        let side = |bytes| {
            let mut recording = recording_of(Kind::Live, [("app::main", 1)]);
            recording.facts.build = Some(Build::Release);
            recording.samples[0].values.add(metric, bytes);
            recording
        };
        let [excess] = &gate([side(10), side(1000)]).unwrap()[..] else { panic!() };
        assert!(excess.starts_with(metric.name()), "{excess}");
    }
}

#[test]
fn one_more_allocation_is_not_rounded_away() {
    let sides = [100_000, 100_001].map(|count| recording_of(Kind::Alloc, [("app::main", count)]));
    let excesses = compare(sides, false, false).excesses(0.0).unwrap();
    assert_eq!(
        excesses[1],
        "allocations grew by 1, from 100,000 to 100,001 (+0.001%), and the limit is 0%"
    );
}

#[test]
fn a_gate_refuses_nothing_and_unlike_builds_but_takes_a_measured_zero() {
    let side = |kind, samples: &[Sample], build| {
        let mut recording = recording_of(kind, [("app::main", 1)]);
        (recording.samples, recording.facts.build) = (samples.to_vec(), Some(build));
        recording
    };
    let [time, memory] =
        [Kind::Cpu, Kind::Alloc].map(|kind| recording_of(kind, [("app::main", 1)]).samples);
    let both =
        |kind, old, new| gate([side(kind, old, Build::Debug), side(kind, new, Build::Debug)]);
    assert!(both(Kind::Cpu, &[], &[]).unwrap_err().contains("neither"));
    assert!(both(Kind::Cpu, &time, &[]).unwrap_err().contains("the new profile has nothing"));
    assert_eq!(
        [both(Kind::Alloc, &memory, &[]), both(Kind::Alloc, &[], &[])],
        [Ok(vec![]), Ok(vec![])]
    );
    let mut leaks_nothing = side(Kind::Live, &memory, Build::Debug);
    leaks_nothing.presentation.metric = Some(Metric::LiveBytes);
    assert_eq!(gate([leaks_nothing.clone(), leaks_nothing]), Ok(vec![]));
    let builds = [Build::Debug, Build::Release].map(|build| side(Kind::Alloc, &memory, build));
    assert!(gate(builds).unwrap_err().contains("release build"));
}
