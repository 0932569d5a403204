//! Runs the service under its own load. docs/services.md finds three of its faults,
//! docs/holders.md the two that `--hoarding` brings in their place, and docs/async.md the three of
//! `--async`.
//!
//! ```text
//! STACKSPY=live STACKSPY_VIEW=growth cargo run --release -p service [SECONDS] [--healthy | --hoarding | --async]
//! ```

use std::error::Error;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use service::{load, server};

#[global_allocator]
static ALLOC: stackspy::Allocator = stackspy::Allocator::system();

fn main() -> Result<(), Box<dyn Error>> {
    let mut length = Duration::from_secs(10);
    let mut start_faults: fn(SocketAddr, Duration) = load::start_faulty_requests;
    for argument in std::env::args().skip(1) {
        match (argument.as_str(), argument.parse::<u32>()) {
            ("--healthy", _) => start_faults = |_, _| {},
            ("--hoarding", _) => start_faults = load::start_hoarding_requests,
            ("--async", _) => start_faults = load::start_async_requests,
            (_, Ok(seconds @ 1..)) => length = Duration::from_secs(seconds.into()),
            _ => {
                return Err(format!(
                    "expected seconds, --healthy, --hoarding or --async, and got {argument}"
                )
                .into());
            }
        }
    }
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(4).enable_all().build()?;
    let served = runtime.block_on(async {
        let address = server::start().await?;
        start_faults(address, length);
        let end = Instant::now() + length;
        load::browse(address, move |_| Instant::now() < end).await
    })?;
    println!("served {} requests a second", served / length.as_secs());
    Ok(())
}
