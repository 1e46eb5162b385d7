//! Holds tenants' scripts to their memory limits.
//!
//! | Feature | Type | Runtime |
//! |---|---|---|
//! | `lua` | `Lua` | Lua 5.4, through mlua |
//! | `quickjs` | `QuickJs` | JavaScript, through rquickjs |
//! | `wasmtime` | `Wasm` | WebAssembly, through Wasmtime |
//!
//! Each charges its runtime's memory to a tracker. A request that does not fit fails as the
//! language's own out-of-memory error, and cancelling the tracker interrupts the script. A
//! [`Limiter`] does the same for another runtime. `docs/scripts.md` is the guide.

mod error;
#[cfg(any(feature = "lua", feature = "quickjs"))]
mod heap;
mod limiter;
#[cfg(feature = "lua")]
mod lua;
#[cfg(feature = "quickjs")]
mod quickjs;
#[cfg(feature = "wasmtime")]
mod wasm;
mod watchdog;

pub use error::Error;
pub use limiter::Limiter;
#[cfg(feature = "lua")]
pub use {self::lua::Lua, mlua};
#[cfg(feature = "quickjs")]
pub use {self::quickjs::QuickJs, rquickjs};
#[cfg(feature = "wasmtime")]
pub use {
    self::wasm::{Limited, Wasm},
    wasmtime,
};

#[cfg(all(doctest, feature = "lua"))]
#[doc = include_str!("../../../docs/scripts.md")]
struct Guide;
