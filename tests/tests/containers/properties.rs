//! Each container against its counterpart in `std`, with a refusal at every allocation.

use heapledger_core::Faults;
use heapledger_tests::fuzz_containers::{Container, check};
use proptest::collection::vec;
use proptest::prelude::any;
use proptest::test_runner::{Config, RngSeed, TestRunner};

fn for_scripts(cases: u32, longest: usize, test: impl Fn(&[u8])) {
    let rng_seed = RngSeed::Fixed(1);
    let config = Config { cases, rng_seed, failure_persistence: None, ..Config::default() };
    let outcome = TestRunner::new(config).run(&vec(any::<u8>(), 0..longest), |script| {
        test(&script);
        Ok(())
    });
    outcome.unwrap();
}

fn agrees_with_std(container: Container) {
    for_scripts(200, 1000, |script| assert!(!check(container, script, Faults::Off)));
    // A lone refusal is followed by a smaller step, so it takes other paths than a full tracker.
    let injected = std::cell::Cell::new(0);
    for_scripts(40, 100, |script| {
        let fired = (0..).take_while(|&nth| check(container, script, Faults::Nth(nth)));
        injected.set(injected.get() + fired.count());
    });
    assert!(injected.get() >= 40, "only {injected:?} refusals were injected");
}

#[test]
fn the_arena_keeps_every_value() {
    agrees_with_std(Container::Arena);
}

#[test]
fn the_array_agrees_with_vec() {
    agrees_with_std(Container::Array);
}

#[test]
fn the_table_agrees_with_hash_map() {
    agrees_with_std(Container::Table);
}

#[test]
fn the_pool_keeps_its_blocks_apart() {
    agrees_with_std(Container::Pool);
}

#[test]
fn any_input_of_the_fuzzer_is_a_script() {
    for_scripts(200, 40, heapledger_tests::fuzz_containers::run);
}
