//! Three routes whose faults lie in their use of async code.

use std::hint::black_box;
use std::time::Duration;

use tokio::sync::{Mutex, Notify, Semaphore};
use tokio::time::sleep;

pub(crate) async fn answer(path: &str) -> Option<String> {
    match path {
        "/pay" => pay().await,
        "/register" => register(),
        "/subscribe" => subscribe(),
        _ => return None,
    }
    Some("{}".to_owned())
}

async fn pay() {
    check_balance().await;
    post_ledger().await;
}

/// No fault: the pool has a connection for every client.
async fn check_balance() {
    static POOL: Semaphore = Semaphore::const_new(16);
    let _connection = POOL.acquire().await;
    sleep(Duration::from_millis(5)).await;
}

/// The slow await: the lock is held while the bank answers, so payments queue up.
async fn post_ledger() {
    static LEDGER: Mutex<u64> = Mutex::const_new(0);
    let mut entries = LEDGER.lock().await;
    call_bank().await;
    *entries += 1;
}

async fn call_bank() {
    sleep(Duration::from_millis(20)).await;
}

/// The long poll: a computation that belongs into `spawn_blocking`.
fn register() {
    black_box(hash_password(black_box(b"correct horse")));
}

fn hash_password(password: &[u8]) -> u64 {
    let rounds = if cfg!(debug_assertions) { 2_000_000 } else { 15_000_000 };
    let mut hash = 0u64;
    for _ in 0..rounds {
        for &byte in password {
            hash = (hash.rotate_left(5) ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
        }
    }
    hash
}

/// The leaked tasks: nothing ends a watcher when its client has gone.
fn subscribe() {
    tokio::spawn(stackspy::wrap(watch_prices()));
}

async fn watch_prices() {
    static PRICE_CHANGED: Notify = Notify::const_new();
    loop {
        PRICE_CHANGED.notified().await;
    }
}
