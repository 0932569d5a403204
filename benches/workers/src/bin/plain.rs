//! The system allocator alone: what every slowdown is measured against.

fn main() {
    stackspy_workloads::serve::serve(|_| ());
}
