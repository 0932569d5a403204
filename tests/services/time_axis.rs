//! Profiles know when things happened.

use std::time::{Duration, Instant};

use stackspy::{AllocSpy, Clock, CpuSampler, Labels, Metric, Profile, View};
use stackspy_model::Recording;
use stackspy_report::ProfileContents;

use crate::by_label::entries;
use crate::support::time::{burn, placed, weight};
use crate::support::{alone, assert_has};
use crate::{MS, leak};

fn cut(profile: &Profile, range: std::ops::Range<Duration>) -> Profile {
    let mut recording = Recording::of(profile).clone();
    recording.cut(range).unwrap();
    recording.into_profile()
}

#[test]
fn a_spike_between_two_readings_has_its_height_and_its_time() {
    alone(|| {
        let began = Instant::now();
        let spy = AllocSpy::builder().live(true).start_shared().unwrap();
        let start_took = began.elapsed();
        leak(1 << 20);
        std::thread::sleep(1000 * MS);
        let spike_at = began.elapsed() - start_took;
        drop(std::hint::black_box(Vec::<u8>::with_capacity(50 << 20)));
        std::thread::sleep(1500 * MS);
        let profile = spy.close().unwrap().profile().clone();

        let timeline = Recording::of(&profile).timeline.clone().unwrap();
        let peak_at = timeline.peak_at.unwrap();
        assert!(
            (spike_at..timeline.steps.last().unwrap().time.end).contains(&peak_at),
            "{peak_at:?}"
        );
        assert!(timeline.steps.iter().all(|step| step.resident > 0));
        let [before, whole] =
            [500 * MS, Duration::MAX].map(|end| cut(&profile, Duration::ZERO..end));
        assert_eq!([before, whole].map(|part| part.total(Metric::PeakBytes) >> 20), [1, 51]);
        for width in [40, 80, 200] {
            let printed = profile.clone().view(View::Timeline).width(width).to_string();
            assert!(printed.lines().all(|line| line.chars().count() <= width), "{printed}");
            assert_has(&printed, "51.0 MiB");
        }
    });
}

#[test]
fn a_range_of_a_cpu_profile_holds_only_what_ran_then() {
    #[inline(never)]
    fn early() {
        burn(400 * MS);
        std::hint::black_box(());
    }
    let sampler = CpuSampler::builder().all_threads(false).start().unwrap();
    let began = Instant::now();
    early();
    let pause = began.elapsed() + 750 * MS;
    std::thread::sleep(1500 * MS);
    burn(400 * MS);
    let profile = sampler.close();

    let [first, second] = [Duration::ZERO..pause, pause..Duration::MAX].map(|at| cut(&profile, at));
    assert_eq!([weight(&first, "early"), weight(&second, "early")], [weight(&profile, "early"), 0]);
    assert!(weight(&first, "early") > 0 && weight(&second, "burn") > 0, "{profile}");
    assert_eq!(placed(&first) + placed(&second), placed(&profile));
}

#[test]
fn a_parked_thread_has_just_the_length_of_each_step() {
    alone(|| {
        let park = || loop {
            std::thread::park()
        };
        std::thread::Builder::new().name("parked".into()).spawn(park).unwrap();
        std::thread::sleep(100 * MS);
        let sampler = CpuSampler::builder().clock(Clock::Wall).start().unwrap();
        // From two seconds on, such a wait is looked at less often than a step ends.
        burn(3000 * MS);
        let profile = sampler.close();
        let recording = Recording::of(&profile);
        let parked = recording.samples.iter().filter(|it| it.thread.as_deref() == Some("parked"));
        let times =
            recording.series(parked, Metric::Nanoseconds).into_iter().map(Duration::from_nanos);
        let lengths = recording.steps().iter().map(|step| step.time.end - step.time.start);
        let errors = Vec::from_iter(times.zip(lengths).map(|(time, length)| time.abs_diff(length)));
        // Our thread may be preempted between a look and the reading, which moves time to a neighbour.
        let wrong = errors.iter().filter(|&&error| error > 5 * MS).count();
        assert!(errors.len() >= 10 && wrong <= errors.len() / 4, "{errors:?}");
    });
}

#[test]
fn entries_and_what_other_instruments_measured_follow_a_range() {
    alone(|| {
        let (began, sampler) = (Instant::now(), CpuSampler::builder().start().unwrap());
        let spy =
            AllocSpy::builder().live(true).all_threads(true).view(View::Timeline).start().unwrap();
        let enter = |count, time| {
            for _ in 0..count {
                let _entered = Labels::new().with("route", "/a").enter();
                leak(1000);
                std::thread::sleep(time);
            }
        };
        enter(20, MS);
        let pause = began.elapsed() + 750 * MS;
        std::thread::sleep(1500 * MS);
        enter(3, 100 * MS);
        let [heap, mut cpu] =
            [spy.close().unwrap().profile().clone(), sampler.close()].map(Recording::from_profile);
        cpu.add_label_totals_of(&heap);

        for profile in [heap, cpu.clone()].map(Recording::into_profile) {
            let parts = [Duration::ZERO..pause, pause..Duration::MAX].map(|at| cut(&profile, at));
            let [early, late] = parts.each_ref().map(|part| entries(part, "route", "/a"));
            assert_eq!([early.count(), late.count()], [20, 3]);
            assert!(late.percentile(50) > Some(95_000_000), "{late:?}");
        }
        cpu.cut(pause..Duration::MAX).unwrap();
        let bytes = cpu.label_totals.by_value("route")[&Some("/a")].bytes;
        assert!((2900..3100).contains(&bytes), "{bytes}");
    });
}
