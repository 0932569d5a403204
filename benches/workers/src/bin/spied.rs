//! stackspy, in the mode that the second argument names.

use stackspy::{AllocSpy, Limit};

#[global_allocator]
static ALLOC: stackspy::Allocator = stackspy::Allocator::system();

fn main() {
    stackspy_workloads::serve::serve(|mode| {
        let builder = AllocSpy::builder().all_threads(true);
        let builder = match mode {
            "off" => return None,
            "context" => builder,
            // A size that is asked for draws no whole stacks.
            "context-without-callers" => builder.context_size(Limit::AtMost(5)),
            "context-live" => builder.live(true),
            "whole" => builder.context_size(Limit::All),
            "live" => builder.context_size(Limit::All).live(true),
            "sampled" => builder.sample_every(512 << 10).live(true),
            _ => panic!("no mode {mode}"),
        };
        Some(builder.start().unwrap())
    });
}
