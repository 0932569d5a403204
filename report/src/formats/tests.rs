//! Every format keeps the totals, and every name stays text.

use std::sync::Arc;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use stackspy_model::internals::{EntryInternals, MetricInternals, ViewInternals};
use stackspy_model::timeline::{Step, Timeline};
use stackspy_model::{
    Facts, FrameData, FrameTable, Kind, Metric, Origin, Sample, SourceSection, StackTraceEntry,
    Tag, Values, View, WaitKind,
};
use unicode_width::UnicodeWidthStr;

use super::*;
use crate::profile::ProfileContents;
use crate::views::rows::{self, Roots};
use crate::views::selector::Selector;

const AWKWARD: [&str; 9] = [
    "f::<[u8; 2]>",
    "a;b",
    "two\nlines",
    "</script><!--",
    "\x1b[31mred",
    "幅の広い::関数",
    "ends in 12",
    "# note",
    "",
];

fn name() -> impl Strategy<Value = String> {
    prop_oneof![
        prop::sample::select(&AWKWARD[..]).prop_map(str::to_owned),
        "[a-c]{1,9}(::[a-z]{1,30}){0,4}",
        any::<String>()
    ]
}

fn frame() -> impl Strategy<Value = StackTraceEntry> {
    use Origin::*;
    let origin = prop::sample::select(&[Program, Library, Interpreter, Guest][..]);
    (
        name(),
        prop::option::of((name(), 0..99u32)),
        origin,
        any::<Option<bool>>(),
        prop::option::of(0..3u8),
    )
        .prop_map(|(name, place, origin, inlined, tier)| {
            let section =
                place.map(|(source, line)| SourceSection::new(source, line).with_column(line / 2));
            StackTraceEntry::from_data(FrameData {
                name,
                section,
                origin,
                inlined,
                tier,
                tags: vec![Tag::ROOT],
                ..FrameData::default()
            })
        })
}

fn recording() -> impl Strategy<Value = Recording> {
    let kind =
        prop::sample::select(&[Kind::Alloc, Kind::Live, Kind::Cpu, Kind::Wall, Kind::Trace][..]);
    let wait = prop::option::of(prop::sample::select(&[WaitKind::Lock, WaitKind::Io][..]));
    let keys = (prop::option::of(name()), prop::option::of(name()), wait);
    let sample = (prop::collection::vec(frame(), 0..6), keys, 1..1u64 << 40);
    (kind, name(), prop::collection::vec(sample, 1..12), any::<[bool; 2]>(), 0..9u32).prop_map(
        |(kind, name, samples, [by_thread, by_label], steps)| {
            let mut frames = FrameTable::default();
            let mut recording = Recording::default();
            for (stack, (thread, route, wait), weight) in samples {
                let values: Values = [
                    (kind.main_metric(), weight),
                    (Metric::Allocations, weight % 97),
                    (Metric::LiveBytes, weight / 3),
                    (Metric::PeakBytes, weight / 2),
                ]
                .into_iter()
                .collect();
                let first_step = weight as usize % 4;
                recording.samples.push(Sample {
                    oldest_ns: 0,
                    stack: stack.iter().map(|frame| frames.intern(frame)).collect(),
                    exact_frames: (weight % 7 == 0).then_some(1),
                    thread: thread.map(Arc::from),
                    labels: route.into_iter().map(|route| ("route".to_owned(), route)).collect(),
                    wait,
                    is_in_kernel: weight % 5 == 0,
                    history: (first_step..steps as usize).map(|at| (at, values.clone())).collect(),
                    values,
                });
            }
            let second = Duration::from_secs(1);
            let step = |at| Step { time: second * at..second * (at + 1), ..Step::default() };
            let timeline = Timeline { steps: (0..steps).map(step).collect(), peak_at: None };
            recording.timeline = (steps > 0).then_some(timeline);
            recording.facts = Facts { kind, name, ..Facts::default() };
            recording.frames = frames.into_frames();
            recording.presentation.by_thread = Some(by_thread);
            recording.presentation.by_label = by_label.then(|| "route".to_owned());
            recording
        },
    )
}

fn written(format: Format, recording: &Recording) -> Vec<u8> {
    let mut bytes = Vec::new();
    format.write(recording, &mut bytes).map(|()| bytes).unwrap()
}

