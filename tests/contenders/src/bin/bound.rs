//! heapledger bound to the root, with no tags.

use heapledger::{Jemalloc, Tracked};
use heapledger_contenders::service::Unaccounted;
use heapledger_contenders::{LIMIT, Run, workloads};

#[global_allocator]
static HEAP: Tracked<Jemalloc, false> = Tracked::untagged(Jemalloc);

fn main() {
    let (run, root) = (Run::from_arguments(), heapledger::root());
    root.set_limit(Some(LIMIT));
    match run.case.as_str() {
        "service-bytes" => {
            _ = workloads::serve(&run, Unaccounted, || println!("{}", root.used_exact()))
        }
        _ => println!("{}", workloads::measure(&run, &|work| work())),
    }
}
