//! The example service, which the environment profiles.

#[path = "../service_load.rs"]
mod service_load;

#[global_allocator]
static ALLOC: stackspy::Allocator = stackspy::Allocator::system();

fn main() {
    service_load::run(|| ());
}
