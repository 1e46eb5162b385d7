//! What heapledger's tests share.

#[cfg(feature = "fuzz")]
pub mod fuzz_containers;
#[cfg(feature = "fuzz")]
pub mod fuzz_readings;
pub mod heap;
pub mod model;
#[cfg(feature = "process")]
pub mod service;
pub mod sim;
