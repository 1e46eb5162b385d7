//! ClickHouse's rule.

use heapledger_contenders::baseline::{Baseline, Queries, in_scope};
use heapledger_contenders::{Run, owners, workloads};

#[global_allocator]
static HEAP: Baseline<true> = Baseline;

fn main() {
    let run = Run::from_arguments();
    run.report(if owners::CASES.contains(&run.case.as_str()) {
        run.on_threads(&in_scope, &|_, start| owners::work(&run, start, &mut Queries))
    } else {
        workloads::measure(&run, &in_scope)
    });
}
