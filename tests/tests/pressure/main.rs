//! Memory pressure: the readers on folders of files, the policy on a simulated machine, and the
//! monitor's thread on made-up readings.

mod machine;
mod monitor;
mod policy;
mod properties;
mod readers;
mod readings;
mod room;
mod rules;
mod servers;
mod simulation;
mod systems;
mod tenants;
mod victims;
mod waiting;

use heapledger::{Jemalloc, Tracked};

#[global_allocator]
static HEAP: Tracked<Jemalloc> = Tracked::new(Jemalloc);
