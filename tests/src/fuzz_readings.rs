//! The parsers of memory readings, for the fuzzer.
