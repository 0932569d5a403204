//! The example service in a large program: each round also runs every workload.

use stackspy_workloads::Workload;

#[path = "../service_load.rs"]
mod service_load;

#[global_allocator]
static ALLOC: stackspy::Allocator = stackspy::Allocator::system();

fn main() {
    let workloads = Workload::TUNED.iter().chain(Workload::HELD_OUT);
    let workloads: Vec<_> = workloads.map(|workload| workload.prepare()).collect();
    service_load::run(|| workloads.iter().for_each(|work| work()));
}
