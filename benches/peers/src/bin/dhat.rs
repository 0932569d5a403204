//! dhat, with its default depth.

#[global_allocator]
static ALLOC: dhat::Alloc = dhat::Alloc;

fn main() {
    stackspy_workloads::serve::serve(|_| dhat::Profiler::builder().testing().build());
}
