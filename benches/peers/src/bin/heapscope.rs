//! heapscope, with as many frames as it keeps. It must be built with frame pointers.

#[global_allocator]
static ALLOC: heapscope::Alloc = heapscope::Alloc::system();

fn main() {
    let start = |_: &str| heapscope::Profiler::builder().max_depth(64).no_output().build().unwrap();
    stackspy_workloads::serve::serve(start);
}
