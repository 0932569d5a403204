//! Reports on a service whose stacks are known.

use stackspy_model::internals::EntryInternals;
use stackspy_model::{
    Facts, FrameData, FrameTable, Kind, Metric, Origin, Recording, Sample, SourceFilter,
    SourceSection, StackTraceEntry, View, path,
};

use super::{Page, every_site, render};
use crate::Tally;
use crate::profile::ProfileContents;
use crate::views::context;

const MAIN: &str =
    "std::rt::lang_start app::main tokio::block_on tokio::enter tokio::poll app::serve";
const WORKER: &str = "std::thread::start tokio::worker tokio::run tokio::poll app::handle";

fn frame(name: &str) -> StackTraceEntry {
    let (origin, file) = match name.split("::").next().unwrap() {
        "app" => (Origin::Program, "src/main.rs".to_owned()),
        root @ ("tokio" | "json") => {
            (Origin::Program, format!("/c/registry/src/i/{root}-1.0.0/src/lib.rs"))
        }
        root if path::is_library(name) => {
            (Origin::Library, format!("/rustc/1/library/{root}/src/lib.rs"))
        }
        _ => (Origin::Library, "/rustc/1/library/core/src/num/mod.rs".to_owned()),
    };
    let section = Some(SourceSection::new(file, 7));
    StackTraceEntry::from_data(FrameData {
        name: name.into(),
        origin,
        section,
        inlined: Some(false),
        ..FrameData::default()
    })
}

fn service(kind: Kind) -> Recording {
    let mut frames = FrameTable::default();
    let samples = [
        (WORKER, "app::hash <u64>::wrapping_mul", 40),
        (WORKER, "app::hash", 10),
        (WORKER, "app::reply alloc::fmt::format core::fmt::write", 25),
        (
            WORKER,
            "json::parse json::a json::b json::c json::d json::string alloc::string::String::push",
            15,
        ),
        (MAIN, "app::accept app::log std::io::stdio::_print", 10),
    ];
    let sample = |(outer, inner, weight): (&str, &str, u64)| Sample {
        stack: outer
            .split(' ')
            .chain(inner.split(' '))
            .rev()
            .map(|name| frames.intern(&frame(name)))
            .collect(),
        values: [(kind.main_metric(), weight * 1_000_000), (Metric::Allocations, weight)]
            .into_iter()
            .collect(),
        ..Sample::default()
    };
    let samples = samples.map(sample).to_vec();
    let facts = Facts { kind, name: "app".into(), ..Facts::default() };
    let mut recording =
        Recording { facts, frames: frames.into_frames(), samples, ..Recording::default() };
    recording.presentation.width = Some(100);
    recording
}

fn self_weights(recording: Recording) -> Vec<(String, u64)> {
    let rows = recording.into_profile().histogram().into_iter().filter(|row| row.self_weight() > 0);
    rows.map(|row| (row.entry().name().to_owned(), row.self_weight() / 1_000_000)).collect()
}

#[test]
fn time_goes_to_the_users_functions_with_what_they_called() {
    let mut recording = service(Kind::Cpu);
    recording.presentation.limit = Some(4.into());
    insta::assert_snapshot!(render(&recording, false));
    assert_eq!(self_weights(recording)[0], ("<u64>::wrapping_mul".into(), 40));
}

#[test]
fn a_call_tree_folds_the_runtime_and_chains_unless_nothing_is_excluded() {
    let mut recording = service(Kind::Cpu);
    recording.presentation.views = vec![View::CallTree];
    insta::assert_snapshot!(render(&recording, false));
    recording.selection.exclude_library = Some(false);
    let whole = render(&recording, false);
    assert!(whole.contains("\n  tokio::run ") && !whole.contains('›'), "{whole}");
}

#[test]
fn a_site_in_a_dependency_shows_the_users_nearest_frame_per_iteration() {
    let profile = service(Kind::Alloc).into_profile().view(View::Sites).per_iteration(20);
    insta::assert_snapshot!(profile.to_string());
}

#[test]
fn exclusion_focus_and_the_filter_apply_to_samples() {
    let changed = |change: fn(&mut Recording)| {
        let mut recording = service(Kind::Cpu);
        change(&mut recording);
        self_weights(recording)
    };
    let excluded = changed(|recording| {
        recording.selection.exclude = ["std", "core", "alloc"].map(String::from).into()
    });
    assert_eq!(excluded[0], ("app::hash".into(), 50));
    let focused = changed(|recording| recording.selection.focus = vec!["app".into()]);
    assert_eq!(focused[2], ("app::handle".into(), 15));
    let filtered =
        changed(|recording| recording.presentation.filter = SourceFilter::new().root("app::*"));
    assert_eq!(filtered, [("app::hash".into(), 10)]);
}

/// The dependency allocates often for `app::often`, and much for `app::much`.
fn two_callers_of_one_site() -> Recording {
    let mut frames = FrameTable::default();
    let samples = [("app::often", 9, 90), ("app::much", 1, 910)].map(|(caller, count, bytes)| {
        let stack = ["json::string", "json::a", "json::b", "json::parse", caller];
        Sample {
            stack: stack.map(|name| frames.intern(&frame(name))).to_vec(),
            values: [(Metric::Allocations, count), (Metric::Bytes, bytes)].into_iter().collect(),
            ..Sample::default()
        }
    });
    let mut recording =
        Recording { frames: frames.into_frames(), samples: samples.into(), ..Recording::default() };
    recording.selection.context_size = Some(3.into());
    recording
}

#[test]
fn a_failure_names_the_users_frame_with_the_most_of_what_broke_the_limit() {
    let recording = two_callers_of_one_site();
    let (contexts, _) = context::contexts(&recording);
    for (ranking, caller) in [(Metric::Allocations, "app::often"), (Metric::Bytes, "app::much")] {
        let mut page = Page::uncut(&recording.presentation);
        let metrics = [Metric::Allocations, Metric::Bytes];
        every_site(&mut page, &context::sites(contexts.clone()), metrics, ranking);
        let diff =
            Tally::default().diff_by(&Tally::of(&contexts), &recording.presentation, ranking);
        for text in [page.finish(), diff.to_string()] {
            assert!(text.contains(&format!("for {caller}")), "{text}");
        }
    }
}

#[test]
fn the_weight_of_one_iteration_keeps_a_folded_files_decimals() {
    let mut recording = service(Kind::Folded);
    recording.samples.truncate(1);
    recording.samples[0].values = [(Metric::Millionths, 400_000)].into_iter().collect();
    let text = recording.into_profile().per_iteration(2).to_string();
    assert!(text.contains("2 iterations, with 0.2 in each"), "{text}");
}

/// A peak can be below what is alive in the part of a report that no nested scope saw.
#[test]
fn a_peak_below_what_is_alive_is_still_printed() {
    let mut recording = service(Kind::Live);
    recording.samples[0].values.add(Metric::LiveBytes, 100);
    assert!(!render(&recording, false).contains("peak"));
    recording.samples[0].values.add(Metric::PeakBytes, 10);
    assert!(render(&recording, false).contains("10 B in 0 blocks at the peak"));
}
