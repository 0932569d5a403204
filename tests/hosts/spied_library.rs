//! A shared library with its own copy of stackspy, for a host to load and unload.

use std::hint::black_box;

use stackspy::guest::GuestFrame;

#[global_allocator]
static ALLOC: stackspy::Allocator = stackspy::Allocator::system();

/// Uses each instrument that leaves something behind on a thread or in the process.
#[unsafe(no_mangle)]
pub extern "C" fn use_stackspy() -> u64 {
    let _sampler = stackspy::CpuSampler::builder().start();
    let _frame = GuestFrame::new("guest", None).enter();
    stackspy::probe!("in the library");
    stackspy::measure(|| black_box(Box::new(1u8))).1.allocations()
}
