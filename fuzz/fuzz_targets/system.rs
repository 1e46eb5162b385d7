//! Operations against the model, over the system's allocator, where ASan sees every block's end.

#![no_main]

use std::alloc::System;

use heapledger_core::Plain;
use heapledger_tests::model;

libfuzzer_sys::fuzz_target!(|input: &[u8]| model::check(Plain(System), input));
