//! What the service does. Five of its routes have a fault.

use std::collections::BTreeMap;
use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use serde_json::{Value, json};

pub(crate) async fn answer(path: &str) -> Option<String> {
    match path {
        "/users" => Some(list_users()),
        "/search" => Some(search(7)),
        "/login" => Some(log_in()),
        "/export" => Some(export().await),
        "/checkout" => Some(check_out()),
        "/ingest" => Some(ingest()),
        "/import" => Some(import()),
        _ => Box::pin(crate::async_routes::answer(path)).await,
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

/// A leak whose site is innocent: the parser allocates each event, and nine in ten are freed.
fn ingest() -> String {
    static EVENTS: AtomicU64 = AtomicU64::new(0);
    let id = EVENTS.fetch_add(1, Ordering::Relaxed);
    let body = format!(r#"{{ "id": {id}, "trace": "{}" }}"#, "0123456789abcdef".repeat(2048));
    let event = serde_json::from_str(&body).unwrap_or_default();
    if id.is_multiple_of(10) {
        park_for_retry(id, event);
    }
    json!({ "event": id }).to_string()
}

static RETRIES: Mutex<BTreeMap<u64, Value>> = Mutex::new(BTreeMap::new());

fn park_for_retry(id: u64, event: Value) {
    RETRIES.lock().unwrap().insert(id, event);
}

/// A burst that pins pages: the rows are freed, but between each two lies a note that stays.
fn import() -> String {
    let mut rows = Vec::new();
    for number in 0..25_000 {
        rows.push(black_box(vec![1u8; 4000]));
        remember(number);
    }
    json!({ "rows": rows.len() }).to_string()
}

static AUDIT: Mutex<Vec<String>> = Mutex::new(Vec::new());

fn remember(row: u32) {
    AUDIT.lock().unwrap().push(format!("imported row {row}"));
}
