//! A small JSON endpoint, served by one thread.

use axum::routing::post;
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::net::TcpListener;

pub fn app() -> Router {
    Router::new().route("/orders", post(total))
}

async fn total(Json(order): Json<Value>) -> Json<Value> {
    let items = order["items"].as_array().into_iter().flatten();
    let total: u64 = items.filter_map(|item| item["cents"].as_u64()).sum();
    Json(json!({ "id": order["id"], "customer": order["customer"], "total": total }))
}

/// Prints its address, and serves until its input is closed.
#[tokio::main(flavor = "current_thread")]
pub async fn serve(app: Router) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    println!("{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, app).into_future());
    tokio::task::spawn_blocking(|| std::io::stdin().lines().count()).await.unwrap();
}
