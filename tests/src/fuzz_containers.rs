//! Operations on the containers, for the fuzzer and the property tests.
