//! Operations against the model, over a backend that checks the layouts it is given, behind a cache.

#![no_main]

use heapledger_tests::model;

libfuzzer_sys::fuzz_target!(|input: &[u8]| model::check_behind_cache(input));
