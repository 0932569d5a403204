//! The sampler, through the public API. This binary does not install stackspy's allocator.
#![cfg(all(
    any(target_os = "linux", all(windows, target_arch = "x86_64")),
    not(feature = "__portable")
))]
#![cfg_attr(
    any(windows, target_feature = "crt-static"),
    allow(unused_imports, dead_code, reason = "the tests that need glibc use them")
)]

#[cfg(windows)]
#[path = "../support/by_label.rs"]
pub mod by_label;
#[path = "../support/mod.rs"]
pub mod support;

mod accuracy;
mod control;
mod environment;
#[cfg(target_os = "linux")]
mod host;
#[cfg(target_env = "musl")]
mod musl;
mod stacks;
mod wall;
#[cfg(windows)]
mod windows;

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
