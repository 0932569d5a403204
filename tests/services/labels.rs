//! Samples carry labels, and spans of `tracing` become them.

use std::hint::black_box;
use std::pin::pin;
use std::task::{Context, Waker};

use stackspy::{Clock, CpuSampler, LabelLayer, Labels, Metric};
use stackspy_model::Recording;
use stackspy_report::ProfileContents;
use tracing::level_filters::LevelFilter;
use tracing::{Instrument, debug_span, field, info_span};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::{Identity, SubscriberExt};

use crate::by_label::{entries, measure_all_threads, total};
use crate::support::time::{assert_near, burn, placed, time_for_a_split, weight};
use crate::support::{alone, assert_has, assert_lacks};
use crate::{MS, leak};

#[test]
fn cpu_time_is_split_by_label() {
    let sampler = CpuSampler::builder().all_threads(false).start().unwrap();
    for (value, parts) in [("heavy", 3), ("light", 1)].repeat(5) {
        let _entered = Labels::new().with("load", value).enter();
        burn(time_for_a_split() * parts / 20);
    }
    let profile = sampler.close();
    let heavy = total(&profile, "load", Some("heavy"), Metric::Nanoseconds) as f64;
    let samples = profile.total(Metric::Samples);
    assert_near(heavy / placed(&profile).as_nanos() as f64, 0.75, samples, &profile);
}

#[test]
fn a_blocked_thread_has_its_label_on_the_wall_clock() {
    alone(|| {
        let sampler = CpuSampler::builder().clock(Clock::Wall).start().unwrap();
        let sleep = || {
            let _entered = Labels::new().with("state", "asleep").enter();
            std::thread::sleep(1000 * MS);
        };
        std::thread::spawn(sleep).join().unwrap();
        let profile = sampler.close();
        let asleep = total(&profile, "state", Some("asleep"), Metric::Nanoseconds);
        assert_eq!(entries(&profile, "state", "asleep").count(), 1);
        assert!(asleep > 500_000_000, "{}", profile.by_label("state"));
    });
}

#[test]
fn the_steps_of_one_route_have_their_entries_and_the_slowest_comes_first() {
    alone(|| {
        let sampler = CpuSampler::builder().start().unwrap();
        let step = |name| Labels::new().with("step", name);
        for (route, times) in [("/a", 2), ("/b", 1)] {
            let request = Labels::new().with("route", route).wrap(async {
                step("parse").wrap(async { burn(5 * MS) }).await;
                let _entered = step("query").enter();
                std::thread::sleep(times * 200 * MS);
            });
            assert!(pin!(request).poll(&mut Context::from_waker(Waker::noop())).is_ready());
        }
        let profile = sampler.close();
        assert_eq!(entries(&profile, "route", "/a").count(), 1);
        assert_eq!(entries(&profile, "step", "query").count(), 2);

        let mut of_route = Recording::from_profile(profile);
        of_route.retain_labels(|labels| labels.get("route") == Some("/a"));
        let of_route = of_route.into_profile().by_label("step").width(200);
        let query = entries(&of_route, "step", "query");
        assert!(query.count() == 1 && query.percentile(50) > Some(380_000_000), "{query:?}");
        let printed = of_route.to_string();
        let rows = printed.lines().skip_while(|line| !line.starts_with('─')).skip(1);
        let names = Vec::from_iter(rows.take(2).filter_map(|row| row.split(' ').next()));
        assert_eq!(names, ["query", "parse"], "{printed}");
    });
}

#[test]
fn the_table_of_a_run_has_what_each_instrument_measured() {
    let mut service = crate::leaking_service(&[
        ("STACKSPY", "live,cpu"),
        ("STACKSPY_BY_LABEL", "route"),
        ("STACKSPY_EVERY", "200ms"),
    ]);
    let columns = ["route", "entries", "CPU", "median", "99th", "bytes", "alive"];
    service.wait_until(|| service.stderr().lines().any(|line| line.split_whitespace().eq(columns)));
    service.end_with(libc::SIGTERM);
    assert_has(&service.stderr(), "route=/leak");
}

#[test]
fn chosen_spans_and_fields_become_labels_and_no_others() {
    alone(|| {
        let layer = LabelLayer::new().span("query").field("url").field("status");
        let _default = tracing::subscriber::set_default(tracing_subscriber::registry().with(layer));
        let serve = || {
            let request =
                info_span!("request", url = "/a", secret = 1, status = field::Empty).entered();
            leak(1);
            info_span!("query").in_scope(|| leak(20));
            info_span!("other").in_scope(|| leak(300));
            request.record("status", 404);
            leak(4000);
            drop(request);
            leak(50_000);
        };
        // The registry allocates for its first spans.
        serve();
        let report = measure_all_threads(serve);
        let bytes = |key, value| total(report.profile(), key, Some(value), Metric::Bytes);
        assert_eq!([bytes("url", "/a"), bytes("span", "query")], [4321, 20]);
        assert_eq!([bytes("status", "404"), bytes("secret", "1")], [4000, 0]);
        assert_eq!(entries(report.profile(), "url", "/a").count(), 1);
    });
}

