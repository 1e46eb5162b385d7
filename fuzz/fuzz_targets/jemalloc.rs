//! Operations against the model, over jemalloc and its size classes.

#![no_main]

use heapledger_tests::model;

libfuzzer_sys::fuzz_target!(|input: &[u8]| model::check(heapledger_linux::Jemalloc, input));
