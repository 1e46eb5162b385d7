//! Operations on the containers, against their counterparts in `std`.

#![no_main]

use heapledger_tests::fuzz_containers;

libfuzzer_sys::fuzz_target!(|input: &[u8]| fuzz_containers::run(input));
