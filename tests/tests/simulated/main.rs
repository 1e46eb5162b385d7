//! The core's mechanisms on the simulated machine. `oracle` has the tests of documented behaviour.

mod cache;
mod leases;
mod preemption;
