//! What the docs promise, on the simulated machine, where a test decides who runs when.
//!
//! These tests use only the public API, and are to pass whatever mechanisms the core is made of.

mod adoption;
mod allocators;
mod bad_input;
mod budget;
mod dropped;
mod edges;
mod evictions;
mod foreign_frees;
mod futures;
mod growth;
mod kills;
mod overruns;
mod owners_by_page;
mod ports;
mod promises;
mod properties;
mod sampling;
mod scale;
mod scenarios;
mod scopes;
mod strict_runs;
mod unsized_blocks;

use heapledger_tests::shorthand::{Block, child, figures, refuser};
