//! The cost of the containers.

fn main() {}
