//! What the service does. Three of its routes have a fault.

use std::hint::black_box;
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use serde_json::json;

pub(crate) async fn answer(path: &str) -> Option<String> {
    match path {
        "/users" => Some(list_users()),
        "/search" => Some(search(7)),
        "/login" => Some(log_in()),
        "/export" => Some(export().await),
        "/checkout" => Some(check_out()),
        _ => None,
    }
}

fn list_users() -> String {
    let user = |id: u32| json!({ "id": id, "name": format!("user {id}"), "roles": ["reader"] });
    json!({ "users": (0..20).map(user).collect::<Vec<_>>() }).to_string()
}

/// No fault: the index is large, but it is built once.
fn search(term: usize) -> String {
    static INDEX: LazyLock<Vec<Vec<u8>>> = LazyLock::new(build_index);
    json!({ "hits": INDEX[term][..10] }).to_string()
}

fn build_index() -> Vec<Vec<u8>> {
    let mut index = Vec::new();
    for term in 1..=640 {
        index.push(vec![term as u8 | 1; 64 << 10]);
    }
    index
}

/// The leak: sessions never expire.
fn log_in() -> String {
    static SESSIONS: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());
    let session = vec![1; 32 << 10];
    let mut sessions = SESSIONS.lock().unwrap();
    sessions.push(session);
    json!({ "session": sessions.len() }).to_string()
}

/// The spike: all rows are held at once, where they could be streamed.
async fn export() -> String {
    let mut rows = Vec::new();
    for _ in 0..800 {
        rows.push(black_box(vec![1u8; 256 << 10]));
    }
    tokio::time::sleep(Duration::from_millis(400)).await;
    json!({ "rows": rows.len() }).to_string()
}

/// The stall: a blocking call under a lock, on a thread that other requests need.
fn check_out() -> String {
    static ORDERS: Mutex<u64> = Mutex::new(0);
    let mut orders = ORDERS.lock().unwrap();
    charge_card();
    *orders += 1;
    json!({ "order": *orders }).to_string()
}

fn charge_card() {
    std::thread::sleep(Duration::from_millis(40));
}
