//! An axum service that one layer opens to stackspy. It serves on a free port, and says which.
//!
//! ```text
//! STACKSPY=async STACKSPY_BY_LABEL=route cargo run -p axum-service
//! ```
//!
//! Ask it for `/users/1` and `/orders/1`, and end it with Ctrl-C for the report.

use std::time::Duration;

use axum::Router;
use axum::extract::{MatchedPath, Path, Request};
use axum::routing::get;
use stackspy::{Labels, RequestLayer};
use tokio::net::TcpListener;
use tokio::time::sleep;

/// The route's pattern is the label, since its paths are without number.
fn route_of(request: &Request) -> Labels {
    let route = request.extensions().get::<MatchedPath>();
    Labels::new().with("route", route.map_or("[unmatched]", MatchedPath::as_str))
}

#[tokio::main]
async fn main() -> std::io::Result<()> {
    let app = Router::new()
        .route("/users/{id}", get(user))
        .route("/orders/{id}", get(order))
        .layer(RequestLayer::new(route_of));
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    println!("http://{}", listener.local_addr()?);
    axum::serve(listener, app).await
}

async fn user(Path(id): Path<u32>) -> String {
    sleep(Duration::from_millis(2)).await;
    format!("user {id}\n")
}

async fn order(Path(id): Path<u32>) -> String {
    sleep(Duration::from_millis(50)).await;
    format!("order {id}\n")
}
