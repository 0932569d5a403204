//! rpprof's allocator, which samples every 512 KiB and keeps the live heap.

#[global_allocator]
static ALLOC: rpprof::alloc::AllocProfiler = rpprof::alloc::AllocProfiler::system();

fn main() {
    stackspy_workloads::serve::serve(|_| rpprof::alloc::start());
}
