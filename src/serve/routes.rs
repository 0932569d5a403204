//! What each path answers.

use std::sync::Arc;
use std::time::{Duration, Instant};

use stackspy_model::{Kind, Recording};
use stackspy_process::{ProcessLock, program_name};
use stackspy_report::{Format, ProfileContents};
use stackspy_run::{Mode, Role, environment, recordings_of, share_label_totals};

use super::response::Response;
use crate::{AllocReport, AllocSpy, CpuSampler, Metric, NotInstalled, SharedAllocSpy, process};

/// This constant and the next two have the values that Go uses.
const HEAP_SAMPLE_BYTES: u64 = 512 << 10;
const CPU_PERIOD: Duration = Duration::from_millis(10);
const USUAL_SECONDS: u64 = 30;
const MOST_SECONDS: u64 = 300;
const MOST_CPU_PROFILES: usize = 2;
const PATHS: &str =
    "/, /heap, /cpu, /wall, /debug/pprof/heap, /debug/pprof/allocs and /debug/pprof/profile";

/// Answers a request. A CPU profile ends early once `must_stop` says so.
pub(super) fn respond(path_and_query: &str, must_stop: &dyn Fn() -> bool) -> Response {
    let (path, query) = path_and_query.split_once('?').unwrap_or((path_and_query, ""));
    let seconds = query.split('&').find_map(|pair| pair.strip_prefix("seconds="));
    let answer = match path.trim_end_matches('/') {
        "" => heap_page().or_else(|refusal| sampler_page(Kind::Cpu).map_err(|_| refusal)),
        "/heap" => heap_page(),
        "/cpu" => sampler_page(Kind::Cpu),
        "/wall" => sampler_page(Kind::Wall),
        "/debug/pprof/heap" | "/debug/pprof/allocs" if seconds.is_some() => Err(Response::refusal(
            400,
            "the heap takes no `seconds`. Fetch it twice, and compare with pprof's -diff_base",
        )),
        "/debug/pprof/heap" => heap().map(|heap| pprof(heap, Metric::LiveBytes)),
        "/debug/pprof/allocs" => heap().map(|heap| pprof(heap, Metric::Bytes)),
        "/debug/pprof/profile" => cpu_profile(seconds, must_stop),
        _ => Err(Response::refusal(404, format_args!("there is no such path. There are {PATHS}"))),
    };
    answer.unwrap_or_else(|refusal| refusal)
}

fn pprof(recording: Recording, metric: Metric) -> Response {
    let body = recording.into_profile().metric(metric).to_pprof();
    Response { status: 200, content_type: "application/octet-stream", body }
}

fn page(mut recording: Recording) -> Result<Response, Response> {
    // Whoever can reach the port gets source code only if that was asked for.
    recording.presentation.source = environment().presentation.source.or(Some(false));
    let mut body = Vec::new();
    Format::Html.write(&recording, &mut body).map_err(|cause| Response::refusal(500, cause))?;
    Ok(Response { status: 200, content_type: "text/html; charset=utf-8", body })
}

/// These recordings of allocations and then the run's samples, with their label totals shared.
fn with_samples(mut recordings: Vec<Recording>) -> Vec<Recording> {
    recordings.extend(recordings_of(Role::Sampler));
    share_label_totals(&mut recordings);
    recordings
}

fn heap_page() -> Result<Response, Response> {
    page(with_samples(vec![heap()?]).swap_remove(0))
}

fn sampler_page(kind: Kind) -> Result<Response, Response> {
    let recordings = with_samples(recordings_of(Role::Allocations));
    let recording = recordings.into_iter().find(|recording| recording.facts.kind == kind);
    let absent = || Response::refusal(404, format_args!("STACKSPY does not name {}", kind.name()));
    page(recording.ok_or_else(absent)?)
}

fn live_heap_of_run() -> Option<AllocReport> {
    environment().has(Mode::Live).then(process::allocations)?
}

/// Starts recording now, so that the first request finds all that is alive.
pub(super) fn prepare_heap() {
    if live_heap_of_run().is_none() {
        // A request for the heap gets the cause.
        let _ = sampled_heap();
    }
}

fn sampled_heap() -> Result<Arc<SharedAllocSpy>, NotInstalled> {
    static HEAP: ProcessLock<Option<Arc<SharedAllocSpy>>> = ProcessLock::new();
    let mut heap = HEAP.lock();
    if let Some(spy) = &*heap {
        return Ok(spy.clone());
    }
    let every = environment().sample_every.unwrap_or(HEAP_SAMPLE_BYTES);
    let builder = AllocSpy::builder().name(&program_name()).live(true).sample_every(every);
    Ok(heap.insert(Arc::new(builder.start_shared()?)).clone())
}

fn heap() -> Result<Recording, Response> {
    let report = match live_heap_of_run() {
        Some(report) => Some(report),
        None => sampled_heap().map_err(|cause| Response::refusal(500, cause))?.snapshot(),
    };
    let recording = report.map(|report| Recording::of(report.profile()).clone());
    recording.ok_or_else(|| Response::refusal(503, "the program is ending"))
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

fn cpu_profile(seconds: Option<&str>, must_stop: &dyn Fn() -> bool) -> Result<Response, Response> {
    let seconds = seconds.map_or(Some(USUAL_SECONDS), |text| text.parse().ok());
    let seconds =
        seconds.filter(|seconds| (1..=MOST_SECONDS).contains(seconds)).ok_or_else(|| {
            Response::refusal(
                400,
                format_args!("`seconds` must be a number from 1 to {MOST_SECONDS}"),
            )
        })?;
    let _slot = ProfileSlot::take().ok_or_else(|| {
        Response::refusal(503, format_args!("{MOST_CPU_PROFILES} CPU profiles are under way"))
    })?;
    let period = environment().period.unwrap_or(CPU_PERIOD);
    let sampler = CpuSampler::builder().period(period).delay(Duration::ZERO).start();
    let sampler = sampler.map_err(|cause| Response::refusal(500, cause))?;
    let end = Instant::now() + Duration::from_secs(seconds);
    while let Some(left) = end.checked_duration_since(Instant::now()).filter(|_| !must_stop()) {
        std::thread::sleep(left.min(Duration::from_millis(250)));
    }
    Ok(pprof(Recording::from_profile(sampler.close()), Metric::Nanoseconds))
}
