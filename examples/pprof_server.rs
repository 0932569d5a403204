//! Serves profiles on loopback as Go programs do, for `go tool pprof`, Pyroscope or Parca.
//!
//! ```text
//! cargo run --release --example pprof_server [PORT]
//! go tool pprof -top http://127.0.0.1:6060/debug/pprof/heap
//! go tool pprof -top 'http://127.0.0.1:6060/debug/pprof/profile?seconds=2'
//! ```

use std::collections::VecDeque;
use std::error::Error;
use std::time::Duration;

use stackspy::{AllocSpy, CpuSampler, Metric, Profile};
use tiny_http::{Response, Server};

#[global_allocator]
static ALLOC: stackspy::Allocator = stackspy::Allocator::system();

/// Stands for the service's own work.
fn keep_busy() {
    let mut recent = VecDeque::new();
    for number in 0u64.. {
        recent.push_front((0..500).map(|item| (number + item).to_string()).collect::<Vec<_>>());
        recent.truncate(1000);
        std::thread::sleep(Duration::from_micros(200));
    }
}

/// The profile for a URL and its default metric, or else a status and a message.
fn profile_for(url: &str, heap: &AllocSpy) -> Result<(Profile, Metric), (u16, String)> {
    let (path, query) = url.split_once('?').unwrap_or((url, ""));
    match (path, heap.snapshot()) {
        ("/debug/pprof/heap", Some(report)) => Ok((report.profile().clone(), Metric::LiveBytes)),
        ("/debug/pprof/profile", _) => {
            let seconds =
                query.split('&').find_map(|pair| pair.strip_prefix("seconds=")).unwrap_or("30");
            let seconds = seconds.parse().ok().filter(|seconds| (1..=300).contains(seconds));
            let seconds = seconds.ok_or((400, "seconds must be from 1 to 300".to_owned()))?;
            let sampler =
                CpuSampler::builder().start().map_err(|error| (500, error.to_string()))?;
            std::thread::sleep(Duration::from_secs(seconds));
            Ok((sampler.close(), Metric::Nanoseconds))
        }
        _ => {
            Err((404, "there are /debug/pprof/heap and /debug/pprof/profile?seconds=N".to_owned()))
        }
    }
}

fn main() -> Result<(), Box<dyn Error + Send + Sync>> {
    let port: u16 = std::env::args().nth(1).map_or(Ok(6060), |port| port.parse())?;
    let server = Server::http(("127.0.0.1", port))?;
    println!("listening on http://{}", server.server_addr());

    let heap = AllocSpy::builder()
        .name("heap")
        .all_threads(true)
        .live(true)
        .sample_every(512 << 10)
        .start()?;
    std::thread::spawn(keep_busy);
    for request in server.incoming_requests() {
        let response = match profile_for(request.url(), &heap) {
            Ok((profile, metric)) => {
                println!("served {metric:?} {}", profile.total(metric));
                Response::from_data(profile.to_pprof())
            }
            Err((status, message)) => Response::from_string(message).with_status_code(status),
        };
        // A client that has gone away is no reason to stop.
        let _ = request.respond(response);
    }
    Ok(())
}
