//! What servers that scrape pprof files rely on.

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use prost::Message;
use stackspy_model::internals::EntryInternals;
use stackspy_model::{
    CodeAddress, Facts, FrameData, Kind, Metric, ModuleInfo, Origin, Recording, Sample, Sampling,
    StackTraceEntry, Ticker,
};

use super::pprof_messages::Profile;

/// The file of a profile in which each frame is a stack, with so many samples and nanoseconds.
fn written(stacks: Vec<(FrameData, u64, u64)>) -> Profile {
    let sampling =
        Sampling { ticker: Ticker::CpuTimers, period: Duration::from_millis(1), lost: 0 };
    let facts = Facts { kind: Kind::Cpu, sampling: Some(sampling), ..Facts::default() };
    let mut recording = Recording { facts, ..Recording::default() };
    for (id, (frame, samples, nanoseconds)) in (0..).zip(stacks) {
        recording.frames.push(StackTraceEntry::from_data(frame));
        let values = [(Metric::Samples, samples), (Metric::Nanoseconds, nanoseconds)];
        recording.samples.push(Sample {
            stack: vec![id],
            values: values.into_iter().collect(),
            ..Sample::default()
        });
    }
    let (mut file, mut bytes) = (Vec::new(), Vec::new());
    super::pprof::write(&recording, &mut file).unwrap();
    flate2::read::GzDecoder::new(&file[..]).read_to_end(&mut bytes).unwrap();
    Profile::decode(&bytes[..]).unwrap()
}

fn guest(name: &str) -> FrameData {
    FrameData { name: name.to_owned(), origin: Origin::Guest, ..FrameData::default() }
}

fn native(name: &str, module: &str) -> FrameData {
    let module = Arc::new(ModuleInfo {
        path: module.to_owned(),
        build_id: "1f".to_owned(),
        ..ModuleInfo::default()
    });
    FrameData {
        name: name.to_owned(),
        code: Some(CodeAddress { module, offset: 0x40 }),
        ..FrameData::default()
    }
}

#[test]
fn every_frame_has_an_address_of_its_own_in_whatever_order_it_comes() {
    let addresses = |frames: Vec<FrameData>| {
        let profile = written(frames.into_iter().map(|frame| (frame, 1, 1)).collect());
        Vec::from_iter(profile.locations.iter().map(|location| location.address))
    };
    let frames =
        [guest("f"), guest("g"), native("a", "a.so"), native("b", "b.so"), native("p::f", "p")];
    let mut forward = addresses(frames.to_vec());
    let backward = addresses(frames.into_iter().rev().collect());
    assert!(forward.iter().eq(backward.iter().rev()), "{forward:x?} and {backward:x?}");
    forward.sort();
    assert!(forward[0] > 0 && forward.is_sorted_by(|low, high| low < high), "{forward:x?}");
}

#[test]
fn samples_times_the_period_are_the_time_of_each_stack() {
    let stacks =
        [("timer", 100, 400_000_000), ("kernel", 10, 90_000_000), ("unplaced", 0, 60_000_000)];
    let profile = written(stacks.map(|(name, samples, time)| (guest(name), samples, time)).into());
    for sample in &profile.samples {
        assert!((sample.values[0] * profile.period).abs_diff(sample.values[1]) <= profile.period);
    }
    assert_eq!(profile.samples.iter().map(|sample| sample.values[0]).sum::<u64>(), 110);
}
