//! Profiles in any format, and Go's `/debug/pprof` routes, for a host's own router.
//!
//! ```
//! # #[global_allocator] static ALLOC: stackspy::Allocator = stackspy::Allocator::system();
//! # fn main() {
//! let response = stackspy::serve::respond("/heap.txt?view=growth");
//! println!("{} {}", response.status, String::from_utf8_lossy(&response.body));
//! # }
//! ```
//!
//! `STACKSPY_SERVE` serves the same routes from a thread of stackspy's.

mod heap;
mod instruments;

use std::io;
use std::net::SocketAddr;

use stackspy_process::room::Need;
use stackspy_process::{is_forked_child, own_work};
#[doc(inline)]
pub use stackspy_run::serve::Response;
use stackspy_run::{Instrument, NoRoom, Role, environment, stderr};

use self::instruments::Instruments;

/// Answers a `GET` of a path with its query.
///
/// | Path | Answer |
/// |---|---|
/// | `/`, `/heap` | the page of the heap |
/// | `/alloc`, `/cpu`, `/wall`, `/async`, `/trace` | the page of that profile, if `STACKSPY` names it |
/// | `/heap.json`, `/cpu.txt` and so on | that profile, in the format of the extension |
/// | `/debug/pprof/heap` | the heap for pprof, by bytes alive |
/// | `/debug/pprof/allocs` | the heap for pprof, by bytes allocated |
/// | `/debug/pprof/profile?seconds=30` | that many seconds of CPU samples, from 1 to 3,600 |
///
/// Outside `/debug`, the query takes the options of `stackspy show`, as in `?view=growth&from=5m`.
///
/// The heap is the one of `STACKSPY=live`. Without that, the first request for it gets the status
/// 503, and starts a heap that is sampled every 512 KiB. Later answers say what that heap lacks.
///
/// The call blocks while it samples and names frames, so an async host calls it on a blocking
/// thread. Two requests can sample at once, and a third gets the status 503.
pub fn respond(path_and_query: &str) -> Response {
    own_work(|| {
        // Even reading the request takes memory.
        match Need::default().check_address_space() {
            Ok(()) => stackspy_run::serve::respond(&Instruments, path_and_query, &|| false),
            Err(shortage) => stackspy_run::serve::refusal(503, NoRoom(shortage)),
        }
    })
}

struct ProcessServer;

stackspy_run::register!(ProcessServer);

impl Instrument for ProcessServer {
    fn role(&self) -> Role {
        Role::Server
    }

    fn start(&self) {
        match environment().serve_at {
            Some(address) if !is_forked_child() => start(address),
            Some(address) => start_in_child(address),
            None => {}
        }
    }
}

stackspy_process::if_cfg!(target_os = "linux"; {
    use stackspy_run::serve::server;

    /// Serves the routes for the rest of the run, and says where.
    fn start(address: SocketAddr) {
        announce(address, server::start(&Instruments, address, server::IfTaken::Fail));
    }

    /// A worker leaves the port to its parent. A daemon takes it over once the parent has gone.
    fn start_in_child(address: SocketAddr) {
        if stackspy_run::forked::is_daemon() {
            announce(address, server::start(&Instruments, address, server::IfTaken::Wait));
        }
    }
} else {
    fn start(address: SocketAddr) {
        announce(address, Err(io::Error::other("STACKSPY_SERVE works only on Linux")));
    }

    fn start_in_child(_: SocketAddr) {}
});

fn announce(wanted: SocketAddr, started: io::Result<SocketAddr>) {
    match started {
        Ok(address) => {
            heap::prepare();
            stderr::warn(format_args!("serving http://{address}/"));
        }
        Err(cause) => stderr::warn(format_args!("cannot serve {wanted}: {cause}")),
    }
}
