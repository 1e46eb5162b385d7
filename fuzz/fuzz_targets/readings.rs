//! Damaged files of `/proc` and of cgroups.

#![no_main]

use heapledger_tests::fuzz_readings;

libfuzzer_sys::fuzz_target!(|input: &[u8]| fuzz_readings::read_damaged_files(input));
