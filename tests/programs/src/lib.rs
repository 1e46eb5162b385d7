//! What the programs share.

use heapledger::{GIB, Tracker};
use heapledger_workloads::OWNERS;

/// Runs the workload with no accounting.
pub fn bare() {
    heapledger_workloads::main(&|_, work| work());
}

/// Runs the workload as a query beneath a tenant and the root, all with limits.
pub fn tracked() {
    let child = |parent: &Tracker| parent.child("child").limit(2 * GIB).build().unwrap();
    heapledger::root().set_limit(Some(2 * GIB));
    let tenant: Tracker = child(&heapledger::root());
    let queries: Vec<Tracker> = (0..=OWNERS).map(|_| child(&tenant)).collect();
    heapledger_workloads::main(&|owner, work| queries[owner].scope(work));
}
