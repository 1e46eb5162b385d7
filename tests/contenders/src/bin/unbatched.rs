//! A tree of atomic counters, which defers nothing.

use heapledger_contenders::baseline::{self, Baseline};
use heapledger_contenders::{Run, workloads};

#[global_allocator]
static HEAP: Baseline<false> = Baseline;

fn main() {
    println!("{}", workloads::measure(&Run::from_arguments(), &baseline::in_scope));
}
