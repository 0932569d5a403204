//! Wrapped futures on tokio, which the environment profiles. The argument names the work.

use stackspy_workloads::serve::{MESSAGES, serve_rounds};
use tokio::sync::{Notify, mpsc};
use tokio::task::JoinSet;

#[global_allocator]
static ALLOC: stackspy::Allocator = stackspy::Allocator::system();

/// Two tasks pass a message back and forth. Each message is one await, one wake and one poll.
async fn pass_messages() {
    let (there, mut at_there) = mpsc::unbounded_channel();
    let (back, mut at_back) = mpsc::unbounded_channel();
    tokio::spawn(stackspy::wrap(async move {
        while at_there.recv().await.is_some() {
            back.send(()).unwrap();
        }
    }));
    let asking = tokio::spawn(stackspy::wrap(async move {
        for _ in 0..MESSAGES / 2 {
            there.send(()).unwrap();
            at_back.recv().await;
        }
    }));
    asking.await.unwrap();
}

async fn run_short_tasks(count: u64) {
    for _ in 0..count / 100 {
        let tasks = (0..100).map(|_| stackspy::wrap(tokio::task::yield_now()));
        JoinSet::from_iter(tasks).join_all().await;
    }
}

async fn leak_tasks(count: u64) {
    static NEVER: Notify = Notify::const_new();
    for _ in 0..count {
        tokio::spawn(stackspy::wrap(NEVER.notified()));
    }
    tokio::spawn(async {}).await.unwrap();
}

fn main() {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    match std::env::args().nth(1).unwrap().as_str() {
        "messages" => serve_rounds(|| runtime.block_on(pass_messages())),
        "short" => serve_rounds(|| runtime.block_on(run_short_tasks(100_000))),
        "leaked" => {
            let mut counts = [0, 100_000].into_iter();
            serve_rounds(|| runtime.block_on(leak_tasks(counts.next().unwrap_or(0))));
        }
        work => panic!("no work {work}"),
    }
}
