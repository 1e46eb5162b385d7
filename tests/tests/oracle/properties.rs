//! Random operations, compared with the reference model after every step.

use std::alloc::System;

use heapledger_core::Plain;
use heapledger_tests::heap::CheckedHeap;
use heapledger_tests::model::{self, STEP_BYTES};
use proptest::collection::vec;
use proptest::prelude::{Strategy, any};
use proptest::test_runner::{Config, RngSeed, TestError, TestRunner};

/// `PROPTEST_CASES` and `PROPTEST_RNG_SEED` make a run longer, or another one.
fn for_random_inputs(seed: u64, check: impl Fn(&[u8])) {
    let mut config = Config { failure_persistence: None, ..Config::default() };
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(seed);
    }
    let inputs = vec(any::<u64>().prop_map(u64::to_le_bytes), 1..400);
    let flatten = |words: Vec<[u8; STEP_BYTES]>| words.into_flattened();
    match TestRunner::new(config).run(&inputs.prop_map(flatten), |input| {
        check(&input);
        Ok(())
    }) {
        Err(TestError::Fail(reason, input)) => panic!("{reason}\n{}", model::describe(&input)),
        outcome => outcome.unwrap(),
    }
}

#[test]
fn the_ledger_agrees_with_the_model_without_size_classes() {
    for_random_inputs(1, |input| model::check(Plain(System), input));
}

#[test]
fn the_ledger_agrees_with_the_model_and_gives_the_backend_its_own_layouts() {
    for_random_inputs(2, |input| model::check(CheckedHeap::with_step(16), input));
}

#[test]
fn the_ledger_agrees_with_the_model_behind_a_cache() {
    for_random_inputs(4, model::check_behind_cache);
}

#[test]
fn the_ledger_agrees_with_the_model_with_owners_by_page() {
    for_random_inputs(5, model::check_by_page);
}

#[cfg(feature = "process")]
#[test]
fn the_ledger_agrees_with_the_model_over_jemalloc() {
    for_random_inputs(3, |input| model::check(heapledger_linux::Jemalloc, input));
}

#[test]
fn the_ledger_agrees_with_the_model_where_every_request_is_intercepted() {
    for_random_inputs(17, model::check_overflow);
}