fn text_of(format: Format, recording: &Recording) -> String {
    String::from_utf8(written(format, recording)).unwrap()
}

fn html_total(page: &str, metric: Metric) -> u64 {
    let (_, rest) = page.split_once("type=\"application/json\">").unwrap();
    let data: serde_json::Value = serde_json::from_str(rest.split_once('<').unwrap().0).unwrap();
    let numbers: Vec<u64> = serde_json::from_value(data["stacks"].clone()).unwrap();
    let metrics = data["metrics"].as_array().unwrap();
    let column = metrics.iter().position(|one| one["name"] == metric.name()).unwrap();
    let (head, mut at, mut total) = (6 + metrics.len(), 0, 0);
    while at < numbers.len() {
        total += numbers[at + 6 + column];
        at += head + numbers[at + 1] as usize;
    }
    total
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_saved_form_loses_nothing(recording in recording()) {
        let read = json::read(&text_of(Format::Json, &recording)).unwrap();
        prop_assert!(read.frames.iter().map(StackTraceEntry::data).eq(recording.frames.iter().map(StackTraceEntry::data)));
        prop_assert_eq!((read.facts, read.samples), (recording.facts, recording.samples));
        prop_assert_eq!(read.timeline, recording.timeline);
        prop_assert_eq!((read.selection, read.presentation), (recording.selection, recording.presentation));
    }

    #[test]
    fn every_format_and_view_keeps_the_total(recording in recording()) {
        let total = recording.totals().get(recording.metric());
        for format in [Format::Folded, Format::Pprof] {
            let read = read::any(&written(format, &recording)[..], "").unwrap().recording;
            let is_same_kind = read.facts.kind == recording.facts.kind;
            prop_assert_eq!(read.totals().get(if is_same_kind { recording.metric() } else { read.metric() }), total);
        }
        prop_assert_eq!(html_total(&text_of(Format::Html, &recording), recording.metric()), total);
        let for_text = Selector::for_text(&recording);
        let profile = recording.clone().into_profile();
        for rows in [profile.histogram(), profile.call_tree(), rows::histogram(&for_text, recording.metric()), rows::call_tree(&for_text, Roots::UsersFrames)] {
            prop_assert_eq!(rows.iter().map(|row| row.self_weight()).sum::<u64>(), total);
        }
        if cfg!(feature = "svg") {
            let (svg, stated) = (text_of(Format::Svg, &recording), format!("total_samples=\"{total}\""));
            prop_assert!(svg.contains(&stated) && !svg.contains("</script><!--"));
        }
    }

    #[test]
    fn a_damaged_pprof_file_is_read_or_refused(recording in recording(), at in any::<prop::sample::Index>(), byte: u8) {
        let mut bytes = Vec::new();
        let compressed = written(Format::Pprof, &recording);
        io::Read::read_to_end(&mut flate2::read::GzDecoder::new(&compressed[..]), &mut bytes).unwrap();
        *at.get_mut(&mut bytes) = byte;
        match read::any(&bytes[..], "") {
            Ok(loaded) => prop_assert!(text_of(Format::Text, &loaded.recording).starts_with("stackspy")),
            Err(error) => prop_assert_eq!(error.kind(), io::ErrorKind::InvalidData),
        }
    }

    #[test]
    fn no_line_is_wider_than_the_width_or_holds_a_control_code(
        mut recording in recording(),
        width in 1..140usize,
        view in prop::sample::select(View::NAMES.map(|(_, view)| view).to_vec()),
        sizes in any::<[Option<u8>; 3]>(),
    ) {
        let settings = &mut recording.presentation;
        (settings.width, settings.views) = (Some(width), vec![view]);
        [settings.name_size, settings.number_size, settings.bar_size] = sizes.map(|size| size.map(usize::from));
        for line in text_of(Format::Text, &recording).lines() {
            prop_assert!(line.width() <= width && !line.contains(char::is_control), "{:?}", line);
        }
    }
}

#[test]
fn columns_stay_aligned_whatever_the_names() {
    let lines: String =
        AWKWARD.iter().map(|name| format!("main;{} 7\n", name.replace(['\n', ';'], " "))).collect();
    let mut recording = read::any(lines.as_bytes(), "names").unwrap().recording;
    recording.presentation.width = Some(80);
    insta::assert_snapshot!(text_of(Format::Text, &recording));
}
