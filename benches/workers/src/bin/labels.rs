//! Enters and leaves a label many times in each round, in the way that the argument names.

use std::hint::black_box;
use std::pin::pin;
use std::task::{Context, Waker};

use stackspy::Labels;
use stackspy_workloads::serve::{PAIRS, serve_rounds};

#[global_allocator]
static ALLOC: stackspy::Allocator = stackspy::Allocator::system();

fn repeat(once: impl Fn()) {
    serve_rounds(|| (0..PAIRS).for_each(|_| once()));
}

fn main() {
    let labels = Labels::new().with("route", "/users");
    match std::env::args().nth(1).unwrap().as_str() {
        "empty" => repeat(|| _ = black_box(&labels)),
        "enter" => repeat(|| drop(black_box(&labels).enter())),
        "nested" => {
            let _outer = Labels::new().with("tenant", "a").enter();
            repeat(|| drop(black_box(&labels).enter()));
        }
        "look-up" => repeat(|| drop(Labels::new().with("route", black_box("/users")).enter())),
        "future" => repeat(|| {
            let future = pin!(black_box(&labels).wrap(async {}));
            assert!(future.poll(&mut Context::from_waker(Waker::noop())).is_ready());
        }),
        "poll" => {
            let mut future = pin!(labels.wrap(std::future::pending::<()>()));
            let mut context = Context::from_waker(Waker::noop());
            serve_rounds(|| {
                (0..PAIRS).for_each(|_| _ = black_box(future.as_mut()).poll(&mut context))
            });
        }
        way => panic!("no way {way}"),
    }
}
