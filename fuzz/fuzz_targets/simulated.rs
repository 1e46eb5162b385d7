//! Operations against the model, over a backend that checks the layouts it is given.

#![no_main]

use heapledger_tests::{heap::CheckedHeap, model};

libfuzzer_sys::fuzz_target!(|input: &[u8]| model::check(CheckedHeap::with_step(16), input));
