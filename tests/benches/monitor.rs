//! The cost of the monitor.

fn main() {}
