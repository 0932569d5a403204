//! The page and Go's `/debug/pprof` routes, for a host's own router.
//!
//! ```
//! # #[global_allocator] static ALLOC: stackspy::Allocator = stackspy::Allocator::system();
//! # fn main() {
//! let response = stackspy::serve::respond("/debug/pprof/heap");
//! assert_eq!((response.status, response.content_type), (200, "application/octet-stream"));
//! # }
//! ```
//!
//! `STACKSPY_SERVE` serves the same routes from a thread of stackspy's.

mod response;
mod routes;
#[cfg(target_os = "linux")]
mod server;

use std::net::SocketAddr;

use stackspy_process::own_work;
use stackspy_run::{Instrument, Role, delivery, environment};

pub use response::Response;

/// Answers a `GET` of a path with its query.
///
/// | Path | Answer |
/// |---|---|
/// | `/`, `/heap` | the page of the heap |
/// | `/cpu`, `/wall` | the page of that sampler, if `STACKSPY` names it |
/// | `/debug/pprof/heap` | the heap for pprof, by bytes alive |
/// | `/debug/pprof/allocs` | the same, by bytes allocated |
/// | `/debug/pprof/profile?seconds=30` | that many seconds of CPU samples, from 1 to 300 |
///
/// The heap is the one of `STACKSPY=live`. Without that, the first request for it starts one that
/// is sampled every 512 KiB.
///
/// The call blocks while it samples and names frames, so an async host calls it on a blocking
/// thread. Two requests can sample at once, and a third gets the status 503.
pub fn respond(path_and_query: &str) -> Response {
    own_work(|| {
        if let Err(cause) = stackspy_run::check_room_for_report() {
            return Response::refusal(503, cause);
        }
        routes::respond(path_and_query, &|| false)
    })
}

struct ProcessServer;

stackspy_run::register!(ProcessServer);

impl Instrument for ProcessServer {
    fn role(&self) -> Role {
        Role::Server
    }

    fn start(&self) {
        if let Some(address) = environment().serve_at {
            start(address);
        }
    }
}

/// Serves the routes for the rest of the run, and says where.
fn start(address: SocketAddr) {
    #[cfg(target_os = "linux")]
    let started = server::start(address);
    #[cfg(not(target_os = "linux"))]
    let started: Result<SocketAddr, _> = Err("STACKSPY_SERVE works only on Linux");
    match started {
        Ok(address) => {
            routes::prepare_heap();
            delivery::warn(format_args!("serving http://{address}/"));
        }
        Err(cause) => delivery::warn(format_args!("cannot serve {address}: {cause}")),
    }
}
