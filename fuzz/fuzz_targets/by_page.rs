//! Operations against the model, with owners kept by page over pages of 4 KiB and of 64 KiB.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| heapledger_tests::model::check_by_page(input));
