//! Profiles know when things happened.

use std::time::{Duration, Instant};

use stackspy::{AllocSpy, CpuSampler, Metric, Profile, View};
use stackspy_model::Recording;
use stackspy_report::ProfileContents;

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
