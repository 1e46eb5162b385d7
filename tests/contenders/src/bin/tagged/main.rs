//! heapledger with an owner for each block: each thread has a query of its own, beneath one tenant and the root.

mod limits;
mod scale;
mod trackers;

use std::alloc::Layout;
use std::sync::Mutex;

use heapledger::{Jemalloc, KIB, MIB, Tracked, Tracker};
use heapledger_contenders::{LIMIT, Run, owners, scoped_service, workloads};

#[global_allocator]
static HEAP: Tracked<Jemalloc> = Tracked::new(Jemalloc);

fn child(parent: &Tracker) -> Tracker {
    parent.child("child").limit(LIMIT).build().unwrap()
}

/// Runs the case in a query beneath `parent`, as in a process that has been up for a while: another
/// tracker has a threshold and is over its limit, and the thread has freed more than it has allocated.
fn beside_trouble(run: &Run, parent: &Tracker) -> f64 {
    let other = heapledger::root().child("other").limit(KIB).refuse_from(0).build().unwrap();
    let _overdraft = other.charge(MIB).unwrap();
    let freed: Mutex<Vec<_>> =
        Mutex::new((0..run.threads).map(|_| parent.charge(MIB / 2).unwrap()).collect());
    workloads::measure(run, &|work| {
        child(parent).scope(|| {
            // A thread's first few operations go straight to the trackers.
            workloads::pairs(Layout::new::<u8>(), 100);
            freed.lock().unwrap().pop();
            work();
        });
    })
}

fn main() {
    let (run, root) = (Run::from_arguments(), heapledger::root());
    root.set_limit(Some(LIMIT));
    let tenant = child(&root);
    let in_query = |work: &mut dyn FnMut()| child(&tenant).scope(work);
    let figure = match run.case.as_str() {
        "service" => scoped_service::per_request(&run),
        "service-in-tenants" => scoped_service::in_tenants(&run),
        "service-without-scopes" => {
            workloads::measure(&Run { case: "service".into(), ..run }, &in_query)
        }
        "profiled-service" => {
            heapledger::profile::start(Default::default()).unwrap();
            scoped_service::per_request(&run)
        }
        "neighboured-pair" => beside_trouble(&run, &tenant),
        "deep-pair" => {
            let deepest =
                (2..heapledger::MAX_DEPTH).fold(tenant.clone(), |parent, _| child(&parent));
            beside_trouble(&run, &deepest)
        }
        "threshold-pair" => {
            tenant.set_refuse_from(Some(0));
            beside_trouble(&run, &tenant)
        }
        name if owners::CASES.contains(&name) => run.on_threads(&in_query, &|_, start| {
            owners::work(&run, start, &mut trackers::Many::new(run.size))
        }),
        "dropped-owner-bytes" => scale::dropped_owner_bytes(&run, &tenant),
        "tail" => scale::tail(&run, &tenant),
        name if name.starts_with("small-") => scale::among_others(&run, &tenant),
        "checkpoint" => trackers::checkpoints(&run, &tenant),
        "empty-scope" => trackers::empty_scopes(&run, &tenant),
        "switch" => trackers::switch(&run, &tenant),
        "foreign-free" => trackers::free(&run, &tenant, true),
        "own-free" => trackers::free(&run, &tenant, false),
        "create" => trackers::create(&run, &tenant),
        "snapshot" => trackers::snapshot(&run, &tenant),
        "refusable-pair" => limits::refusable_pairs(&run, &tenant),
        "filled" => limits::filled(&run, &tenant, false),
        "crowded" => limits::filled(&run, &tenant, true),
        "neighbour" => limits::neighbour(&run, &tenant),
        _ => workloads::measure(&run, &in_query),
    };
    run.report(figure);
}
