//! Runs tokio's tasks, of which one keeps its worker for long. It has nothing of stackspy's.

use std::hint::black_box;
use std::time::{Duration, Instant};

#[inline(always)]
fn spin(time: Duration) {
    let began = Instant::now();
    while began.elapsed() < time {
        (0..1000).for_each(|step| _ = black_box(step));
    }
}

#[inline(never)]
fn hashes_password() {
    spin(Duration::from_millis(300));
    black_box(());
}

#[inline(never)]
fn is_meant_to_block() {
    std::thread::sleep(Duration::from_millis(100));
    black_box(());
}

async fn work() {
    tokio::spawn(async { hashes_password() }).await.unwrap();
    tokio::task::spawn_blocking(is_meant_to_block).await.unwrap();
    let yields = async {
        for _ in 0..500 {
            spin(Duration::from_micros(200));
            tokio::task::yield_now().await;
        }
    };
    tokio::spawn(yields).await.unwrap();
    let panics = async { std::panic::resume_unwind(Box::new(())) };
    println!("{}", tokio::spawn(panics).await.is_err_and(|error| error.is_panic()));
}

fn main() {
    use tokio::runtime::Builder;
    for mut builder in [Builder::new_current_thread(), Builder::new_multi_thread()] {
        builder.build().unwrap().block_on(work());
    }
}
