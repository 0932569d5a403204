//! What each path answers.

use std::path::Path;
use std::time::{Duration, Instant};

use stackspy_model::{Kind, Recording};
use stackspy_process::ProcessLock;
use stackspy_report::text::escape;
use stackspy_report::{Format, ProfileContents};
use stackspy_run::{
    Choices, Output, Role, environment, recordings_of, report_while_running, share_label_totals,
};

use super::heap;
use super::response::Response;
use crate::{CpuSampler, Metric};

/// This constant and the next have the values that Go uses.
const CPU_PERIOD: Duration = Duration::from_millis(10);
const USUAL_SECONDS: u64 = 30;
const MOST_SECONDS: u64 = 3600;
const MOST_CPU_PROFILES: usize = 2;
const PATHS: &str = "/debug/pprof/heap, /debug/pprof/allocs and /debug/pprof/profile, and /heap, \
    /alloc, /cpu, /wall and /trace, each also with the extension of a format, such as .txt or .json";
/// The name of each profile in a path.
const PROFILES: [(&str, Kind); 5] = [
    ("heap", Kind::Live),
    ("alloc", Kind::Alloc),
    ("cpu", Kind::Cpu),
    ("wall", Kind::Wall),
    ("trace", Kind::Trace),
];

type Answer = Result<Response, Response>;

/// Answers a request. A CPU profile ends early once `must_stop` says so.
pub(super) fn respond(path_and_query: &str, must_stop: &dyn Fn() -> bool) -> Response {
    let (path, query) = path_and_query.split_once('?').unwrap_or((path_and_query, ""));
    let seconds = query.split('&').find_map(|pair| pair.strip_prefix("seconds="));
    let answer = match path.trim_end_matches('/') {
        "" => {
            profile("/heap", query).or_else(|refusal| profile("/cpu", query).map_err(|_| refusal))
        }
        "/debug/pprof/heap" | "/debug/pprof/allocs" if seconds.is_some() => Err(Response::refusal(
            400,
            "the heap takes no `seconds`. Fetch it twice, and compare with pprof's -diff_base",
        )),
        "/debug/pprof/heap" => if_room(|| pprof(heap::recording()?, Metric::LiveBytes)),
        "/debug/pprof/allocs" => if_room(|| pprof(heap::recording()?, Metric::Bytes)),
        "/debug/pprof/profile" => cpu_profile(seconds, must_stop),
        path => profile(path, query),
    };
    answer.unwrap_or_else(|refusal| refusal)
}

fn if_room(answer: impl FnOnce() -> Answer) -> Answer {
    report_while_running(answer).map_err(|cause| Response::refusal(503, cause))?
}

fn pprof(mut recording: Recording, metric: Metric) -> Answer {
    recording.presentation.metric = Some(metric);
    Response::of(&recording, Format::Pprof)
}

/// A profile in the format that the path's extension names, and as the query chooses.
fn profile(path: &str, query: &str) -> Answer {
    let name = path.strip_prefix('/').filter(|name| !name.contains('/')).unwrap_or_default();
    let (name, _, format) = Format::split(Path::new(name)).unwrap_or((name, "", Format::Html));
    let found = PROFILES.into_iter().find(|&(known, kind)| known == name && format.suits(kind));
    let unknown =
        || Response::refusal(404, format_args!("there is no such path. There are {PATHS}"));
    let (_, kind) = found.ok_or_else(unknown)?;
    let mut choices = Choices::default();
    for (name, value) in form_urlencoded::parse(query.as_bytes()) {
        let refusal = |cause| Response::refusal(400, format_args!("{}: {cause}", escape(&name)));
        choices.set(&name, &value).map_err(refusal)?;
    }
    if_room(|| {
        let mut recording = recording_of(kind)?;
        let refusal =
            |cause| Response::refusal(400, format_args!("cannot show the profile so: {cause}"));
        choices.select(&mut recording).map_err(refusal)?;
        let mut recording = choices.apply(recording, environment()).map_err(refusal)?;
        choices.check(&[&recording], &[Output::Of(format)]).map_err(refusal)?;
        if format == Format::Html {
            // Whoever can reach the port gets source code only if that was asked for.
            recording.presentation.source.get_or_insert(false);
        }
        Response::of(&recording, format)
    })
}

/// The recording of one kind, with what the run's other instruments have measured for its labels.
fn recording_of(kind: Kind) -> Result<Recording, Response> {
    let mut recordings = match kind {
        Kind::Trace => recordings_of(Role::Probes),
        Kind::Live => vec![heap::recording()?],
        _ => recordings_of(Role::Allocations),
    };
    if kind != Kind::Trace {
        recordings.extend(recordings_of(Role::Sampler));
        share_label_totals(&mut recordings);
    }
    let absent = || Response::refusal(404, format_args!("STACKSPY does not name {}", kind.name()));
    recordings.into_iter().find(|recording| recording.facts.kind == kind).ok_or_else(absent)
}

/// The right to take a CPU profile, which only a few requests have at once.
struct ProfileSlot;

static SLOTS_TAKEN: ProcessLock<usize> = ProcessLock::new();

impl ProfileSlot {
    fn take() -> Option<Self> {
        let mut taken = SLOTS_TAKEN.lock();
        (*taken < MOST_CPU_PROFILES).then(|| {
            *taken += 1;
            Self
        })
    }
}

impl Drop for ProfileSlot {
    fn drop(&mut self) {
        *SLOTS_TAKEN.lock() -= 1;
    }
}

fn cpu_profile(seconds: Option<&str>, must_stop: &dyn Fn() -> bool) -> Answer {
    let seconds = seconds.map_or(Some(USUAL_SECONDS), |text| text.parse().ok());
    let seconds =
        seconds.filter(|seconds| (1..=MOST_SECONDS).contains(seconds)).ok_or_else(|| {
            Response::refusal(
                400,
                format_args!("`seconds` must be a number from 1 to {MOST_SECONDS}"),
            )
        })?;
    let slot = ProfileSlot::take().ok_or_else(|| {
        Response::refusal(503, format_args!("{MOST_CPU_PROFILES} CPU profiles are under way"))
    })?;
    let period = environment().period.unwrap_or(CPU_PERIOD);
    let sampler = CpuSampler::builder().period(period).delay(Duration::ZERO).start();
    let sampler = sampler.map_err(|cause| Response::refusal(500, cause))?;
    let end = Instant::now() + Duration::from_secs(seconds);
    while let Some(left) = end.checked_duration_since(Instant::now()).filter(|_| !must_stop()) {
        std::thread::sleep(left.min(Duration::from_millis(250)));
    }
    sampler.set_collecting(false);
    drop(slot);
    if must_stop() {
        return Err(Response::refusal(503, "the request was given up"));
    }
    if_room(|| pprof(Recording::from_profile(sampler.close()), Metric::Nanoseconds))
}
