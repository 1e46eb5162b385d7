//! heapledger over the system's allocator, with the trackers of `tagged`.

use heapledger::{Tracked, Tracker};
use heapledger_contenders::{LIMIT, Run, scoped_service, workloads};

#[global_allocator]
static HEAP: Tracked = Tracked::system();

fn main() {
    let child = |parent: &Tracker| parent.child("child").limit(LIMIT).build().unwrap();
    let (run, root) = (Run::from_arguments(), heapledger::root());
    root.set_limit(Some(LIMIT));
    let tenant = child(&root);
    run.report(match run.case.as_str() {
        "service" => scoped_service::per_request(&run),
        _ => workloads::measure(&run, &|work| child(&tenant).scope(work)),
    });
}
