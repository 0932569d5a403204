//! The sampler, through the public API. This binary does not install stackspy's allocator.
#![cfg(all(target_os = "linux", not(feature = "__portable")))]

#[path = "../support/mod.rs"]
pub mod support;

mod accuracy;
mod control;
mod environment;
mod host;
mod stacks;
mod wall;

use std::hint::black_box;
use std::time::Duration;

use stackspy::{CpuSampler, CpuSamplerBuilder};
use support::time::burn;

const MS: Duration = Duration::from_millis(1);

fn this_thread() -> CpuSamplerBuilder {
    CpuSampler::builder().all_threads(false)
}

macro_rules! burners {
    ($($name:ident)*) => {$(
        #[inline(never)]
        fn $name(time: Duration) {
            burn(time);
            black_box(stringify!($name));
        }
    )*};
}

burners!(first second third);
