//! What heapledger's tests share.

pub mod fuzz_containers;
pub mod fuzz_readings;
pub mod heap;
pub mod model;
pub mod service;
pub mod sim;
