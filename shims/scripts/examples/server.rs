//! Runs tenants' Lua scripts over HTTP. A script has 16 MiB and a second, and a tenant has 40 MiB.
//!
//! ```text
//! cargo run --example server --features lua
//! curl -H 'tenant: acme' -d 'return 6 * 7' localhost:3000/run
//! curl -H 'tenant: acme' -d 'local s = "x" while true do s = s .. s end' localhost:3000/run
//! ```
//!
//! The page at <http://localhost:3000/debug/memory> shows who holds what.

use std::time::Duration;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Router, routing::post};
use mlua::{Nil, StdLib, chunk::ChunkMode};
use tokio::{net::TcpListener, task::spawn_blocking, time::timeout};

const MIB: usize = 1 << 20;

#[global_allocator]
static HEAP: heapledger::Tracked = heapledger::Tracked::system();

fn app() -> Router {
    let tenants = heapledger::Tenants::new(&heapledger::root(), |_name| 40 * MIB);
    let limits = heapledger_tower::MemoryLayer::try_new(move |request| {
        // A real service takes the name from its authentication.
        let name = request.headers.get("tenant").ok_or(StatusCode::UNAUTHORIZED)?;
        Ok((tenants.get(name)?, 16 * MIB))
    });
    Router::new()
        .route("/run", post(serve).layer(limits))
        .nest_service("/debug/memory", heapledger_tower::inspect())
}

/// The layer finishes the request's tracker when the response is sent or the client goes, and that
/// interrupts a script that is still running.
async fn serve(script: String) -> Response {
    let running = spawn_blocking(heapledger::carry(move || run(&script).unwrap_or_else(answer)));
    match timeout(Duration::from_secs(1), running).await {
        Ok(response) => response.expect("no host function panics"),
        Err(_) => (StatusCode::UNPROCESSABLE_ENTITY, "the script took too long").into_response(),
    }
}

fn run(script: &str) -> Result<Response, heapledger_scripts::Error<mlua::Error>> {
    // The string library is left out, since one match of a pattern cannot be interrupted.
    let lua = heapledger_scripts::Lua::new(&heapledger::current(), StdLib::TABLE | StdLib::MATH)?;
    lua.run(|lua| {
        for name in ["dofile", "load", "loadfile", "print"] {
            lua.globals().set(name, Nil)?;
        }
        let chunk = lua.load(script).set_name("=script").set_mode(ChunkMode::Text);
        Ok(chunk.eval::<Option<String>>()?.unwrap_or_default().into_response())
    })
}

/// The layer turns a memory error into 413, 429 or 503, by whose limit it was.
fn answer(error: heapledger_scripts::Error<mlua::Error>) -> Response {
    match error.memory_error() {
        Some(cause) => Extension(cause.clone()).into_response(),
        None => (StatusCode::UNPROCESSABLE_ENTITY, error.to_string()).into_response(),
    }
}

#[tokio::main]
async fn main() -> std::io::Result<()> {
    let address: String = std::env::args().nth(1).unwrap_or("127.0.0.1:3000".into());
    let listener = TcpListener::bind(address).await?;
    println!("http://{}", listener.local_addr()?);
    axum::serve(listener, app()).await
}
