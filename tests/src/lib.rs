//! What heapledger's tests share.

pub mod cached;
#[cfg(feature = "fuzz")]
pub mod fuzz_containers;
#[cfg(feature = "fuzz")]
pub mod fuzz_readings;
pub mod heap;
pub mod model;
pub mod overruns;
mod pages;
#[cfg(feature = "process")]
pub mod service;
pub mod shorthand;
pub mod sim;
pub mod slabs;

/// The README's code runs as a test.
#[cfg(all(doctest, feature = "process"))]
#[doc = include_str!("../../README.md")]
struct Readme;
