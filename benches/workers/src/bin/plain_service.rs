//! The example service on the system's allocator.

#[path = "../service_load.rs"]
mod service_load;

fn main() {
    service_load::run(|| ());
}
