//! Runs the service under its own load. docs/services.md finds its three faults.
//!
//! ```text
//! STACKSPY=live STACKSPY_VIEW=growth cargo run --release -p service [SECONDS] [--healthy]
//! ```

use std::error::Error;
use std::time::{Duration, Instant};

use service::{load, server};

#[global_allocator]
static ALLOC: stackspy::Allocator = stackspy::Allocator::system();

fn main() -> Result<(), Box<dyn Error>> {
    let (mut length, mut is_healthy) = (Duration::from_secs(10), false);
    for argument in std::env::args().skip(1) {
        match (argument.as_str(), argument.parse::<u32>()) {
            ("--healthy", _) => is_healthy = true,
            (_, Ok(seconds @ 1..)) => length = Duration::from_secs(seconds.into()),
            _ => return Err(format!("expected seconds or --healthy, and got {argument}").into()),
        }
    }
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(4).enable_all().build()?;
    let served = runtime.block_on(async {
        let address = server::start().await?;
        if !is_healthy {
            load::start_faulty_requests(address, length);
        }
        let end = Instant::now() + length;
        load::browse(address, move |_| Instant::now() < end).await
    })?;
    println!("served {} requests a second", served / length.as_secs());
    Ok(())
}
