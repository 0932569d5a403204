//! Reports on a service whose stacks are known.

use stackspy_model::internals::EntryInternals;
use stackspy_model::{FrameData, Kind, Metric, Recording, SourceFilter, StackTraceEntry, View};

use super::{Page, every_site, render};
use crate::examples::recording_of;
use crate::profile::ProfileContents;
use crate::views::context;
use crate::{Label, Tally};

const MAIN: &str =
    "std::rt::lang_start app::main tokio::block_on tokio::enter tokio::poll app::serve";
const WORKER: &str = "std::thread::start tokio::worker tokio::run tokio::poll app::handle";

fn service(kind: Kind) -> Recording {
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
    let stacks = samples.map(|(outer, inner, weight)| (format!("{outer} {inner}"), weight));
    recording_of(kind, stacks.iter().map(|(stack, weight)| (stack.as_str(), *weight)))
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
fn a_few_heavy_ticks_do_not_say_that_a_function_works_in_the_kernel() {
    for (ticks, is_said) in [(1, false), (4, false), (5, true)] {
        let mut recording =
            recording_of(Kind::Cpu, [("app::main app::hash", 50), ("app::hash", 20)]);
        let in_kernel = &mut recording.samples[1];
        in_kernel.is_in_kernel = true;
        in_kernel.values =
            [(Metric::Samples, ticks), (Metric::Nanoseconds, 20_000_000)].into_iter().collect();
        let printed = render(&recording, false);
        assert_eq!(printed.contains("spends 29% in the kernel"), is_said, "{printed}");
    }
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
    let stacks = ["app::often", "app::much"]
        .map(|caller| format!("{caller} json::parse json::b json::a json::string"));
    let mut recording = recording_of(Kind::Alloc, [(&*stacks[0], 9), (&*stacks[1], 1)]);
    recording.samples[1].values.add(Metric::Bytes, 90_000_000);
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

#[test]
fn mine_charges_a_dependencys_work_to_the_call_that_led_there() {
    let of_mine = |kind| service(kind).into_profile().mine(true);
    let sites = of_mine(Kind::Alloc).sites();
    let site = sites.iter().find(|site| site.frame().name() == "app::handle").unwrap();
    assert_eq!((site.call(), site.allocations()), ("json::parse", 15));
    let text = of_mine(Kind::Cpu).to_string();
    assert!(text.contains("calls json::parse 100%") && !text.contains("json::string"), "{text}");
}

#[test]
fn the_shares_by_owner_are_of_the_first_tables_metric() {
    let mut recording = service(Kind::Live);
    recording.samples[3].values.add(Metric::PeakBytes, 100);
    let text = render(&recording, false);
    assert!(text.contains("Bytes at the peak by owner: your code (*) 0.0%, json 100.0%"), "{text}");
}

#[test]
fn a_site_with_several_types_has_its_heaviest() {
    let stacks = [("app::f alloc::vec::Vec::push@1", 1), ("app::f alloc::vec::Vec::push@2", 9)];
    let mut recording = recording_of(Kind::Alloc, stacks);
    for (sample, element) in recording.samples.iter().zip(["Light", "Heavy"]) {
        let frame = &mut recording.frames[sample.stack[0] as usize];
        let type_argument = Some(element.to_owned());
        *frame = StackTraceEntry::from_data(FrameData { type_argument, ..frame.data().clone() });
    }
    let text = recording.into_profile().view(View::Sites).to_string();
    assert!(text.contains("Vec::push (Heavy, +1 more)"), "{text}");
}

#[test]
fn the_test_harnesss_own_allocation_is_labelled_and_has_a_frame_that_tells() {
    let sends = "test::run_test::{{closure}} std::sync::mpsc::Sender::send alloc::boxed::Box::new \
                 alloc::alloc::alloc";
    let tests = "test::run_test::{{closure}} app::a_test alloc::boxed::Box::new";
    let sites = recording_of(Kind::Alloc, [(sends, 2), (tests, 1)]).into_profile().sites();
    assert_eq!(sites[0].frame().name(), "std::sync::mpsc::Sender::send");
    assert_eq!([sites[0].label(), sites[1].label()], [Some(Label::TestHarness), None]);
}
