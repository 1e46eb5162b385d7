//! heapledger with tags: each thread has a query of its own, beneath one tenant and the root.

mod limits;
mod trackers;

use heapledger::{Jemalloc, Tracked, Tracker};
use heapledger_contenders::{LIMIT, Run, scoped_service, workloads};

#[global_allocator]
static HEAP: Tracked<Jemalloc> = Tracked::new(Jemalloc);

fn child(parent: &Tracker) -> Tracker {
    parent.child("child").limit(LIMIT).build().unwrap()
}

fn main() {
    let (run, root) = (Run::from_arguments(), heapledger::root());
    root.set_limit(Some(LIMIT));
    let tenant = child(&root);
    let in_query = |work: &mut dyn FnMut()| child(&tenant).scope(work);
    let figure = match run.case.as_str() {
        "service" => scoped_service::per_request(&run, &mut || ()),
        "service-in-tenants" => scoped_service::in_tenants(&run),
        "service-without-scopes" => {
            workloads::measure(&Run { case: "service".into(), ..run }, &in_query)
        }
        "service-bytes" => {
            let mut bytes: usize = 0;
            scoped_service::per_request(&run, &mut || bytes = root.used_exact());
            bytes as f64
        }
        "buffer-overhead" => trackers::buffer_overhead(&run, &tenant),
        "switch" => trackers::switch(&run, &tenant),
        "foreign-free" => trackers::free(&run, &tenant, true),
        "own-free" => trackers::free(&run, &tenant, false),
        "create" => trackers::create(&run, &tenant),
        "snapshot" => trackers::snapshot(&run, &tenant),
        "refusable-pair" => limits::refusable_pairs(&run, &tenant),
        "filled" => limits::filled(&run, &tenant, false).0,
        "crowded" => limits::filled(&run, &tenant, true).0,
        "crowded-recalls" => limits::filled(&run, &tenant, true).1,
        "filled-recalls" => limits::filled(&run, &tenant, false).1,
        "neighbour" => limits::neighbour(&run, &tenant),
        _ => workloads::measure(&run, &in_query),
    };
    println!("{figure}");
}
