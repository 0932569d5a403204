//! What each path answers.

use std::path::Path;
use std::time::{Duration, Instant};

use stackspy_model::{Kind, Metric, Recording};
use stackspy_process::ProcessLock;
use stackspy_report::Format;
use stackspy_report::text::escape;

use super::response::{self, Response, refusal};
use super::source::Source;
use crate::{Choices, Output, environment, report_while_running};

/// This constant and the next have the values that Go uses.
const CPU_PERIOD: Duration = Duration::from_millis(10);
const USUAL_SECONDS: u64 = 30;
const MOST_SECONDS: u64 = 3600;
const MOST_CPU_PROFILES: usize = 2;
const PATHS: &str = "/debug/pprof/heap, /debug/pprof/allocs and /debug/pprof/profile, and /heap, \
    /alloc, /cpu, /wall, /async and /trace, each also with the extension of a format, such as .txt or .json";
/// The name of each profile in a path.
const PROFILES: [(&str, Kind); 6] = [
    ("heap", Kind::Live),
    ("alloc", Kind::Alloc),
    ("cpu", Kind::Cpu),
    ("wall", Kind::Wall),
    ("async", Kind::Async),
    ("trace", Kind::Trace),
];

type Answer = Result<Response, Response>;

/// Answers a request. A CPU profile ends early once `must_stop` says so.
pub fn respond(
    source: &dyn Source,
    path_and_query: &str,
    must_stop: &dyn Fn() -> bool,
) -> Response {
    let (path, query) = path_and_query.split_once('?').unwrap_or((path_and_query, ""));
    let seconds = query.split('&').find_map(|pair| pair.strip_prefix("seconds="));
    let answer = match path.trim_end_matches('/') {
        "" => profile(source, "/heap", query)
            .or_else(|first| profile(source, "/cpu", query).map_err(|_| first)),
        "/debug/pprof/heap" | "/debug/pprof/allocs" if seconds.is_some() => Err(refusal(
            400,
            "the heap takes no `seconds`. Fetch it twice, and compare with pprof's -diff_base",
        )),
        "/debug/pprof/heap" => if_room(|| pprof(source.heap()?, Metric::LiveBytes)),
        "/debug/pprof/allocs" => if_room(|| pprof(source.heap()?, Metric::Bytes)),
        "/debug/pprof/profile" => cpu_profile(source, seconds, must_stop),
        path => profile(source, path, query),
    };
    answer.unwrap_or_else(|refused| refused)
}

fn if_room(answer: impl FnOnce() -> Answer) -> Answer {
    report_while_running(answer).map_err(|cause| refusal(503, cause))?
}

fn pprof(mut recording: Recording, metric: Metric) -> Answer {
    recording.presentation.metric = Some(metric);
    response::of(&recording, Format::Pprof)
}

/// A profile in the format that the path's extension names, and as the query chooses.
fn profile(source: &dyn Source, path: &str, query: &str) -> Answer {
    let name = path.strip_prefix('/').filter(|name| !name.contains('/')).unwrap_or_default();
    let (name, _, format) = Format::split(Path::new(name)).unwrap_or((name, "", Format::Html));
    let found = PROFILES.into_iter().find(|&(known, kind)| known == name && format.suits(kind));
    let unknown = || refusal(404, format_args!("there is no such path. There are {PATHS}"));
    let (_, kind) = found.ok_or_else(unknown)?;
    let mut choices = Choices::default();
    for (name, value) in form_urlencoded::parse(query.as_bytes()) {
        let refuse = |cause| refusal(400, format_args!("{}: {cause}", escape(&name)));
        choices.set(&name, &value).map_err(refuse)?;
    }
    if_room(|| {
        let mut recording = source.recording(kind)?;
        let refuse = |cause| refusal(400, format_args!("cannot show the profile so: {cause}"));
        choices.select(&mut recording).map_err(refuse)?;
        let mut recording = choices.apply(recording, environment()).map_err(refuse)?;
        choices.check(&[&recording], &[Output::Of(format)]).map_err(refuse)?;
        if format == Format::Html {
            // Whoever can reach the port gets source code only if that was asked for.
            recording.presentation.source.get_or_insert(false);
        }
        response::of(&recording, format)
    })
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

fn cpu_profile(source: &dyn Source, seconds: Option<&str>, must_stop: &dyn Fn() -> bool) -> Answer {
    let seconds = seconds.map_or(Some(USUAL_SECONDS), |text| text.parse().ok());
    let seconds =
        seconds.filter(|seconds| (1..=MOST_SECONDS).contains(seconds)).ok_or_else(|| {
            refusal(400, format_args!("`seconds` must be a number from 1 to {MOST_SECONDS}"))
        })?;
    let slot = ProfileSlot::take().ok_or_else(|| {
        refusal(503, format_args!("{MOST_CPU_PROFILES} CPU profiles are under way"))
    })?;
    let period = environment().period.unwrap_or(CPU_PERIOD);
    let mut sampler = source.start_sampler(period)?;
    let end = Instant::now() + Duration::from_secs(seconds);
    while let Some(left) = end.checked_duration_since(Instant::now()).filter(|_| !must_stop()) {
        std::thread::sleep(left.min(Duration::from_millis(250)));
    }
    sampler.stop();
    drop(slot);
    if must_stop() {
        return Err(refusal(503, "the request was given up"));
    }
    if_room(|| pprof(sampler.finish()?, Metric::Nanoseconds))
}