#[test]
fn a_span_around_a_future_is_one_entry() {
    alone(|| {
        let layer = LabelLayer::new().field("job");
        let _default = tracing::subscriber::set_default(tracing_subscriber::registry().with(layer));
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let job = async {
            for _ in 0..10 {
                black_box(Box::new([0u8; 1000]));
                tokio::task::yield_now().await;
            }
        };
        let report =
            measure_all_threads(|| runtime.block_on(job.instrument(info_span!("job", job = 7))));
        let bytes = total(report.profile(), "job", Some("7"), Metric::Bytes);
        // The runtime keeps a list of the tasks that have yielded.
        assert!((10_000..10_200).contains(&bytes), "{report}");
        let found = entries(report.profile(), "job", "7");
        assert!(found.count() == 1 && found.suspended > 0, "{found:?}");
    });
}

fn level_under(subscriber: impl tracing::Subscriber + Send + Sync) -> LevelFilter {
    tracing::subscriber::with_default(subscriber, LevelFilter::current)
}

#[test]
fn the_layer_changes_no_level_wherever_it_stands() {
    alone(|| {
        let (registry, labels) = (tracing_subscriber::registry, || LabelLayer::new().field("job"));
        for level in [LevelFilter::OFF, LevelFilter::WARN, LevelFilter::DEBUG] {
            let found = [
                level_under(registry().with(Identity::new().with_filter(level)).with(labels())),
                level_under(registry().with(labels()).with(Identity::new().with_filter(level))),
                level_under(registry().with(level).with(labels())),
                level_under(registry().with(labels()).with(level)),
            ];
            assert_eq!(found, [level; 4]);
            let beside_all =
                registry().with(Identity::new().with_filter(level)).with(Identity::new());
            assert_eq!(level_under(beside_all.with(labels())), LevelFilter::TRACE);
        }
        assert_eq!(level_under(registry().with(labels())), LevelFilter::TRACE);
    });
}

#[test]
fn a_report_names_the_spans_that_a_filter_may_have_hidden() {
    alone(|| {
        let layer = LabelLayer::new().span("query").field("job");
        let subscriber = tracing_subscriber::registry().with(LevelFilter::INFO).with(layer);
        let _default = tracing::subscriber::set_default(subscriber);
        let work = || {
            [info_span!("work", job = 1), debug_span!("query")].map(|it| it.in_scope(|| leak(1)))
        };
        let text = measure_all_threads(|| _ = work()).profile().clone().width(300).to_string();
        assert_has(&text, "has seen no span named `query`");
        assert_lacks(&text, "`job`");
    });
}

#[test]
fn a_child_span_has_its_parents_labels_on_any_thread() {
    alone(|| {
        let layer = LabelLayer::new().field("route").span("query");
        tracing::subscriber::set_global_default(tracing_subscriber::registry().with(layer))
            .unwrap();
        let report = measure_all_threads(|| {
            let request = info_span!("request", route = "/a");
            let grandchild =
                request.in_scope(|| info_span!("child").in_scope(|| info_span!("more")));
            let query = info_span!(parent: &request, "query");
            let work = move || (grandchild.in_scope(|| leak(1)), query.in_scope(|| leak(20)));
            std::thread::spawn(work).join().unwrap();
        });
        let bytes = |key, value| {
            let mut recording = Recording::of(report.profile()).clone();
            recording.retain_labels(|labels| labels.get(key) == Some(value));
            weight(&recording.into_profile(), "services::leak")
        };
        assert_eq!([bytes("route", "/a"), bytes("span", "query")], [21, 20]);
        assert_eq!(entries(report.profile(), "route", "/a").count(), 1);
    });
}

#[test]
fn a_late_value_that_is_heavy_in_time_gets_a_row() {
    alone(|| {
        let sampler = CpuSampler::builder().start().unwrap();
        for (tenant, time) in
            (0..3000).map(|tenant| (tenant, if tenant == 2900 { 400 * MS } else { MS / 10 }))
        {
            let _entered = Labels::new().with("tenant", &tenant.to_string()).enter();
            burn(time);
        }
        let profile = sampler.close();
        let heavy = total(&profile, "tenant", Some("2900"), Metric::Nanoseconds);
        assert!(heavy > 350_000_000, "{}", profile.by_label("tenant"));
        assert_eq!(entries(&profile, "tenant", "2900").count(), 1);
    });
}
